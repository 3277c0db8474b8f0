"""The outbox: jobs are written in the app's own transaction, and sent after it has committed.

`rows` is the format, and `table` is what Django and SQLAlchemy each implement. `sender` sends
rows, both for the producer that has just committed them and for `relay`, which looks for the
rows that producers have left behind.
"""
