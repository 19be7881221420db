"""Equalities of one training step. Plain SGD shows a wrong scale that AdaGrad would hide."""

import jax
import numpy as np
import pytest

from lingtext.data.batches import gather
from lingtext.training.clock import Clock
from lingtext.training.loop import Loop
from lingtext.training.run import prepare

SGD = {"train.optimizer": "sgd", "train.learning_rate": 0.5, "model.dropout": 0.0}


def after(config, rows, length=32):
    """The state after one call on `rows` [steps, rows], and the weights before."""
    loop = Loop(config, prepare(config), Clock())
    state = loop.devices.put(loop.trainer.initial_state(jax.tree.map(np.array, loop.starting_weights)))
    state = loop.trainer.run(state, gather(loop.splits["train"], np.array(rows, np.int32), length))
    return state, loop.starting_weights


def assert_same(first, second):
    assert first["step"] == second["step"]
    np.testing.assert_allclose(first["loss"], second["loss"], rtol=1e-5)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), first["weights"], second["weights"])


@pytest.fixture(scope="module")
def four_rows(small):
    return after(small(SGD), [[0, 1, 2, 3]])


def test_a_step_moves_all_that_is_trained_and_nothing_else(four_rows):
    state, before = four_rows
    moved = jax.tree.map(lambda a, b: bool((a != b).any()), state["weights"], before)
    assert all(jax.tree.leaves([moved["params"], moved["tables"]]))
    assert not any(jax.tree.leaves(moved["fixed"]))
    np.testing.assert_array_equal(state["weights"]["tables"]["words"][0], before["tables"]["words"][0])  # padding's id


@pytest.mark.parametrize(
    ("rows", "length", "devices"),
    [([0, 1, 2, 3] * 2, 32, 1), ([0, 1, 2, 3], 32, 4), ([0, 1, 2, 3, -1, -1, -1, -1], 32, 4), ([0, 1, 2, 3], 64, 1)],
    ids=["doubled", "four devices", "two devices idle", "more padding"],
)
def test_the_same_rows_give_the_same_loss_and_gradient(small, four_rows, rows, length, devices):
    assert_same(after(small(SGD | {"train.devices": devices}), [rows], length)[0], four_rows[0])


def test_one_device_against_four_with_dropout_class_weights_and_several_steps(small):
    settings = SGD | {"model.dropout": 0.5, "train.class_weights": "balanced", "data.train_rows": 20}
    rows = [list(range(8)), [8, 9, 10, -1, -1, -1, -1, -1], [-1] * 8]
    one, four = (after(small(settings | {"train.devices": count}), rows)[0] for count in (1, 4))
    assert one["step"] == 2
    assert_same(one, four)


def test_balanced_weights_give_each_class_the_same_total(small):
    config = small({"train.class_weights": "balanced", "data.train_rows": 20})
    loop = Loop(config, prepare(config), Clock())
    counts = np.bincount(loop.splits["train"].labels)
    assert len(set(counts)) > 1
    np.testing.assert_allclose(counts * loop.trainer.class_weights, 20 / 3, rtol=1e-6)
