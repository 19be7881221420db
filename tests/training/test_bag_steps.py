"""The CPU's kernels for sparse blocks train as XLA's operations do, and a run's pace follows its rows."""

import jax
import numpy as np
import pytest
from learnt import saved_network

from lingtext import config as configs
from lingtext.core.blocks import Bag
from lingtext.core.settings import TrainSettings
from lingtext.models import forms
from lingtext.training.epochs import pace_for
from lingtext.workdir.checkpoints import Checkpoints, latest_readable
from lingtext.workflow.run import train_and_evaluate

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("size", "products_in_task"), [(2, 10**6), (37, 500)])
def test_a_bag_is_multiplied_as_a_dense_matrix_is(size, products_in_task, monkeypatch):
    monkeypatch.setattr(forms, "_PRODUCTS_IN_TASK", products_in_task)
    random, matrix = np.random.default_rng(0), np.zeros((21, 31))
    owners = np.sort(random.choice([1, 2, 5, 6, 7, 13, 18, 20], 100)).astype(np.int32)  # 20 is padding
    bag = Bag(np.where(owners < 20, random.integers(30, size=100), 30), random.random(100, np.float32), owners)
    np.add.at(matrix, (owners, bag.ids), bag.values)
    table = random.normal(size=(30, size)).astype(np.float32)
    np.testing.assert_allclose(forms.multiply_bag(bag, table, 20), matrix[:20, :30] @ table, atol=1e-5)


def test_fast_learns_the_same_with_kernels_on_two_devices_as_with_xla_on_one(tmp_path, monkeypatch):
    found = []
    for kernels, devices in (("1", 2), ("0", 1)):
        monkeypatch.setenv("LINGTEXT_KERNELS", kernels)
        overrides = {"data.train": "demo:train", "data.dev_share": 0, "train.max_epochs": 1, "train.min_steps": 20}
        results = train_and_evaluate(configs.load("fast", overrides | {"train.devices": devices}), tmp_path / kernels)
        found.append(saved_network(tmp_path / kernels, results["head"])["inputs"][0]["kernels"][0])
    assert np.abs(found[0]).max() > 0.5
    np.testing.assert_allclose(*found, atol=1e-4)


def test_a_checkpoint_that_holds_scratch_space_still_resumes(tmp_path):
    def state(**table_state):
        return {"weights": {"tables": {"a": np.ones(3)}}, "optimizer": {"tables": {"a": table_state}}}

    with Checkpoints(tmp_path, 0) as checkpoints:
        older = state(moments=(np.full(3, 2.0),), slots=np.zeros(3))
        checkpoints.save(jax.device_put(older), [{"step": 5, "best": True}])
    restored = latest_readable(tmp_path, state(moments=(np.zeros(3),)))
    assert restored.step == 5
    np.testing.assert_equal(restored.state, state(moments=(np.full(3, 2.0),)))


@pytest.mark.parametrize(
    ("adapt", "rows", "expected"),
    [
        (True, 10**6, (400, 0.1, 1e-6, 1)),
        (True, 10_000, (100, 0.2, 16e-6, 4)),
        (True, 50, (1, 0.3, 0.16, 8)),
        (False, 10_000, (100, 0.1, 1e-6, 1)),
    ],
)
def test_the_pace_follows_the_rows(adapt, rows, expected):
    train = TrainSettings(batch_size=400, min_steps=100, learning_rate=0.1, adagrad_epsilon=1e-6, adapt=adapt)
    assert pace_for(train, rows) == pytest.approx(expected)


def test_a_checkpoint_keeps_its_values_while_the_next_step_reuses_the_state(tmp_path):
    step = jax.jit(lambda state: jax.tree.map(lambda array: array + 1, state), donate_argnums=0)
    state = step({"weights": {"a": np.zeros(10**6, np.float32)}, "step": np.int32(0)})
    with Checkpoints(tmp_path, 0) as checkpoints:
        checkpoints.save(state, [{"step": 1, "best": True}])
        state = jax.block_until_ready(step(step(state)))
    restored = latest_readable(tmp_path, jax.tree.map(np.asarray, state)).state
    assert restored["step"] == 1
    assert (restored["weights"]["a"] == 1).all()
