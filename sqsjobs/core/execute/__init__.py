"""The way from a received message to its outcome."""
