"""The space file, and the search space that is derived from it and from the schema."""
