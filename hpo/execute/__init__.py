"""Carries out what the search decides: the coordinator, and the workers that it keeps busy."""
