"""One look for the experiments' plots."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from matplotlib.figure import Figure


@contextlib.contextmanager
def figure(path: Path, across: str, up: str, corner: Literal["best", "lower right"] = "best") -> Iterator[Any]:
    """Yields the axes to draw on, and saves them with a legend in a `corner`."""
    page = Figure(figsize=(6.4, 4), dpi=110, layout="constrained")
    axes = page.add_subplot(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    yield axes
    axes.legend(frameon=False, loc=corner)
    path.parent.mkdir(parents=True, exist_ok=True)
    page.savefig(path)
