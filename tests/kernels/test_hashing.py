import collections
import functools

import numpy as np
import pytest
from scipy import sparse

from lingtext.kernels.counting import count_buckets
from lingtext.kernels.hash_table import HashIndex, number_keys
from lingtext.kernels.hashing import hash_ngrams, hash_runs

RANDOM = np.random.default_rng(0)
TYPE_HASHES = RANDOM.integers(2**64, size=30, dtype=np.uint64)
OFFSETS = np.cumsum([0, 0, 1, 2, 9, 0, 3000, 4, 0])
IDS = RANDOM.integers(30, size=OFFSETS[-1], dtype=np.int32)
TEXTS = [text.tolist() for text in np.split(TYPE_HASHES[IDS], OFFSETS[1:-1])]


def reference_combine(left, right):
    mixed = (left * 0x9E3779B97F4A7C15 + right) % 2**64
    mixed = (mixed ^ mixed >> 32) * 0xD6E8FEB86659FD93 % 2**64
    return mixed ^ mixed >> 32


def reference_ngrams(text, order):
    return [functools.reduce(reference_combine, text[i : i + order]) for i in range(len(text) - order + 1)]


@pytest.mark.parametrize("order", [1, 2, 5])
def test_ngrams_are_hashed_as_in_plain_python(order):
    expected = [key for text in TEXTS for key in reference_ngrams(text, order)]
    assert hash_ngrams(TYPE_HASHES[IDS], OFFSETS, np.array([order]))[0].tolist() == expected


def test_a_run_is_hashed_as_one_ngram():
    expected = [reference_ngrams(text, len(text))[0] if text else 0 for text in TEXTS]
    assert hash_runs(TYPE_HASHES[IDS], OFFSETS).tolist() == expected


@pytest.mark.parametrize("unit", [False, True])
def test_buckets_are_counted_as_in_plain_python(unit):
    layout, width = [(1, 0, 16), (2, 16, 1000), (3, 16, 1000)], 1016
    expected = np.zeros((len(TEXTS), width))
    for row, text in zip(expected, TEXTS, strict=True):
        columns = [first + key % size for order, first, size in layout for key in reference_ngrams(text, order)]
        for column, count in collections.Counter(columns).items():
            row[column] = 1 + np.log(count) if unit else count
        if unit and text:
            row /= np.linalg.norm(row)
    found = sparse.csr_array(count_buckets(TYPE_HASHES[IDS], OFFSETS, np.array(layout), unit), expected.shape)
    assert found.nnz == np.count_nonzero(expected)
    np.testing.assert_allclose(found.toarray(), expected, rtol=1e-6)


def test_hash_index_finds_exactly_its_keys():
    keys = np.arange(1000, dtype=np.uint64) << np.uint64(32)  # all in one slot
    assert HashIndex(keys).find(keys[::-1].copy()).tolist() == list(range(999, -1, -1))
    assert set(HashIndex(keys).find(keys + np.uint64(1))) == {-1}
    assert HashIndex(keys[:0]).find(keys[:1]).tolist() == [-1]
    assert HashIndex(keys[[3, 5, 3]]).find(keys[3:4]).tolist() == [0]


@pytest.mark.parametrize("count", [0, 1, 1024, 9000])
def test_distinct_hashes_are_numbered_in_order(count):
    random = np.random.default_rng(0)
    keys = random.choice(random.integers(2**64, size=3000, dtype=np.uint64), count).tolist()
    numbers, firsts = number_keys(np.array(keys, np.uint64))
    assert [keys[first] for first in firsts] == list(dict.fromkeys(keys))
    assert [keys[first] for first in firsts[numbers]] == keys
