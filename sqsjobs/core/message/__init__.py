"""The message format."""
