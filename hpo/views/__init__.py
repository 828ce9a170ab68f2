"""What shows a study: the terminal, the report and the dashboard."""
