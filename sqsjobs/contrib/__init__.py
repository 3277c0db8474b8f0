"""Integrations with Django and SQLAlchemy. None is imported unless it is used."""
