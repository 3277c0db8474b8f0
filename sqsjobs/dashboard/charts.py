"""The geometry of the charts. Each is drawn in a box of 100 by 100, which the page stretches."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from sqsjobs.telemetry.metrics import OUTCOMES

THINNEST = 0.8  # so that one failure among thousands of runs can be seen


class Step(NamedTuple):
    began_at: float
    minutes: int
    runs: dict[str, int]  # by outcome


class Block(NamedTuple):
    outcome: str
    y: float
    height: float


class Bars(NamedTuple):
    top: float  # runs a minute
    columns: list[tuple[Step, list[Block]]]


class Area(NamedTuple):
    peak: int
    line: str
    fill: str


def bars(steps: Sequence[Step]) -> Bars:
    top = _round_up(max(sum(step.runs.values()) / step.minutes for step in steps))
    return Bars(top, [(step, _stack(step, top)) for step in steps])


def area(values: dict[int, int], last: int) -> Area:
    """A line through the values, which are at places from 0 to `last`. It breaks at long gaps."""
    peak = max(values.values())
    stretches: list[list[tuple[float, float]]] = []
    for place, value in sorted(values.items()):
        if not values.keys() & {place - 1, place - 2}:
            stretches.append([])
        stretches[-1].append((round(100 * place / last, 2), round(96 - 90 * value / max(peak, 10))))
    line = fill = ""
    for points in stretches:
        path = " ".join(f"{x},{y}" for x, y in points)
        line += f"M{path}h0"
        fill += f"M{points[0][0]},100 {path}V100Z"
    return Area(peak, line, fill)


def _stack(step: Step, top: float) -> list[Block]:
    blocks, y = [], 100.0
    for outcome in filter(step.runs.get, OUTCOMES):
        height = max(100 * step.runs[outcome] / step.minutes / top, THINNEST)
        blocks.append(Block(outcome, round(y := y - height, 2), round(height, 2)))
    return blocks


def _round_up(value: float) -> float:
    """To a number whose quarters are round too."""
    unit = 10.0 ** math.floor(math.log10(max(value, 1)))
    return next(
        top for share in (1.2, 1.6, 2, 4, 6, 8, 10) if (top := share * unit) >= max(value, 4)
    )
