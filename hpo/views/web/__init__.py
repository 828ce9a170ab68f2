"""A study in the browser: its figures, the report that holds them, and the dashboard."""
