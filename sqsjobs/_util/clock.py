"""The wall clock that every rule about jobs reads, so that tests can move it."""

import time

offset = 0.0


def now() -> float:
    return time.time() + offset
