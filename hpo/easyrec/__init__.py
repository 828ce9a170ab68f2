"""The user's own EasyRec: finding its Python, and having it capture a pipeline."""
