"""Times kernels that wait for memory beside their floors: bare loops that only touch the same bytes in turn."""

from collections.abc import Callable, Mapping
from statistics import median

import numba
import numpy as np

from experiments.common import print_table
from experiments.speed.timing import in_turn, ratio
from lingtext.core.parallel import at_most

Call = Callable[[], object]
_CACHE_LINE = 16  # in words of four bytes


@numba.njit
def _fetch(words: np.ndarray, places: np.ndarray) -> int:
    total = 0
    for place in places:
        total ^= words[place]
    return total


def fetching(table: np.ndarray, rows: np.ndarray) -> Call:
    """Returns a call that reads four bytes in every 64 of these rows of a table."""
    size = table.strides[0] // 4
    places = (rows.astype(np.int64)[:, None] * size + np.arange(0, size, _CACHE_LINE)).astype(np.uint32).ravel()
    return lambda: _fetch(table.view(np.int32).ravel(), places)


def all_of(*calls: Call) -> Call:
    return lambda: [call() for call in calls]


def print_floors(pairs: Mapping[tuple[str, str], tuple[Call, Call]], texts: int, rounds: int) -> None:
    """Times each kernel and its floor on one core. `pairs` maps the names of the two to calls that handle `texts`."""
    rows = []
    for names, (kernel, floor) in pairs.items():
        with at_most(1):
            seconds = in_turn({"kernel": lambda _, run=kernel: run(), "floor": lambda _, run=floor: run()}, 5 * rounds)
        rows.append([*names, 1e6 * median(seconds["kernel"]) / texts, ratio(*seconds.values())])
    print_table(["kernel", "its floor", "microseconds a text", "times the floor"], rows)
