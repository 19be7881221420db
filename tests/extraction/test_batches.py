import jax
import numpy as np
import pytest
from scipy import sparse

from lingtext.core.blocks import Block
from lingtext.extraction.batches import Schedule, Shape, gather
from lingtext.extraction.feeds import FEEDS, Rows
from lingtext.features.values import Features
from lingtext.workflow.run import prepare


@pytest.fixture(scope="module")
def train(small):
    bags = {"features.ngrams": {}, "features.character_ngrams": {"min_count": 40}}
    return prepare(small(bags)).splits["train"]


@pytest.mark.slow
def test_tfdata_gives_the_batches_of_the_direct_feed(train):
    schedule = Schedule(train, batch_size=50, steps_per_call=3, devices=4, seed=1)
    feed = FEEDS["tfdata"](schedule)
    for epoch, first in ((2, 2), (0, 0), (1, 0), (3, 0)):
        if epoch == 3:
            next(feed(4, 0))  # an epoch that is given up must leave nothing to the next
        assert_identical(list(feed(epoch, first)), list(FEEDS["direct"](schedule)(epoch, 0))[first:])


@pytest.mark.slow
@pytest.mark.parametrize("feed", ["direct", "tfdata"])
def test_joined_calls_are_the_same_steps_wherever_an_epoch_resumes(feed):
    lengths = np.random.default_rng(0).integers(1, 30, 335)
    features = Features.of([Block("words", "ids", 9)], {"words": np.arange(lengths.sum(), dtype=np.int32)}, lengths)
    schedule = Schedule(features, 10, 1, 1, 0, few_lengths=True)
    done, calls = zip(*FEEDS[feed](schedule)(1, 3), strict=True)
    assert done == (7, 11, 15, 19, 23, 27, 31, 34)
    words = np.concatenate([call.blocks["words"] for call in calls])
    np.testing.assert_array_equal(words[:-1], [schedule.batches(1, call).blocks["words"][0] for call in range(3, 34)])
    assert (calls[-1].rows[-1] == -1).all()


@pytest.mark.slow
def test_a_device_gathers_the_batches_that_the_host_does(train):
    (*_, rows), (*_, shape) = Schedule(train, batch_size=50, steps_per_call=3, devices=4, seed=1).plan(0)
    on_device = jax.jit(gather, static_argnums=(2, 3))
    assert_identical(on_device(train, rows, shape, jax.numpy), gather(train, rows, shape))


def assert_identical(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize(("batch_size", "steps_per_call"), [(50, 1), (50, 4), (7, 3), (1000, 8)])
def test_an_epoch_holds_every_row_and_token_once(train, batch_size, steps_per_call):
    schedule = Schedule(train, batch_size, steps_per_call, devices=4, seed=0)
    calls = [schedule.batches(0, call) for call in range(schedule.calls_per_epoch)]
    rows = np.concatenate([call.rows.ravel() for call in calls])
    assert sorted(rows[rows >= 0]) == list(range(480))
    assert sum(int((call.rows >= 0).any(axis=1).sum()) for call in calls) == schedule.steps_per_epoch
    assert sum(call.blocks["words"].sum() for call in calls) == train.per_token["words"].sum()
    for name, ragged in train.bags.items():
        assert sum(np.count_nonzero(call.blocks[name].values) for call in calls) == len(ragged.ids)


def test_the_order_is_a_function_of_seed_and_epoch_alone(train):
    def order(seed, epoch, devices=1):
        rows = np.array(Schedule(train, 30, 1, devices, seed).plan(epoch)[0])
        return rows[rows >= 0].tolist()

    assert order(0, 3) == order(0, 3) == order(0, 3, devices=4)
    assert order(0, 3) != order(0, 4)
    assert order(0, 3) != order(1, 3)


@pytest.mark.slow
def test_each_device_gets_its_own_stretch_of_a_bag():
    matrix = sparse.csr_array(np.float32([[0, 1, 2], [0, 0, 0], [3, 0, 0]]))
    features = Features.of([Block("bag", "sparse", 3)], {"bag": matrix}, np.zeros(3, int))
    for xp in (np, jax.numpy):
        bag = gather(features, np.array([2, 0, 1, -1]), Shape(16, (4,), devices=2), xp).blocks["bag"]
        np.testing.assert_array_equal(bag, [[0, 1, 2, 0, 0, 0, 0, 0], [3, 1, 2, 0, 0, 0, 0, 0], [0, 1, 1, 2] + [2] * 4])


def test_a_batch_holds_its_rows_values_and_zeros_elsewhere(train):
    train = train._replace(bags={})
    batch = gather(train, np.array([7, -1]), Shape(40))
    start, length = train.starts[7], train.lengths[7]
    for name, values in train.per_token.items():
        np.testing.assert_array_equal(batch.blocks[name][0, :length], values[start : start + length])
        assert not batch.blocks[name][0, length:].any()
    assert not any(block[1].any() for block in batch.blocks.values())


def test_windows_hold_every_row_once_and_mix_a_sorted_file():
    rows = 40_000
    labels, values = np.arange(rows, dtype=np.int32) * 2 // rows, {"x": np.zeros((rows, 1), np.float32)}
    features = Features.of([Block("x", "dense", 1)], values, np.zeros(rows), labels)
    planned = np.reshape(Schedule(features, 100, 1, 1, 0, window_bytes=rows * 1.1).plan(0)[0], (4, -1))
    assert sorted(planned.ravel()) == list(range(rows))
    for window in planned:
        assert 0.35 < labels[window].mean() < 0.65
        assert len(set(window // 40)) < 500  # of 1,000 stretches, nearly all of which a plain shuffle would touch


@pytest.mark.slow
@pytest.mark.parametrize("feed", ["direct", "tfdata", "resident"])
def test_a_long_text_pads_no_others_and_loses_no_token(feed):
    lengths = np.array([20] * 297 + [5000, 300, 310])
    features = Features.of([Block("words", "ids", 2)], {"words": np.ones(lengths.sum(), np.int32)}, lengths)
    schedule = Schedule(features, 100, 2, 1, 0)
    calls = [each for _, each in FEEDS[feed](schedule)(0, 0)]
    calls = [gather(features, each.rows, each.shape) if isinstance(each, Rows) else each for each in calls]
    shapes = sorted(call.blocks["words"].shape for call in calls)
    assert shapes == [(1, 1, 8192), (1, 2, 512), (1 if feed == "resident" else 2, 100, 20), (2, 100, 20)]
    assert sum(call.blocks["words"].sum() for call in calls) == lengths.sum()
    assert (schedule.calls_per_epoch, schedule.steps_per_epoch) == (4, 5)
