"""Periodic work that both the worker and the Lambda tick do."""
