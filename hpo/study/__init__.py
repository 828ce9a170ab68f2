"""A study's folder: its journal, and the results that are read from it."""
