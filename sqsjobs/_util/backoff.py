"""The pauses between attempts at a call that may work later."""

import random
from collections.abc import Iterator


def backoff_pauses(first: float, longest: float) -> Iterator[float]:
    """Yield pauses in seconds, without end, that double from `first` up to `longest`.

    Each is shortened at random by up to half, so that callers who failed together do not all try
    again together.
    """
    pause = first
    while True:
        yield pause * random.uniform(0.5, 1)
        pause = min(pause * 2, longest)
