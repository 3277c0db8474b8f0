"""The wall clock that every rule about jobs reads, so that tests can move it."""

import time

offset = 0.0  # The seconds by which a test has moved the clock forward.


def now() -> float:
    """Return the time in seconds since 1970."""
    return time.time() + offset
