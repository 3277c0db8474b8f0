"""Errors as text of a bounded size, for failed jobs and for logs."""

import traceback
from types import TracebackType

from pydantic_core import to_json

MAX_BYTES = 12_000

_OUR_MODULES = ("sqsjobs.", "importlib", "_frozen_importlib")


def users_frames(error: BaseException) -> TracebackType | None:
    """Return the traceback from the app's first frame on.

    Our frames above that say nothing about the error. Their local variables also hold the raw
    message, which an error tracker would copy.
    """
    trace = error.__traceback__
    while trace and trace.tb_frame.f_globals.get("__name__", "").startswith(_OUR_MODULES):
        trace = trace.tb_next
    return trace


def format_traceback(error: BaseException, size: int = MAX_BYTES) -> str:
    """Return the app's part of the traceback, shortened to `size` bytes."""
    try:
        lines = traceback.format_exception(type(error), error, users_frames(error))
    except Exception:  # The error, or its cause, has a `__getattr__` that raises.
        lines = [*traceback.format_tb(users_frames(error)), type(error).__name__]
    return shorten("".join(lines), size)


def format_text(error: BaseException, size: int) -> str:
    """Return the error's text, shortened to `size` bytes."""
    try:
        return shorten(str(error), size)
    except Exception:
        return "(its __str__ raised)"


def shorten(text: str, size: int) -> str:
    """Cut the middle out of the text, until it takes at most `size` bytes as a JSON string."""
    text = text.encode(errors="backslashreplace").decode()
    keep = min(len(text), size)
    while True:
        cut = f"{text[: keep // 4]}\n[...]\n{text[len(text) - keep * 3 // 4 :]}"
        shortened = text if keep == len(text) else cut
        if len(to_json(shortened, ensure_ascii=True)) <= size:
            return shortened
        keep = keep * 3 // 4
