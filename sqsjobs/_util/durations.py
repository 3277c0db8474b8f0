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
    """A duration from code, in seconds. Raises ValueError, which calls it `name`."""
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(number, bool) or not isinstance(number, int | float):
        raise ValueError(f"{name} is {value!r}; give it seconds or a timedelta")
    if not 0 <= number <= LONGEST:
        raise ValueError(f"{name} is {value!r}; give it from 0 seconds to 100 years")
    return float(number)


def parse(text: str) -> float:
    """Seconds from `90`, `90s`, `15m`, `1h30m` or `3 days`. Raises ValueError."""
    typed = text.strip().lower()
    if re.fullmatch(r"[\d.]+", typed):
        typed += "s"
    if not re.fullmatch(f"(?:{_PART})+", typed):
        raise ValueError(f"{text!r} is not a duration; write it like 90, 90s, 15m, 2h or 3d")
    parts = re.findall(_PART, typed)
    total = sum(float(count) * UNITS.get(unit, UNITS[unit[0]]) for count, unit in parts)
    return seconds(total, repr(text))


def show(length: float) -> str:
    for unit in "dhms":
        if length >= UNITS[unit] * (1 if unit == "s" else 2):
            return f"{round(length / UNITS[unit], 1):g}{unit}"
    return f"{round(length * 1000, 1):g}ms"
