"""Small tools that know nothing about jobs."""
