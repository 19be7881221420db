"""Feeds: three ways to deliver a Schedule's batches to a compiled step. All give the same batches in order."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np

from lingtext.core.blocks import Batch
from lingtext.core.errors import UserError
from lingtext.data.tf_import import as_numpy, import_tensorflow
from lingtext.extraction.batches import Schedule, Shape

# A longer epoch is cut into several scans, since a run can save and stop only between two of them.
_MOST_STEPS_IN_SCAN = 4000
# A scan pads every batch to the longest, which may be this long, or this many times as long as the median batch.
_ALWAYS_SHORT, _TIMES_MEDIAN = 256, 4


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Rows:
    """Stands for batches that the devices gather for themselves, from a split that they hold."""

    rows: np.ndarray  # int32 [steps, rows], with -1 for padding
    shape: Shape = dataclasses.field(metadata={"static": True})  # of one device's share of a batch

    @classmethod
    def of(cls, schedule: Schedule, epoch: int, calls: slice = slice(None), shape: Shape | None = None) -> "Rows":
        """Returns this host's rows for some calls of an epoch. The default shape holds any batch of the epoch."""
        by_call, shapes = schedule.plan(epoch)
        rows = np.concatenate(by_call[calls])
        steps = rows[(rows >= 0).any(axis=1)]  # a batch of padding alone is not a step
        return cls(schedule.share_of_host(steps), _widest([shape] if shape else shapes))


# Takes an epoch and how many of its calls are done. Yields the batches of the others, each after the number of calls
# that are done once those batches are.
Feed = Callable[[int, int], Iterator[tuple[int, Batch | Rows]]]


def direct(schedule: Schedule) -> Feed:
    """Returns a feed that gathers batches in the training thread, while the device runs the previous call."""

    def feed(epoch: int, first: int) -> Iterator[tuple[int, Batch]]:
        total, size = schedule.calls_per_epoch, schedule.calls_to_join(epoch)
        return ((min(call + size, total), schedule.batches(epoch, call, size)) for call in range(first, total, size))

    return feed


def resident(schedule: Schedule) -> Feed:
    """Returns a feed for a split that the devices hold, which sends only the numbers of the rows.

    Where it can, it joins thousands of calls into one `lax.scan`. On an accelerator a small network's step takes
    microseconds, which is less than Python needs to dispatch it.
    """
    if not _suits_int32(schedule):
        raise UserError("The resident feed holds at most 2^31 values a block. Set train.feed to direct or tfdata.")
    total, scans = schedule.calls_per_epoch, can_scan(schedule)
    size = -(-_MOST_STEPS_IN_SCAN // schedule.steps_per_call) if scans else 1

    def feed(epoch: int, first: int) -> Iterator[tuple[int, Rows]]:
        for call in range(first, total, size):
            own_shape = None if scans else schedule.plan(epoch)[1][call]
            yield min(call + size, total), Rows.of(schedule, epoch, slice(call, call + size), own_shape)

    return feed


def tfdata(schedule: Schedule) -> Feed:
    """Returns a feed that gathers batches in parallel in a tf.data pipeline, and prefetches them."""
    tf = import_tensorflow("The tfdata feed needs TensorFlow. Install it, or add --config.train.feed=direct.")
    arrays, structure = jax.tree.flatten(schedule.batches(0, 0))
    dtypes = [tf.as_dtype(array.dtype) for array in arrays]

    current_epoch, total = [0], schedule.calls_per_epoch

    # Starting a pipeline takes as long as several steps, so one that has finished an epoch is kept for the next.
    rested: dict[tuple[int, int], Iterator[Sequence[np.ndarray]]] = {}

    def start(first: int, size: int) -> Iterator[Sequence[np.ndarray]]:
        def arrays_of(call: int) -> list:
            return jax.tree.leaves(schedule.batches(current_epoch[0], int(call), size))

        @tf.autograph.experimental.do_not_convert
        def load(call: object) -> tuple:
            return tuple(tf.numpy_function(arrays_of, [call], dtypes))

        with tf.device("CPU"):
            calls = tf.data.Dataset.range(first, total, size).map(load, num_parallel_calls=1, deterministic=True)
            # The repeat comes last, so that nothing of an epoch is gathered before it is asked for.
            return as_numpy(calls.prefetch(max(4 // size, 2)).repeat())

    def feed(epoch: int, first: int) -> Iterator[tuple[int, Batch]]:
        size = schedule.calls_to_join(epoch)  # this also caches the plan, before another thread asks for it
        current_epoch[0], elements = epoch, rested.pop((first, size), None) or start(first, size)
        for call in range(first, total, size):
            yield min(call + size, total), jax.tree.unflatten(structure, next(elements))
        rested[first, size] = elements

    return feed


FEEDS: dict[str, Callable[[Schedule], Feed]] = {"direct": direct, "resident": resident, "tfdata": tfdata}


def side_by_side(schedules: Sequence[Schedule], epochs: Sequence[int]) -> Rows:
    """Returns one whole epoch of each schedule, as rows [schedules, steps, rows] with a shape that holds them all."""
    each = [Rows.of(schedule, epoch) for schedule, epoch in zip(schedules, epochs, strict=True)]
    return Rows(np.stack([own.rows for own in each]), _widest([own.shape for own in each]))


def can_scan(schedule: Schedule) -> bool:
    """Returns whether one shape suits every batch, and one host has them all.

    No shape does if a few texts are very long, or under an encoder, whose padding costs far more than a dispatch.
    """
    if schedule.host[1] > 1 or schedule.features.pieces or not _suits_int32(schedule):
        return False
    by_call, shapes = schedule.plan(0)
    lengths = [shape.length for shape in shapes]
    is_even = max(lengths) <= max(_ALWAYS_SHORT, _TIMES_MEDIAN * np.median(lengths))
    return is_even and len({rows.shape[1] for rows in by_call}) == 1


def _suits_int32(schedule: Schedule) -> bool:
    """Returns whether the devices' 32-bit indices reach every value of the split."""
    return max(map(len, jax.tree.leaves(schedule.features))) < 2**31


def _widest(shapes: Sequence[Shape]) -> Shape:
    """Returns the shape for one device that holds a batch of any of these."""
    capacities = zip(*(shape.capacities for shape in shapes), strict=True)
    return Shape(max(shape.length for shape in shapes), tuple(map(max, capacities)))
