"""Lengths of time: as code gives them, as people type them, and as they are shown."""

import re
from datetime import timedelta

Duration = float | timedelta

UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
LONGEST = 100 * 365 * UNITS["d"]
_PART = (
    r"(\d+(?:\.\d+)?|\.\d+)\s*"
    r"(ms|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?|w(?:eeks?)?)\s*"
)


def seconds(value: object, name: str) -> float:
    """Check a duration that was given in code, and return it in seconds.

    Args:
        value: A number of seconds, or a `timedelta`.
        name: What to call the value in an error.

    Raises:
        ValueError: It is not a duration, or is negative or over 100 years.
    """
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(number, bool) or not isinstance(number, int | float):
        raise ValueError(f"{name} is {value!r}; give it seconds or a timedelta")
    if not 0 <= number <= LONGEST:
        raise ValueError(f"{name} is {value!r}; give it from 0 seconds to 100 years")
    return float(number)


def parse(text: str) -> float:
    """Return the seconds in typed text such as `90`, `90s`, `15m`, `1h30m` or `3 days`.

    Raises:
        ValueError: The text is not a duration.
    """
    typed = text.strip().lower()
    if re.fullmatch(r"[\d.]+", typed):
        typed += "s"
    if not re.fullmatch(f"(?:{_PART})+", typed):
        raise ValueError(f"{text!r} is not a duration; write it like 90, 90s, 15m, 2h or 3d")
    parts = re.findall(_PART, typed)
    total = sum(float(count) * UNITS.get(unit, UNITS[unit[0]]) for count, unit in parts)
    return seconds(total, repr(text))


def show(length: float) -> str:
    """Format a number of seconds for people to read, as in `250ms`, `90s` or `2.5h`."""
    for unit in "dhms":
        # A larger unit is used only from two of it, since "90s" reads better than "1.5m".
        shortest = UNITS[unit] if unit == "s" else 2 * UNITS[unit]
        if length >= shortest:
            return f"{round(length / UNITS[unit], 1):g}{unit}"
    return f"{round(length * 1000, 1):g}ms"
