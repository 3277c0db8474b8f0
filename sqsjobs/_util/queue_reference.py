"""Checking the name, URL or ARN by which a user refers to a queue."""

import re

_QUEUE = re.compile(
    r"(https?://[^\s/]+/(\S+/)?|arn:[a-z-]+:sqs:[a-z0-9-]+:\d+:)?[A-Za-z0-9_-]{1,80}(\.fifo)?"
)


def queue_reference(value: object, name: str = "queue") -> str:
    """Return a queue's name, URL or ARN without the spaces around it.

    Args:
        value: What the user gave.
        name: What to call the value in an error.

    Raises:
        ValueError: The value cannot refer to a queue.
    """
    if not isinstance(value, str) or not _QUEUE.fullmatch(value.strip()):
        raise ValueError(
            f"{name} is {value!r}; give it a queue's URL, its ARN, or a name of up to 80 "
            "letters, digits, - and _ (ending in .fifo for a FIFO queue)"
        )
    return value.strip()
