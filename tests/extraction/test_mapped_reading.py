"""Reading a memory-mapped block keeps little of it in memory, and changes no batch."""

import mmap
import sys

import numpy as np
import pytest

from lingtext.core.blocks import Block
from lingtext.core.memory import release
from lingtext.extraction.batches import Shape, gather
from lingtext.features.values import Features, Ragged


@pytest.mark.parametrize("frugal", [False, True])
def test_a_bag_holds_its_rows_in_order_and_then_padding(frugal):
    random = np.random.default_rng(0)
    offsets = np.cumsum([0, *random.integers(6, size=50)])
    ragged = Ragged(offsets, random.integers(99, size=offsets[-1], dtype=np.int32), random.random(offsets[-1], "f"))
    features = Features.of([Block("b", "sparse", 99)], {"b": ragged}, np.zeros(50, int))
    rows = np.append(random.permutation(50), [-1] * 10).reshape(6, 10)
    bag = gather(features, rows, Shape(16, (64,)), frugal=frugal).blocks["b"]
    for step, members in enumerate(rows):
        entries = [
            (ragged.ids[at], ragged.values[at], owner)
            for owner, row in enumerate(members[members >= 0])
            for at in range(offsets[row], offsets[row + 1])
        ]
        found = list(zip(*(array[step] for array in bag), strict=True))
        assert found == entries + [(0, 0, 10)] * (64 - len(entries))
    with pytest.raises(ValueError, match="do not fit"):
        gather(features, rows, Shape(16, (8,)), frugal=frugal)


@pytest.fixture
def marked(tmp_path):
    """A mapped file of 16 MB of zeros, and a private 1 at each megabyte, which is lost when its page is dropped."""
    np.save(tmp_path / "zeros.npy", np.zeros((16, 1 << 20), np.uint8))
    array = np.asarray(np.load(tmp_path / "zeros.npy", mmap_mode="c"))
    array[:, 0] = 1
    return array


@pytest.mark.skipif(sys.platform != "linux", reason="other systems take the call as a hint")
def test_releasing_a_slice_drops_only_the_pages_near_it(marked):
    release({"block": (marked[7:9], np.ones(3))})
    assert marked[:, 0].tolist() == [1] * 6 + [0] * 6 + [1] * 4
    release(marked)
    assert not marked[:, 0].any()


def test_nothing_is_released_where_the_system_has_no_madvise(marked, monkeypatch):
    monkeypatch.delattr(mmap, "MADV_DONTNEED", raising=False)
    release(marked)
    assert marked[:, 0].all()
