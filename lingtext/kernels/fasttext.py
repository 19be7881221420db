"""A fastText model's forward pass: from UTF-8 to rows of its input matrix, to their mean, to logits.

The sums are float32 and run in fastText's order. Its sigmoid is a step function, so a logit that differed in the last
bit could change a probability by almost 0.01.
"""

from typing import NamedTuple

import numpy as np

from lingtext.kernels.compiling import compiled
from lingtext.kernels.counting import longest_span
from lingtext.kernels.hash_table import find_position
from lingtext.kernels.hashing import hash_bytes
from lingtext.kernels.lanes import prefetch_row

WORD, CHARACTER_NGRAM, WORD_NGRAM = range(3)  # the kinds of feature
ENTRY_TAIL = 10  # the bytes after a dictionary entry's spelling: a zero, an int64 count, and 1 for a label or else 0
BRANCH_FLOOR = 1e-5  # fastText adds this to the probability of each branch of its tree

_END = np.frombuffer(b"</s>", np.uint8)  # the token that ends every text
_LABEL_PREFIX = np.frombuffer(b"__label__", np.uint8)
_IS_SPACE = np.isin(np.arange(256), list(b" \n\r\t\v\f\0"))
_FNV_START, _FNV_PRIME, _WORD_MULTIPLIER = np.uint32(2166136261), np.uint32(16777619), np.uint64(116049371)
_ROWS_AHEAD = 8  # how far ahead to prefetch


class Dictionary(NamedTuple):
    """How a model finds a text's features. Its input matrix has a row for each word, and then rows for n-grams."""

    keys: np.ndarray  # with `slots`, a hash table of the words followed by the labels
    slots: np.ndarray
    words: int
    buckets: int
    pruned_rows: np.ndarray  # int32 [buckets]: each bucket's row, or 0 if it was dropped. Empty unless it is pruned.
    shortest: int  # of the character n-grams
    longest: int
    word_order: int  # of the longest word n-grams


class Matrix(NamedTuple):
    """A matrix [rows, width]. If quantised, cell [r, c] is `norms[norm_codes[r]] * values[codes[r, parts[c]], c]`."""

    values: np.ndarray  # float32: the matrix itself, or if it is quantised [256, width]
    codes: np.ndarray = np.zeros((0, 0), np.uint8)  # [rows, parts]
    parts: np.ndarray = np.zeros(0, np.uint32)  # [width]
    norm_codes: np.ndarray = np.zeros(0, np.uint8)  # [rows]
    norms: np.ndarray = np.zeros(0, np.float32)  # [256]


class Tokens(NamedTuple):
    """One text's tokens, in buffers that the next text reuses."""

    marked: np.ndarray  # uint8: the tokens end to end, each between < and >
    starts: np.ndarray  # int64 [tokens + 1]: where each starts in `marked`
    ids: np.ndarray  # int32 [tokens]: each one's row, or -1 for an unknown word
    hashes: np.ndarray  # int32 [tokens]: fastText's hash of each


@compiled()
def read_entries(data: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the starts, int64 [count + 1], and hashes of `count` dictionary entries, or fewer if `data` ends."""
    starts, keys = np.zeros(count + 1, np.int64), np.empty(count, np.uint64)
    for entry in range(count):
        at = starts[entry]
        while at < len(data) and data[at]:
            at += 1
        if at + ENTRY_TAIL > len(data):
            return starts[: entry + 1], keys[:entry]
        keys[entry], starts[entry + 1] = hash_bytes(data, starts[entry], at), at + ENTRY_TAIL
    return starts, keys


@compiled()
def logits(
    data: np.ndarray, bounds: np.ndarray, dictionary: Dictionary, inputs: Matrix, kernel: np.ndarray
) -> np.ndarray:
    """Returns float32 [texts, outputs]: each text's mean row of `inputs`, times `kernel` [width, outputs]."""
    tokens, rows = _buffers(longest_span(bounds), dictionary)
    found, mean = np.zeros((len(bounds) - 1, kernel.shape[1]), np.float32), np.empty(len(kernel), np.float32)
    no_origins = np.empty((0, 3), np.int64)
    for text in range(len(found)):
        count = _tokenize(data[bounds[text] : bounds[text + 1]], dictionary, tokens)
        count = _find_rows(tokens, count, dictionary, rows, no_origins)
        _sum_rows(inputs, rows[:count], mean)
        for column in range(len(mean)):
            value = mean[column] * np.float32(1 / max(count, 1))
            for output in range(kernel.shape[1]):
                found[text, output] += kernel[column, output] * value
    return found


@compiled()
def rows_of_texts(data: np.ndarray, bounds: np.ndarray, dictionary: Dictionary) -> tuple[np.ndarray, np.ndarray]:
    """Returns the row of each feature of each text, int32, and where each text starts among them, [texts + 1]."""
    (tokens, rows), no_origins = _buffers(longest_span(bounds), dictionary), np.empty((0, 3), np.int64)
    found, offsets = np.empty(len(rows), np.int32), np.zeros(len(bounds), np.int64)
    for text in range(len(bounds) - 1):
        count = _tokenize(data[bounds[text] : bounds[text + 1]], dictionary, tokens)
        count, start = _find_rows(tokens, count, dictionary, rows, no_origins), offsets[text]
        if start + count > len(found):
            found = np.concatenate((found, found))
        for feature in range(count):
            found[start + feature] = rows[feature]
        offsets[text + 1] = start + count
    return found[: offsets[-1]], offsets


@compiled()
def trace(text: np.ndarray, dictionary: Dictionary) -> tuple:
    """Returns the `marked` and `starts` of one text's Tokens, and the origins and rows that `_find_rows` gives."""
    tokens, rows = _buffers(len(text), dictionary)
    origins, token_count = np.empty((len(rows), 3), np.int64), _tokenize(text, dictionary, tokens)
    count = _find_rows(tokens, token_count, dictionary, rows, origins)
    return tokens.marked, tokens.starts[: token_count + 1], origins[:count], rows[:count]


@compiled()
def attribute(rows: np.ndarray, inputs: Matrix, slopes: np.ndarray) -> np.ndarray:
    """Divides the product of the mean of some rows and `slopes` [width] among those rows."""
    row, contributions = np.empty(len(slopes), np.float32), np.zeros(len(rows))
    for feature in range(len(rows)):
        _sum_rows(inputs, rows[feature : feature + 1], row)
        for column in range(len(row)):
            contributions[feature] += row[column] * slopes[column] / len(rows)
    return contributions


@compiled()
def leaf_probabilities(right: np.ndarray, children: np.ndarray) -> np.ndarray:
    """Returns the probability of reaching each leaf of a binary tree, float32 [texts, leaves].

    `right` [texts, leaves] has the probability of turning right at each inner node, and `children` [leaves - 1, 2] its
    left and right child. The leaves are numbered first, then the inner nodes, and the root last.
    """
    leaves = len(children) + 1
    found, reached = np.empty((len(right), leaves), np.float32), np.ones(2 * leaves - 1)
    for text in range(len(found)):
        for node in range(leaves - 2, -1, -1):
            here, turn = reached[np.uint64(leaves + node)], right[text, np.uint64(node)]
            reached[np.uint64(children[np.uint64(node), 0])] = here * (1 - turn + BRANCH_FLOOR)
            reached[np.uint64(children[np.uint64(node), 1])] = here * (turn + BRANCH_FLOOR)
        for leaf in range(leaves):
            found[text, leaf] = max(reached[leaf], 1e-37)  # so that its logarithm is finite
    return found


@compiled()
def _buffers(size: int, dictionary: Dictionary) -> tuple[Tokens, np.ndarray]:
    """Returns room for the tokens and the rows of any text of `size` bytes."""
    count = size // 2 + 2
    marked = np.empty(size + 2 * count + len(_END), np.uint8)
    tokens = Tokens(marked, np.zeros(count + 1, np.int64), np.empty(count, np.int32), np.empty(count, np.int32))
    return tokens, np.empty(count * dictionary.word_order + len(marked) * dictionary.longest + 1, np.int64)


@compiled(inline="always")
def _add_byte(state: np.uint32, byte: np.uint8) -> np.uint32:
    """Takes a step of FNV-1a as fastText does, which treats the byte as signed."""
    return np.uint32((state ^ np.uint32(np.int8(byte))) * _FNV_PRIME)


@compiled(inline="always")
def _starts_with(marked: np.ndarray, start: int, end: int, prefix: np.ndarray) -> bool:
    matched = 0
    while matched < len(prefix) and start + matched < end and marked[start + matched] == prefix[matched]:
        matched += 1
    return matched == len(prefix)


@compiled()
def _tokenize(text: np.ndarray, dictionary: Dictionary, tokens: Tokens) -> int:
    """Fills `tokens`, and returns their number. Labels are skipped, and the last token is the first `</s>`."""
    marked, starts, ids, hashes = tokens
    keys, slots = dictionary.keys, dictionary.slots
    at = count = 0
    while True:
        while at < len(text) and _IS_SPACE[text[np.uint64(at)]]:
            at += 1
        start = end = starts[count] + 1
        state = _FNV_START
        if at == len(text):
            for byte in _END:
                marked[end], state, end = byte, _add_byte(state, byte), end + 1
        while at < len(text) and not _IS_SPACE[text[np.uint64(at)]]:
            byte = text[np.uint64(at)]
            marked[np.uint64(end)], state, end, at = byte, _add_byte(state, byte), end + 1, at + 1
        entry = find_position(keys, slots, hash_bytes(marked, start, end))
        is_end = end - start == len(_END) and _starts_with(marked, start, end, _END)
        if entry < dictionary.words and (entry >= 0 or not _starts_with(marked, start, end, _LABEL_PREFIX)):
            marked[start - 1], marked[end] = ord("<"), ord(">")
            ids[count], hashes[count], starts[count + 1] = entry, np.int32(state), end + 1
            count += 1
        if is_end:
            return count


@compiled()
def _find_rows(tokens: Tokens, token_count: int, dictionary: Dictionary, rows: np.ndarray, origins: np.ndarray) -> int:
    """Fills `rows` with the row of each of a text's features, and returns their number.

    Unless it is empty, `origins` [features, 3] gets each feature's kind, and its start and end in `tokens.marked`.
    """
    marked, starts, ids, hashes = tokens
    _, _, words, buckets, pruned_rows, shortest, longest, word_order = dictionary

    def add(count: int, row: np.int64 | int, kind: int, start: int, end: int) -> int:
        """Appends a feature without a branch, unless it is a pruned n-gram. Returns the new count."""
        rows[np.uint64(count)] = row
        if len(origins):
            origins[count, 0], origins[count, 1], origins[count, 2] = kind, start, end
        return count + bool(row > 0 or kind == WORD)

    def row_of(bucket: np.uint64) -> np.int64:
        return np.int64(pruned_rows[bucket]) if len(pruned_rows) else words + np.int64(bucket)

    count = 0
    for token in range(token_count):
        first, last = starts[token], starts[token + 1]
        if ids[token] >= 0:
            count = add(count, ids[token], WORD, first, last)
        for start in range(first, last if longest and token < token_count - 1 else first):
            if marked[np.uint64(start)] & 0xC0 == 0x80:  # inside a character
                continue
            state, end, length = _FNV_START, start, 0
            while end < last and length < longest:
                state, end = _add_byte(state, marked[np.uint64(end)]), end + 1
                if end == last or marked[np.uint64(end)] & 0xC0 != 0x80:
                    length += 1
                    if length >= shortest and (length > 1 or (start > first and end < last)):
                        count = add(count, row_of(np.uint64(state % np.uint32(buckets))), CHARACTER_NGRAM, start, end)
    for token in range(token_count):
        key = np.uint64(np.int64(hashes[token]))
        for other in range(token + 1, min(token + word_order, token_count)):
            key = key * _WORD_MULTIPLIER + np.uint64(np.int64(hashes[other]))
            count = add(count, row_of(key % np.uint64(buckets)), WORD_NGRAM, starts[token], starts[other + 1])
    return count


@compiled()
def _sum_rows(matrix: Matrix, rows: np.ndarray, total: np.ndarray) -> None:
    """Sets `total` [width] to the sum of these rows of the matrix."""
    values, codes, parts, norm_codes, norms = matrix
    total[:] = 0
    if len(parts):
        for i in range(len(rows)):
            row = np.uint64(rows[i])
            norm = norms[norm_codes[row]]
            for column in range(len(total)):
                total[column] += norm * values[codes[row, parts[column]], column]
        return
    for i in range(-_ROWS_AHEAD, len(rows)):
        if i + _ROWS_AHEAD < len(rows):
            prefetch_row(values, rows[i + _ROWS_AHEAD])
        if i >= 0:
            row = np.uint64(rows[i])
            for column in range(len(total)):
                total[column] += values[row, column]
