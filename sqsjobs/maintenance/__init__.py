"""Periodic work that both the worker and the Lambda tick do.

`tasks` is the one list of that work, and `built_in` puts the library's own tasks on it.
"""
