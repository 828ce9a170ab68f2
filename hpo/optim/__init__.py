"""What a config means as maths: an update rule, its numbers and a schedule. Needs only NumPy."""
