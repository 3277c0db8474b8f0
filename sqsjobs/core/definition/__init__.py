"""What a job class declares, and the registry of those classes."""
