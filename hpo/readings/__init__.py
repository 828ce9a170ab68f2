"""Reading a trial's metric and its progress from what a trainer prints or writes."""
