"""The geometry of charts. The templates draw them as SVG."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

import numpy as np

from lingtext.core.wording import readable

WIDTH, HEIGHT = 380, 250
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 360, 12, 208
_SUFFIXES = (1e9, "G"), (1e6, "M"), (1e3, "k")


class Chart(TypedDict):
    """A line chart. Positions are in pixels."""

    title: str
    across: str  # the label of the x axis
    diagonal: bool
    box: tuple[int, int, int, int]  # left, right, top, bottom
    points: list[tuple[float, float]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


class DotRow(TypedDict):
    name: str
    y: int
    dots: list[float]
    mean: float


class DotPlot(TypedDict):
    width: int
    height: int
    names_at: int  # the x position of the rows' names
    ticks: list[tuple[float, str]]
    rows: list[DotRow]


class BoxPlot(TypedDict):
    height: int
    ticks: list[tuple[float, str]]
    rows: list[
        tuple[str, int, list[float]]
    ]  # a name, its y, and the x of its 5th, 25th, 50th, 75th and 95th percentiles


def box_plot(rows: Mapping[str, np.ndarray]) -> BoxPlot:
    """Lays out a box for each name's values, all on one scale."""
    boxes = np.array([np.percentile(values, [5, 25, 50, 75, 95]) for values in rows.values()])
    ticks = _ticks(boxes.ravel().tolist())
    places, marks = (np.interp(each, ticks[[0, -1]], [2 * _LEFT, _RIGHT]).round(1).tolist() for each in (boxes, ticks))
    return {
        "height": 24 * len(rows) + 22,
        "ticks": list(zip(marks, map(_tick_label, ticks), strict=True)),
        "rows": [(name, 14 + 24 * i, box) for i, (name, box) in enumerate(zip(rows, places, strict=True))],
    }


def chart(title: str, across: str, x: Sequence[float], y: Sequence[float], diagonal: bool = False) -> Chart:
    """Lays out a line chart. With `diagonal`, both axes have the same range and the line y = x is drawn."""
    x_ticks, y_ticks = (_ticks([*x, *y]),) * 2 if diagonal else (_ticks(x), _ticks(y))

    def place(values: Sequence[float] | np.ndarray, ticks: np.ndarray, start: int, end: int) -> list[float]:
        return np.interp(np.asarray(values), ticks[[0, -1]], [start, end]).round(1).tolist()

    def labelled(ticks: np.ndarray, start: int, end: int) -> list[tuple[float, str]]:
        return list(zip(place(ticks, ticks, start, end), map(_tick_label, ticks), strict=True))

    return {
        "title": title,
        "across": across,
        "diagonal": diagonal,
        "box": (_LEFT, _RIGHT, _TOP, _BOTTOM),
        "points": list(zip(place(x, x_ticks, _LEFT, _RIGHT), place(y, y_ticks, _BOTTOM, _TOP), strict=True)),
        "x_ticks": labelled(x_ticks, _LEFT, _RIGHT),
        "y_ticks": labelled(y_ticks, _BOTTOM, _TOP),
    }


def _tick_label(tick: float) -> str:
    size, suffix = next(((size, suffix) for size, suffix in _SUFFIXES if abs(tick) >= 10 * size), (1, ""))
    return readable(tick / size, digits=6) + suffix


def _ticks(values: Sequence[float]) -> np.ndarray:
    """Returns about five round numbers that span the values."""
    low, high = min(values), max(values)
    if high - low <= 1e-9 * abs(high):
        low, high = low - (abs(low) or 1) / 10, high + (abs(high) or 1) / 10
    unit = 10 ** np.floor(np.log10((high - low) / 5))
    step = next(unit * size for size in (1, 2, 5, 10) if (high - low) / (unit * size) <= 6)
    step = max(step, 1) if all(isinstance(value, int) for value in values) else step
    return np.arange(np.floor(low / step + 1e-9), np.ceil(high / step - 1e-9) + 1) * step + 0.0


def dot_plot(rows: Mapping[str, Sequence[float]]) -> DotPlot:
    """Lays out a row of dots for each name, all on one scale."""
    ticks = _ticks([value for values in rows.values() for value in values])

    def place(value: float | np.floating) -> float:
        return round(float(np.interp(value, ticks[[0, -1]], [24, 384])), 1)

    return {
        "width": 420 + 8 * max(map(len, rows)),
        "height": 58 + 22 * len(rows),
        "names_at": 410,
        "ticks": [(place(tick), f"{tick:g}") for tick in ticks],
        "rows": [
            {"name": name, "y": 44 + 22 * i, "dots": list(map(place, values)), "mean": place(np.mean(values))}
            for i, (name, values) in enumerate(rows.items())
        ],
    }
