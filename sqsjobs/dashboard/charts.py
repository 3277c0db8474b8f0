"""The geometry of the charts. Each is drawn in a box of 100 by 100, which the page stretches."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from sqsjobs.telemetry.metrics import OUTCOMES

MIN_BLOCK_HEIGHT = 0.8  # One failure among thousands of runs must still be visible.


class Step(NamedTuple):
    """The period that one column covers, and its number of runs for each outcome."""

    began_at: float
    minutes: int
    runs: dict[str, int]


class Block(NamedTuple):
    """The part of a column that shows one outcome."""

    outcome: str
    y: float
    height: float


class Bars(NamedTuple):
    """A stacked bar chart. `top` is the number of runs a minute at the top of its axis."""

    top: float
    columns: list[tuple[Step, list[Block]]]


class Area(NamedTuple):
    """A line chart: its highest value, and the SVG paths of the line and of the area below it."""

    peak: int
    line: str
    fill: str


def bars(steps: Sequence[Step]) -> Bars:
    """Lay out one column for each step."""
    top = _round_up(max(sum(step.runs.values()) / step.minutes for step in steps))
    return Bars(top, [(step, _stack(step, top)) for step in steps])


def area(values: dict[int, int], last: int) -> Area:
    """Lay out a line through values at positions from 0 to `last`. It breaks at long gaps."""
    peak = max(values.values())
    stretches: list[list[tuple[float, float]]] = []
    for position, value in sorted(values.items()):
        if not values.keys() & {position - 1, position - 2}:
            stretches.append([])
        # The scale reaches at least 10, so that a single waiting job does not look like a backlog.
        y = round(96 - 90 * value / max(peak, 10))
        stretches[-1].append((round(100 * position / last, 2), y))
    line = ""
    fill = ""
    for points in stretches:
        path = " ".join(f"{x},{y}" for x, y in points)
        line += f"M{path}h0"
        fill += f"M{points[0][0]},100 {path}V100Z"
    return Area(peak, line, fill)


def _stack(step: Step, top: float) -> list[Block]:
    blocks = []
    y = 100.0
    for outcome in filter(step.runs.get, OUTCOMES):
        height = max(100 * step.runs[outcome] / step.minutes / top, MIN_BLOCK_HEIGHT)
        y -= height
        blocks.append(Block(outcome, round(y, 2), round(height, 2)))
    return blocks


def _round_up(value: float) -> float:
    """Round up to a number whose quarters are round too, since they label the axis."""
    unit = 10.0 ** math.floor(math.log10(max(value, 1)))
    candidates = (factor * unit for factor in (1.2, 1.6, 2, 4, 6, 8, 10))
    return next(top for top in candidates if top >= max(value, 4))
