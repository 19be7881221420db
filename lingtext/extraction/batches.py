"""Which rows make each batch, and how they are gathered. Nothing here needs TensorFlow or JAX."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numba
import numpy as np

from lingtext.core.blocks import Bag, Batch
from lingtext.extraction.flat_files import release
from lingtext.features.values import Features, Ragged

# Enough that a window is a fair sample even of a file that is sorted by label.
_STRETCHES_IN_WINDOW = 256
# A text is *long* past both of these, the second in times the length that nine texts in ten stay within.
_LONG, _TIMES_USUAL = 256, 4


class Shape(NamedTuple):
    """What a batch is padded to. Each shape is compiled apart, so there are few."""

    length: int
    capacities: tuple[int, ...] = ()  # non-zeros on each device, for the sparse blocks in the order of their names
    devices: int = 1


def gather(features: Features, rows: Any, shape: Shape, xp: Any = np) -> Batch:
    """The batch for `rows` [..., rows]. `xp` is NumPy, or jax.numpy for data on a device."""

    def take(array: Any, index: Any, wanted: Any) -> Any:
        if len(array) == 0:  # every text is empty
            return xp.zeros(index.shape + array.shape[1:], array.dtype)
        taken = xp.take(array, xp.where(wanted, index, 0), axis=0)
        return xp.where(wanted.reshape(wanted.shape + (1,) * (array.ndim - 1)), taken, 0)

    real = rows >= 0
    lengths = take(features.lengths, rows, real)
    blocks = {name: take(array, rows, real) for name, array in features.per_text.items()}
    blocks |= {name: blocks[name][..., : shape.length] for name in features.pieces}
    if features.per_token:
        positions = take(features.starts, rows, real)[..., None] + xp.arange(shape.length)
        in_text = xp.arange(shape.length) < lengths[..., None]
        blocks |= {name: take(array, positions, in_text) for name, array in features.per_token.items()}

    groups = rows.reshape(-1, rows.shape[-1] // shape.devices)  # one for each device and step
    for name, capacity in zip(sorted(features.bags), shape.capacities, strict=True):
        ragged = features.bags[name]
        if xp is np:
            bag = _copy_rows(*ragged, groups, capacity)
        else:  # without a loop: each place in the bag looks up the row that it falls in
            starts, places = take(ragged.offsets, groups, groups >= 0), xp.arange(capacity)
            sizes = take(ragged.offsets, groups + 1, groups >= 0) - starts
            ends = sizes.cumsum(axis=1)
            owners = xp.vectorize(functools.partial(xp.searchsorted, side="right"), signature="(n),(m)->(m)")(
                ends, places
            )
            sources = places + xp.take_along_axis(starts + sizes - ends, owners.clip(max=groups.shape[1] - 1), axis=1)
            filled = owners < groups.shape[1]
            bag = take(ragged.ids, sources, filled), take(ragged.values, sources, filled), owners
        blocks[name] = Bag(*(array.reshape(*rows.shape[:-1], -1) for array in bag))
    return Batch(rows, lengths, take(features.labels, rows, real), take(features.weights, rows, real), blocks)


@numba.njit(cache=True, nogil=True)
def _copy_rows(offsets: np.ndarray, ids: np.ndarray, values: np.ndarray, groups: np.ndarray, capacity: int) -> tuple:
    """A Bag's three arrays, [groups, capacity] each."""
    shape = (len(groups), capacity)
    out_ids, out_values = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
    owners = np.full(shape, groups.shape[1], np.int32)
    for group in range(len(groups)):
        place = 0
        for owner, row in enumerate(groups[group]):
            if row >= 0:
                if place + offsets[row + 1] - offsets[row] > capacity:
                    raise ValueError("The rows do not fit in the bag.")
                for i in range(offsets[row], offsets[row + 1]):
                    out_ids[group, place], out_values[group, place], owners[group, place] = ids[i], values[i], owner
                    place += 1
    return out_ids, out_values, owners


def padded_length(lengths: np.ndarray, steps_per_doubling: int) -> np.ndarray:
    """Rounds up to one of a few lengths. For 4: 16, 20, 24, 28, 32, 40, ..."""
    lengths = np.maximum(lengths, 16)
    step = 2 ** np.floor(np.log2(lengths)).astype(np.int64) // steps_per_doubling
    return -(-lengths // step) * step


def _fullest(ragged: Ragged, rows: np.ndarray, devices: int) -> np.ndarray:
    """[calls]: the most non-zeros that a device gets in one batch of `rows` [calls, ..., rows]."""
    sizes = np.append(np.diff(ragged.offsets).astype(np.int32), np.int32(0))[rows]  # row -1 is padding
    return sizes.reshape(len(rows), -1, rows.shape[-1] // devices).sum(axis=2).max(axis=1)


def size_of(features: Features) -> int:
    """The bytes of its blocks."""
    bags = (array for ragged in features.bags.values() for array in ragged[1:])
    return sum(array.nbytes for array in (*features.per_token.values(), *features.per_text.values(), *bags))


class Schedule:
    """The training batches, as a pure function of the seed, the epoch and the position in it.

    An epoch is a list of *calls*. A call holds `steps_per_call` batches of one shape. Long texts have calls
    of their own, each of one batch with fewer rows, so that they pad no others.
    """

    def __init__(
        self,
        features: Features,
        batch_size: int,
        steps_per_call: int,
        devices: int,
        seed: int,
        rows: np.ndarray | None = None,
        host: tuple[int, int] = (0, 1),
        window_bytes: float = np.inf,
    ) -> None:
        """`rows` are those to train on, where that is not all. `host` is this one's position, and their number.

        Features that are larger than `window_bytes` are gone through a window at a time, each made of random stretches.
        """
        self.features, self._host, self._spans = features, host, features.spans()
        self._windows = 1 + int(size_of(features) // window_bytes)
        self.batch_size, self.devices, self.seed = batch_size, devices, seed
        self._rows = np.arange(len(features.lengths), dtype=np.int32) if rows is None else rows
        self.examples = len(self._rows)
        self._long = self._set_long_texts_apart()
        steps = -(-len(self._rows) // batch_size)
        self.steps_per_call = min(steps_per_call, steps)
        self._usual_calls = -(-steps // self.steps_per_call)
        apart = sum(-(-len(its) // size) for _, size, its in self._long)
        self.steps_per_epoch, self.calls_per_epoch = steps + apart, self._usual_calls + apart
        self.plan = functools.lru_cache(maxsize=2)(self._plan)

    def batches(self, epoch: int, call: int) -> Batch:
        """Arrays are [steps_per_call, rows, ...]. One call an epoch may end in batches of padding alone."""
        rows, shapes = self.plan(epoch)
        if self._windows > 1 and call % max(1, len(rows) // self._windows) == 0:
            release(self.features)
        return gather(self.features, rows[call], shapes[call])

    def _set_long_texts_apart(self) -> list[tuple[int, int, np.ndarray]]:
        """Takes them out of `_rows`. Returns each padded length, its batch size, and the texts that have it."""
        spans = self._spans[self._rows]
        if spans.max() <= _LONG:
            return []
        limit = max(_LONG, _TIMES_USUAL * int(np.quantile(spans, 0.9, method="higher")))
        long, lengths = self._rows[spans > limit], padded_length(spans[spans > limit], 1)
        self._rows, groups = self._rows[spans <= limit], []
        for length in np.unique(lengths).tolist():
            its = long[lengths == length]
            groups.append((length, min(len(its), max(1, self.batch_size * limit // _TIMES_USUAL // length)), its))
        return groups

    def _plan(self, epoch: int) -> tuple[list[np.ndarray], list[Shape]]:
        """For each call, this host's rows [steps, rows] and its shape."""
        random, (host, hosts) = np.random.default_rng([self.seed, epoch]), self._host

        def calls_of(rows: np.ndarray, lengths: Iterable[int]) -> list[tuple[np.ndarray, Shape]]:
            # Padding lets any number of devices share a batch, which so stays the same batch.
            rows = np.pad(rows, [(0, 0), (0, 0), (0, -rows.shape[2] % self.devices)], constant_values=-1)
            shapes = (Shape(*each, self.devices // hosts) for each in zip(lengths, self._capacities(rows), strict=True))
            return list(zip(np.split(rows, hosts, axis=-1)[host], shapes, strict=True))

        calls = calls_of(*self._usual(random))
        for length, size, its in self._long:
            rows = np.pad(random.permutation(its), (0, -len(its) % size), constant_values=-1).reshape(-1, 1, size)
            for call in calls_of(rows, [length] * len(rows)):
                calls.insert(random.integers(len(calls) + 1), call)
        return [rows for rows, _ in calls], [shape for _, shape in calls]

    def _usual(self, random: np.random.Generator) -> tuple[np.ndarray, list[int]]:
        """The rows [calls, steps_per_call, batch_size] of the texts that are not long, and each call's length."""
        per_call, examples = self.steps_per_call * self.batch_size, len(self._rows)
        order = self._rows[random.permutation(examples)]
        if self._spans.any():
            order = order[np.argsort(padded_length(self._spans, 4)[order], kind="stable")]
        firsts, windows = np.arange(0, examples, per_call), np.zeros(examples, np.uint16)
        if self._windows > 1:
            count = self._windows * _STRETCHES_IN_WINDOW
            of_stretch = (random.permutation(count) // _STRETCHES_IN_WINDOW).astype(np.uint16)
            windows = of_stretch[order // (1 + len(self.features.lengths) // count)]
            order, windows = order[np.argsort(windows, kind="stable")], np.sort(windows, kind="stable")
        lengths = padded_length(np.maximum.reduceat(self._spans[order], firsts), 4)

        rows: np.ndarray = np.full((self._usual_calls, per_call), -1, np.int32)
        for call in range(self._usual_calls):  # mixes the lengths within a call that spans several
            members = random.permutation(order[call * per_call : (call + 1) * per_call])
            rows[call, : len(members)] = members
        shuffled = random.permutation(self._usual_calls)
        shuffled = shuffled[np.argsort(windows[firsts][shuffled], kind="stable")]
        return rows.reshape(-1, self.steps_per_call, self.batch_size)[shuffled], lengths[shuffled].tolist()

    def _capacities(self, rows: np.ndarray) -> list[tuple[int, ...]]:
        """For each call. All the bags grow by one factor from their usual size, or their shapes would multiply."""
        bags = [ragged for _, ragged in sorted(self.features.bags.items())]
        if not bags:
            return [()] * len(rows)
        # Three deviations above the mean batch, so that most runs compile one shape.
        texts = -(-min(self.batch_size, self.examples) // self.devices)
        sizes = [np.diff(ragged.offsets) for ragged in bags]
        usual = np.array([64 + texts * each.mean() + 3 * texts**0.5 * each.std() for each in sizes])
        needed = np.stack([_fullest(ragged, rows, self.devices) for ragged in bags], axis=1)
        growth = 1.5 ** np.ceil(np.log((needed / usual).max(axis=1).clip(1)) / np.log(1.5))
        return list(map(tuple, (np.outer(growth, usual) // 64 * 64 + 64).astype(int).tolist()))


# Per device in a batch for prediction: a long text gets a short batch, and pads no others.
_TOKENS_PER_BATCH, _PIECES_PER_BATCH = 3072, 1024


def prediction_batches(features: Features, devices: int, host: tuple[int, int] = (0, 1)) -> Iterator[Batch]:
    """Every row once, grouped by length. Each batch is this host's share."""
    padded = padded_length(features.spans(), 4 if features.pieces else 2)
    for length in np.unique(padded).tolist():
        size = max(1, (_PIECES_PER_BATCH if features.pieces else _TOKENS_PER_BATCH) // length) * devices
        rows = np.flatnonzero(padded == length).astype(np.int32)
        chunks = np.pad(rows, (0, -len(rows) % size), constant_values=-1).reshape(-1, size)
        needed = [_fullest(ragged, chunks, devices) for _, ragged in sorted(features.bags.items())]
        # One size for all the bags, in coarse steps: a shape more costs more than the padding does.
        capacities = padded_length(np.max([np.full(len(chunks), 2048), *needed], axis=0), 1).tolist()
        for number, (chunk, capacity) in enumerate(zip(np.hsplit(chunks, host[1])[host[0]], capacities, strict=True)):
            yield gather(features, chunk, Shape(length, (capacity,) * len(needed), devices // host[1]))
            if number % 100 == 99:
                release(features)
