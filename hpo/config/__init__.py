"""Text-proto configs: scanning, addressing and splicing the user's text, and reading it against a schema."""
