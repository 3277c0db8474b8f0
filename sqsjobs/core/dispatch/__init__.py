"""The way from a job to a message on its queue."""
