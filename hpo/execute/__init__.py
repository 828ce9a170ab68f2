"""Carries out what the search decides: the coordinator, and the pool of workers that it keeps busy."""
