"""Text-proto configs: scanning, addressing and splicing their text, and reading it by a schema."""
