"""A study's folder: its journal, the rules for resuming and exporting, and its view model."""
