"""The convolution and its gradients as jobs for a training step. `lingtext.models.convolution` lists their arrays.

Pooling leaves one window for each text and filter, so the gradients visit those windows alone.
"""

import numpy as np

from lingtext.kernels.compiling import compiled
from lingtext.kernels.convolution import Packed, Pooled, pack, pool_filters
from lingtext.kernels.hashing import combine
from lingtext.kernels.jobs import floats, integers, task_count
from lingtext.kernels.lanes import LANES, add_scaled, copy_rows, empty_rows, sum_rows, whole_vectors
from lingtext.kernels.tiles import TILE_ROWS


@compiled()
def _packed(job: int, at: int) -> Packed:
    offsets, lengths = integers(job, at + 3), integers(job, at + 4)
    return Packed(floats(job, at), integers(job, at + 1), floats(job, at + 2), offsets, lengths)


def pack_batch(job: int, task: int) -> bool:
    """Packs a padded batch. Tokens whose vectors are equal count as one word."""
    learned, fixed, lengths, gap = floats(job, 0), floats(job, 1), integers(job, 2), integers(job, 3)[0]
    packed = Packed(floats(job, 4), integers(job, 5), floats(job, 6), integers(job, 7), lengths)
    firsts = np.empty(len(lengths), np.int64)
    for text in range(len(lengths)):
        firsts[text] = text * (len(learned) // len(lengths))
    words = np.empty(len(learned), np.int32)
    bits, distinct = integers(job, 0).reshape(learned.shape), integers(job, 4).reshape(packed.vectors.shape)
    integers(job, 8)[0] = _number_words(bits, firsts, lengths, distinct, words)
    pack(packed, words, fixed, firsts, np.int64(gap))
    return True


@compiled()
def _number_words(
    tokens: np.ndarray, firsts: np.ndarray, lengths: np.ndarray, distinct: np.ndarray, words: np.ndarray
) -> int:
    """Copies the distinct rows of `tokens`, which are floats read as int32, to `distinct`, and returns their count.

    `words` gets each token's row of `distinct`. A slot of the hash table holds only its latest row, so after a
    collision a word may be listed twice, which costs only time.
    """
    size, count, capacity = tokens.shape[1], 1, 64
    while capacity < 2 * len(tokens):
        capacity *= 2
    latest = np.zeros(capacity, np.int32)
    for column in range(distinct.shape[1]):
        distinct[0, column] = 0
    for text in range(len(firsts)):
        for token in range(firsts[text], firsts[text] + lengths[text]):
            row = tokens[token]
            slot = combine(np.uint64(row[0]), np.uint64(row[size - 1])) & np.uint64(capacity - 1) if size else 0
            seen, differences = distinct[latest[np.int64(slot)]], 0
            for column in range(size):
                differences |= row[column] ^ seen[column]
            if differences:
                fresh = distinct[count]
                for column in range(len(fresh)):
                    fresh[column] = row[column] if column < size else 0
                latest[np.int64(slot)] = count
                count += 1
            words[token] = latest[np.int64(slot)]
    for row_number in range(count, count + TILE_ROWS):  # leftover memory could hold subnormal numbers, which are slow
        for column in range(distinct.shape[1]):
            distinct[row_number, column] = 0
    return count


@compiled()
def _kernel_and_filter(job: int, task: int, kernels: int) -> tuple[int, int]:
    """Returns a task's kernel and its first filter. The widest kernel goes first, to balance the threads."""
    kernel, tile = divmod(task, task_count(job) // kernels)
    return kernels - 1 - kernel, tile * LANES


def pool_batch(job: int, task: int) -> bool:
    """Pools LANES filters of one kernel."""
    word_count, (size, kernels) = integers(job, 5)[0], integers(job, 6)
    number, first = _kernel_and_filter(job, task, kernels)
    kernel, responses = floats(job, 7 + number), floats(job, 7 + kernels)
    pooled = Pooled(responses, integers(job, 8 + kernels).reshape(responses.shape))
    column = number * kernel.shape[1] + first
    pool_filters(_packed(job, 0), np.int64(word_count), np.int64(size), kernel, first, pooled, column)
    return True


def kernel_gradients(job: int, task: int) -> bool:
    """Computes the gradient of LANES filters: the sum of their pooled windows times the upstream gradients."""
    vectors, words, features, offsets, _ = _packed(job, 0)
    gradients, (size, kernels) = floats(job, 6), integers(job, 7)
    starts = integers(job, 5).reshape(gradients.shape)
    number, first = _kernel_and_filter(job, task, kernels)
    out, stride, extra = floats(job, 8 + number), vectors.shape[1], features.shape[1]
    width, filters, column = len(out) // (size + extra), min(LANES, out.shape[1] - first), number * out.shape[1] + first
    sums = empty_rows(filters, width * (stride + extra))  # every tap of the word vectors, and then of the features
    factors, windows, rows = (
        np.empty(len(offsets), np.float32),
        np.empty(len(offsets), np.uint32),
        np.empty(len(offsets), np.uint32),
    )
    for lane in range(filters):
        count = np.uint64(0)
        for text in range(len(offsets)):  # a branch-free append, since the ReLU has made many of the gradients 0
            factors[count] = gradient = gradients[text, np.uint64(column + lane)]
            windows[count] = offsets[text] + starts[text, np.uint64(column + lane)]
            count += np.uint64(gradient != 0)
        for tap in range(width):
            for i in range(count):
                rows[i] = words[windows[i] + np.uint32(tap)]
            sum_rows(sums, lane, tap * stride, factors[:count], vectors, rows, stride)
        sum_rows(sums, lane, width * stride, factors[:count], features, windows, width * extra)
    for tap in range(width):
        for i in range(size + extra):
            source = np.uint64(tap * stride + i if i < size else width * stride + tap * extra + i - size)
            for lane in range(np.uint64(filters)):
                out[np.uint64(tap * (size + extra) + i), np.uint64(first) + lane] = sums[lane, source]
    return True


def vector_gradients(job: int, task: int) -> bool:
    """Computes the gradient of some texts' word vectors. Each filter adds its weights to the window that it pooled."""
    lengths, gradients, widths = integers(job, 0), floats(job, 2), integers(job, 3)
    starts, out = integers(job, 1).reshape(gradients.shape), floats(job, 4 + len(widths))
    padded, border, stride = len(out) // len(lengths), widths[-1] - 1, whole_vectors(out.shape[1])
    sums, active = empty_rows(padded + 2 * border + 1, stride), np.empty(gradients.shape[1], np.uint32)
    for text in range(task * len(lengths) // task_count(job), (task + 1) * len(lengths) // task_count(job)):
        sums[: lengths[text] + 2 * border + 1].reshape(-1).fill(0)
        for number in range(len(widths)):
            weights = floats(job, 4 + number)  # [filters, width * stride]
            first, count = np.uint64(number * len(weights)), np.uint64(0)
            for i in range(np.uint64(len(weights))):  # a branch-free append
                active[count], count = i, count + np.uint64(gradients[text, first + i] != 0)
            for i in active[:count]:
                window, gradient = border + starts[text, first + i], gradients[text, first + i]
                add_scaled(sums, window, 0, gradient, weights, i, weights.shape[1])
        copy_rows(sums[border : border + lengths[text]], out[text * padded :])
        out[text * padded + lengths[text] : (text + 1) * padded].reshape(-1).fill(0)
    return True
