"""Chooses the rows of each batch, and gathers them into padded arrays. Nothing here needs TensorFlow or JAX."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from types import ModuleType
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from lingtext.core.blocks import Bag, Batch, padded_length
from lingtext.core.memory import release, return_free_memory
from lingtext.features.values import Features, Ragged
from lingtext.kernels.bags import copy_runs, pad_runs

# A window is made of this many stretches of consecutive rows, so that it is a fair sample even of a sorted file.
_STRETCHES_IN_WINDOW = 256
# To save memory, a call's rows are read in the order of the file, in this many parts, whose pages are then released.
_FRUGAL_PARTS = 32
# A text is long if it has more than _LONG tokens, and more than _TIMES_USUAL times the 90th percentile of lengths.
_LONG, _TIMES_USUAL = 256, 4
_MOST_JOINED, _TOKENS_JOINED = 8, 40_000


class Shape(NamedTuple):
    """The sizes that a batch is padded to. Each distinct shape is compiled separately, so there must be few."""

    length: int
    capacities: tuple[int, ...] = ()  # non-zeros on each device, for the sparse blocks in the order of their names
    devices: int = 1


def gather(features: Features, rows: np.ndarray, shape: Shape, xp: ModuleType = np, frugal: bool = False) -> Batch:
    """Returns the padded batch for `rows`, int32 [..., rows], in which -1 marks a row of padding.

    `xp` is NumPy, or jax.numpy if `features` and `rows` are on a device. With `frugal`, sparse blocks are read so that
    little of their files is in memory at once.
    """

    def take(array: np.ndarray, index: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Returns `array[index]` where `wanted` is true, and zeros elsewhere."""
        if len(array) == 0:  # every text is empty
            return xp.zeros(index.shape + array.shape[1:], array.dtype)
        taken = xp.take(array, xp.where(wanted, index, 0), axis=0)
        if xp is np:  # NumPy's `where` is several times slower
            taken[~wanted] = 0
            return taken
        return xp.where(wanted.reshape(wanted.shape + (1,) * (array.ndim - 1)), taken, 0)

    def take_runs(array: np.ndarray, starts: np.ndarray, sizes: np.ndarray, length: int) -> np.ndarray:
        """Returns [..., rows, length, ...]: the entries of `array` in each row's run, and then zeros."""
        if xp is np:
            return _padded_runs(array, starts, sizes, length)
        return take(array, starts[..., None] + xp.arange(length), xp.arange(length) < sizes[..., None])

    real = rows >= 0
    lengths = take(features.lengths, rows, real)
    per_text = {name: take_runs(array, rows, real, 1).squeeze(rows.ndim) for name, array in features.per_text.items()}
    per_text |= {name: per_text[name][..., : shape.length] for name in features.pieces}
    blocks: dict[str, np.ndarray | Bag] = dict(per_text)
    for name, array in features.per_token.items():
        blocks[name] = take_runs(array, take(features.starts, rows, real), lengths, shape.length)

    groups = rows.reshape(-1, rows.shape[-1] // shape.devices)  # one for each device and step
    for name, capacity in zip(sorted(features.bags), shape.capacities, strict=True):
        ragged = features.bags[name]
        if xp is np:
            bag = _pack(ragged, groups, capacity, frugal)
        else:  # the same without a loop: each position in the bag finds its row by binary search
            starts, places = take(ragged.offsets, groups, groups >= 0), xp.arange(capacity)
            sizes = take(ragged.offsets, groups + 1, groups >= 0) - starts
            ends = sizes.cumsum(axis=1)
            search = xp.vectorize(functools.partial(xp.searchsorted, side="right"), signature="(n),(m)->(m)")
            owners = search(ends, places)
            sources = places + xp.take_along_axis(starts + sizes - ends, owners.clip(max=groups.shape[1] - 1), axis=1)
            filled = owners < groups.shape[1]
            bag = take(ragged.ids, sources, filled), take(ragged.values, sources, filled), owners
        blocks[name] = Bag._make(array.reshape(*rows.shape[:-1], -1) for array in bag)
    labels, weights = take(features.labels, rows, real), take(features.weights, rows, real)
    return Batch._make([rows, lengths, labels, weights, blocks])


def _padded_runs(array: np.ndarray, starts: np.ndarray, sizes: np.ndarray, length: int) -> np.ndarray:
    out, size = _aligned_empty((*starts.shape, length, *array.shape[1:]), array.dtype), array[:1].nbytes
    source = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    source.flags.writeable = False  # so that one compiled form serves all arrays
    runs = (each.ravel().astype(np.int64) * size for each in (starts, sizes))
    pad_runs(source, *runs, out.reshape(starts.size, -1).view(np.uint8))
    return out


def _pack(ragged: Ragged, groups: np.ndarray, capacity: int, frugal: bool) -> tuple[np.ndarray, ...]:
    """Packs the non-zeros of each group of rows, and returns a Bag's three arrays, each [groups, capacity]."""
    starts = ragged.offsets.take(groups)
    sizes = (ragged.offsets.take(groups + 1) - starts) * (groups >= 0)
    ends = sizes.cumsum(axis=1)
    if (ends[:, -1] > capacity).any():
        raise ValueError("The rows do not fit in the bag.")
    ids, values, owners = (_aligned_empty((len(groups), capacity), kind) for kind in (np.int32, np.float32, np.int32))
    for group, end in enumerate(ends[:, -1].tolist()):
        ids[group, end:], values[group, end:], owners[group, end:] = 0, 0, groups.shape[1]
    places = ends - sizes + capacity * np.arange(len(groups))[:, None]
    runs = np.array(np.broadcast_arrays(starts, sizes, places, np.arange(groups.shape[1]))).reshape(4, -1)
    parts = [runs]
    if frugal:
        order = np.argsort(runs[0])[: np.count_nonzero(groups >= 0)]  # padding starts at the file's end
        parts = [runs.take(some, axis=1) for some in np.array_split(order, _FRUGAL_PARTS) if len(some)]
    for part in parts:
        copy_runs(part, ragged.ids, ragged.values, ids.ravel(), values.ravel(), owners.ravel())
        if frugal:
            release(tuple(array[part[0, 0] : part[:2, -1].sum()] for array in ragged[1:]))
    return ids, values, owners


def _aligned_empty(shape: tuple[int, ...], kind: DTypeLike) -> np.ndarray:
    """Returns an array that starts on a cache line. TensorFlow and JAX use such an array as it is, and copy others."""
    memory = np.empty(math.prod(shape) * np.dtype(kind).itemsize + 64, np.uint8)
    return np.ndarray(shape, kind, memory, -memory.ctypes.data % 64)


def _most_nonzeros(ragged: Ragged, rows: np.ndarray, devices: int) -> np.ndarray:
    """Returns [calls]: the most non-zeros that one device gets in one batch of `rows` [calls, ..., rows]."""
    sizes = np.append(np.diff(ragged.offsets).astype(np.int32), np.int32(0))  # row -1 is padding
    return np.array([sizes[call].reshape(-1, rows.shape[-1] // devices).sum(axis=1).max() for call in rows])


def _size_of(features: Features) -> int:
    """Returns the size of the blocks in bytes."""
    bags = (array for ragged in features.bags.values() for array in ragged[1:])
    return sum(array.nbytes for array in (*features.per_token.values(), *features.per_text.values(), *bags))


class Schedule:
    """The batches of a split, as a pure function of the seed, the epoch and the position in it.

    An epoch is a list of calls to the compiled step function, and each call takes `steps_per_call` batches of one
    shape. Long texts get separate calls, each of one smaller batch, so that other texts are not padded to their length.

    Args:
        features: The split.
        batch_size: The rows in one step, over all devices.
        steps_per_call: The batches in one call.
        devices: The number of devices, over all hosts.
        seed: Seeds the shuffling.
        rows: The rows to go through, or None for all.
        host: This host's index, and the number of hosts.
        window_bytes: Features larger than this are shuffled within windows of about this size, which bounds memory.
        few_lengths: Whether to pad tokens to very few lengths, where padding costs less than compiling more shapes.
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
        few_lengths: bool = False,
    ) -> None:
        self._few_lengths = few_lengths and not features.pieces
        self.features, self.host, self._spans = features, host, features.spans()
        self._windows = 1 + int(_size_of(features) // window_bytes)
        self.batch_size, self.devices, self.seed = batch_size, devices, seed
        self._rows = np.arange(len(features.lengths), dtype=np.int32) if rows is None else rows
        self.examples = len(self._rows)
        self._long = self._set_long_texts_apart()
        steps = -(-len(self._rows) // batch_size)
        self.steps_per_call = min(steps_per_call, steps)
        self._usual_calls = -(-steps // self.steps_per_call)
        long_calls = sum(-(-len(long_rows) // size) for _, size, long_rows in self._long)
        self.steps_per_epoch, self.calls_per_epoch = steps + long_calls, self._usual_calls + long_calls
        self.plan = functools.lru_cache(maxsize=2)(self._plan)

    def batches(self, epoch: int, call: int, count: int = 1) -> Batch:
        """Returns the batches of `count` calls, as arrays [steps, rows, ...]. Any all-padding ones come last."""
        by_call, shapes = self.plan(epoch)
        if self._windows > 1 and call % max(1, len(by_call) // self._windows) == 0:
            release(self.features)
        own = by_call[call : call + count]
        rows = np.concatenate([*own, *[np.full_like(own[0], -1)] * (count - len(own))])
        return gather(self.features, self.share_of_host(rows), shapes[call], frugal=self._windows > 1)

    def calls_to_join(self, epoch: int) -> int:
        """Returns how many of an epoch's calls a feed should send as one, which does not change the batches.

        A step on a few short texts takes little longer than sending it does.
        """
        shape, *others = set(self.plan(epoch)[1])
        is_plain = self._windows == 1 and self.features.per_token and not self.features.pieces
        if others or self.steps_per_call > 1 or not is_plain:
            return 1
        return max(1, min(_MOST_JOINED, _TOKENS_JOINED // (self.batch_size * shape.length), self.calls_per_epoch // 8))

    def share_of_host(self, rows: np.ndarray) -> np.ndarray:
        """Returns the part of each batch of `rows` [steps, rows] that this host's devices work on."""
        size = rows.shape[1] // self.host[1]
        return rows[:, self.host[0] * size :][:, :size]

    def _set_long_texts_apart(self) -> list[tuple[int, int, np.ndarray]]:
        """Removes the long texts from `_rows`, and returns (padded length, batch size, rows) for each length."""
        spans = self._spans[self._rows]
        if spans.max() <= _LONG:
            return []
        limit = max(_LONG, _TIMES_USUAL * int(np.quantile(spans, 0.9, method="higher")))
        long, lengths = self._rows[spans > limit], padded_length(spans[spans > limit], 1)
        self._rows, groups = self._rows[spans <= limit], []
        for length in np.unique(lengths).tolist():
            rows = long[lengths == length]
            batch_size = max(1, self.batch_size * limit // _TIMES_USUAL // length)
            groups.append((length, min(len(rows), batch_size), rows))
        return groups

    def _plan(self, epoch: int) -> tuple[list[np.ndarray], list[Shape]]:
        """Returns the rows [steps, rows] of each call of an epoch, and the shape of each call on one host."""
        random, per_host = np.random.default_rng([self.seed, epoch]), self.devices // self.host[1]

        def calls_of(rows: np.ndarray, lengths: Iterable[int]) -> list[tuple[np.ndarray, Shape]]:
            # Padding makes the rows divide among the devices, so a batch holds the same texts on any number of them.
            rows = np.pad(rows, [(0, 0), (0, 0), (0, -rows.shape[2] % self.devices)], constant_values=-1)
            sizes = zip(lengths, self._capacities(rows), strict=True)
            return list(zip(rows, (Shape(length, capacities, per_host) for length, capacities in sizes), strict=True))

        calls = calls_of(*self._usual(random))
        for length, size, long_rows in self._long:
            rows = np.pad(random.permutation(long_rows), (0, -len(long_rows) % size), constant_values=-1)
            for call in calls_of(rows.reshape(-1, 1, size), [length] * (len(rows) // size)):
                calls.insert(random.integers(len(calls) + 1), call)
        if self._windows > 1:
            return_free_memory()
        return [rows for rows, _ in calls], [shape for _, shape in calls]

    def _usual(self, random: np.random.Generator) -> tuple[np.ndarray, list[int]]:
        """Groups the texts that are not long into shuffled calls, each of texts of similar length.

        Returns the rows [calls, steps_per_call, batch_size], and each call's padded length.
        """
        per_call, examples = self.steps_per_call * self.batch_size, len(self._rows)
        order = random.permutation(self._rows.astype(np.int64))  # NumPy shuffles this type the fastest
        if self._spans.any():
            order = order[np.argsort(padded_length(self._spans, 4)[order], kind="stable")]
        firsts, windows = np.arange(0, examples, per_call), np.zeros(examples, np.uint16)
        if self._windows > 1:
            count = self._windows * _STRETCHES_IN_WINDOW
            window_of_stretch = (random.permutation(count) // _STRETCHES_IN_WINDOW).astype(np.uint16)
            windows = window_of_stretch[order // (1 + len(self.features.lengths) // count)]
            order, windows = order[np.argsort(windows, kind="stable")], np.sort(windows, kind="stable")
        lengths = padded_length(np.maximum.reduceat(self._spans[order], firsts), 4)
        if self._few_lengths:
            lengths = np.minimum(padded_length(lengths.clip(64), 1), lengths.max())

        rows: np.ndarray = np.full((self._usual_calls, per_call), -1, np.int32)
        for call in range(self._usual_calls):  # mixes the lengths within a call that spans several
            members = random.permutation(order[call * per_call : (call + 1) * per_call])
            rows[call, : len(members)] = members
        shuffled = random.permutation(self._usual_calls)
        shuffled = shuffled[np.argsort(windows[firsts][shuffled], kind="stable")]
        return rows.reshape(-1, self.steps_per_call, self.batch_size)[shuffled], lengths[shuffled].tolist()

    def _capacities(self, rows: np.ndarray) -> list[tuple[int, ...]]:
        """Returns the capacity of each sparse block, for each call.

        When a call overflows one block, all the blocks grow by the same factor, which keeps the number of shapes small.
        """
        bags = [ragged for _, ragged in sorted(self.features.bags.items())]
        if not bags:
            return [()] * len(rows)
        # The largest of n normal values is about sqrt(2 log n) deviations above the mean, so most runs get one shape.
        deviations = max(3, 1 + np.sqrt(2 * np.log(self.steps_per_epoch * self.devices)))
        texts = -(-min(self.batch_size, self.examples) // self.devices)
        sizes = [np.diff(ragged.offsets) for ragged in bags]
        usual = np.array([64 + texts * counts.mean() + deviations * texts**0.5 * counts.std() for counts in sizes])
        needed = np.stack([_most_nonzeros(ragged, rows, self.devices) for ragged in bags], axis=1)
        growth = 1.5 ** np.ceil(np.log((needed / usual).max(axis=1).clip(1)) / np.log(1.5))
        return list(map(tuple, (np.outer(growth, usual) // 64 * 64 + 64).astype(int).tolist()))
