"""Errors as text of a bounded size, for failed records and logs."""

import traceback
from types import TracebackType

from pydantic_core import to_json

LONGEST = 12_000

_OURS = "sqsjobs.", "importlib", "_frozen_importlib"


def users_frames(error: BaseException) -> TracebackType | None:
    """Ours above them are noise, and hold the raw message, which an error tracker would copy."""
    trace = error.__traceback__
    while trace and trace.tb_frame.f_globals.get("__name__", "").startswith(_OURS):
        trace = trace.tb_next
    return trace


def format_traceback(error: BaseException, size: int = LONGEST) -> str:
    try:
        lines = traceback.format_exception(type(error), error, users_frames(error))
    except Exception:  # its `__getattr__` raised, or its cause's
        lines = [*traceback.format_tb(users_frames(error)), type(error).__name__]
    return _shorten("".join(lines), size)


def format_text(error: BaseException, size: int) -> str:
    try:
        return _shorten(str(error), size)
    except Exception:
        return "(its __str__ raised)"


def _shorten(text: str, size: int) -> str:
    """Its start and, mostly, its end, in `size` bytes of escaped JSON."""
    text = text.encode(errors="backslashreplace").decode()
    keep = min(len(text), size)
    while True:
        cut = f"{text[: keep // 4]}\n[...]\n{text[len(text) - keep * 3 // 4 :]}"
        shortened = text if keep == len(text) else cut
        if len(to_json(shortened, ensure_ascii=True)) <= size:
            return shortened
        keep = keep * 3 // 4
