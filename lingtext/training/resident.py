"""The `resident` feed at its quickest: a split stays on the devices, and one `lax.scan` goes through a whole epoch.

A small network's step takes microseconds on an accelerator, which is less than Python needs to dispatch it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from lingtext.extraction.batches import Schedule, Shape
from lingtext.features.values import Features
from lingtext.models.devices import Devices

# A scan pads every batch to the longest, which may be this long, or this many times as long as the usual batch.
_ALWAYS_SHORT, _TIMES_USUAL = 256, 4
_TEXTS_IN_EVALUATION_STEP = 128  # on each device


class Scan(NamedTuple):
    """Consecutive steps of an epoch, padded to one shape."""

    rows: np.ndarray  # int32 [steps, rows], with -1 for padding
    shape: Shape  # of one device's share of a batch

    @classmethod
    def of(cls, schedule: Schedule, epoch: int, calls: slice = slice(None)) -> "Scan":
        """Returns the steps of these calls of an epoch, in the order that every feed gives them."""
        by_call, shapes = schedule.plan(epoch)
        rows = np.concatenate(by_call[calls])
        return cls(rows[(rows >= 0).any(axis=1)], widest(shapes))  # a batch of padding alone is no step


def widest(shapes: Sequence[Shape]) -> Shape:
    """Returns the shape for one device that holds a batch of any of these."""
    capacities = zip(*(shape.capacities for shape in shapes), strict=True)
    return Shape(max(shape.length for shape in shapes), tuple(map(max, capacities)))


def can_scan(schedule: Schedule, devices: Devices) -> bool:
    """Returns whether one shape suits every batch, and one host has them all.

    No shape does if a few texts are very long, or under an encoder, whose padding costs far more than a dispatch.
    """
    if devices.host[1] > 1 or schedule.features.pieces or max(map(len, jax.tree.leaves(schedule.features))) >= 2**31:
        return False
    by_call, shapes = schedule.plan(0)
    lengths = [shape.length for shape in shapes]
    is_even = max(lengths) <= max(_ALWAYS_SHORT, _TIMES_USUAL * np.median(lengths))
    return is_even and len({rows.shape[1] for rows in by_call}) == 1


class HeldOut(NamedTuple):
    """A held-out split on the devices, with the scan that visits each of its rows once."""

    features: Features
    scan: Scan

    @classmethod
    def of(cls, features: Features, devices: Devices) -> "HeldOut | None":
        """Returns None if the split cannot be scanned."""
        schedule = Schedule(features, _TEXTS_IN_EVALUATION_STEP * devices.count, 1, devices.count, seed=0)
        return cls(devices.put(features), Scan.of(schedule, 0)) if can_scan(schedule, devices) else None

    def in_order(self, outputs: jax.Array) -> np.ndarray:
        """Turns the scan's outputs [..., steps, rows, outputs] into [..., texts, outputs], in the split's order."""
        is_text = self.scan.rows >= 0
        return np.asarray(outputs)[..., is_text, :][..., np.argsort(self.scan.rows[is_text]), :]
