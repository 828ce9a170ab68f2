"""Decides what to run next, and what the results mean. It has no clock, process or file."""
