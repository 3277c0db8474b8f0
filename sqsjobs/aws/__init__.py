"""Calls to AWS: clients, errors, S3 and the Lambda API."""
