"""Equalities of one training step. Plain SGD shows a wrong scale that AdaGrad would hide."""

import types

import jax
import numpy as np
import pytest

from lingtext.core.clock import Clock
from lingtext.extraction.batches import Shape, gather
from lingtext.heads import heads_of
from lingtext.training import in_flight
from lingtext.training.bundle import Bundle
from lingtext.training.learner import Learner
from lingtext.workflow.run import prepare

SGD = {"train.optimizer": "sgd", "train.learning_rate": 0.5, "model.dropout": 0.0}


def learner_for(config):
    return Learner(config, *heads_of(config).values(), prepare(config), Clock())


def after(config, rows, length=32):
    """The state after one call on `rows` [steps, rows], and the weights before."""
    learner = learner_for(config)
    shape = Shape(length, (16 * length,) * len(learner.splits["train"].bags), learner.devices.count)
    bundle = Bundle([learner])
    state = bundle.train(bundle.state, gather(learner.splits["train"], np.array(rows, np.int32), shape), None)
    return state, learner.starting_weights


def assert_same(first, second):
    assert first["step"] == second["step"]
    np.testing.assert_allclose(first["loss"], second["loss"], rtol=1e-5)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), first["weights"], second["weights"])


@pytest.fixture(scope="module")
def four_rows(small):
    return after(small(SGD), [[0, 1, 2, 3]])


@pytest.mark.slow
def test_a_step_moves_all_that_is_trained_and_nothing_else(four_rows):
    state, before = four_rows
    moved = jax.tree.map(lambda a, b: bool((a != b).any()), state["weights"], before)
    assert all(jax.tree.leaves([moved["params"], moved["tables"]]))
    assert not any(jax.tree.leaves(moved["fixed"]))
    np.testing.assert_array_equal(state["weights"]["tables"]["words"][0], before["tables"]["words"][0])  # padding's id


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "length", "devices"),
    [([0, 1, 2, 3] * 2, 32, 1), ([0, 1, 2, 3], 32, 4), ([0, 1, 2, 3, -1, -1, -1, -1], 32, 4), ([0, 1, 2, 3], 64, 1)],
    ids=["doubled", "four devices", "two devices idle", "more padding"],
)
def test_the_same_rows_give_the_same_loss_and_gradient(small, four_rows, rows, length, devices):
    assert_same(after(small(SGD | {"train.devices": devices}), [rows], length)[0], four_rows[0])


@pytest.mark.slow
def test_one_device_against_four_with_dropout_class_weights_and_several_steps(small):
    settings = SGD | {"model.dropout": 0.5, "train.class_weights": "balanced", "data.train_rows": 20}
    rows = [list(range(8)), [8, 9, 10, -1, -1, -1, -1, -1], [-1] * 8]
    one, four = (after(small(settings | {"train.devices": count}), rows)[0] for count in (1, 4))
    assert one["step"] == 2
    assert_same(one, four)


@pytest.mark.slow
@pytest.mark.parametrize(
    "head", [{"head": "mlp", "hidden": (6, 5)}, {"head": "svm", "costs": (0.1, 1.0)}], ids=["mlp", "svm"]
)
def test_one_device_against_four_with_bags(small, head):
    settings = SGD | {"heads": {"only": head}, "features.ngrams": {}, "features.character_ngrams": {"min_count": 40}}
    settings |= {"model.blocks.character_ngrams": {"embedding": 3, "layer": -1}, "train.learning_rate": 0.05}
    rows = [list(range(4)), [8, 9, 10, -1]]
    one, four = (after(small(settings | {"train.devices": count}), rows)[0] for count in (1, 4))
    assert_same(one, four)


def test_a_bag_is_its_dense_matrix_times_the_table(small):
    features = {"ngrams": {"min_count": 9, "values": "count"}, "surface": {}}
    settings = {"features": features, "heads": {"mlp": {"hidden": (6, 5)}}, "model.sparse_scaling": "maxabs"}
    learner = learner_for(
        small(settings | {"model.blocks.surface": {"layer": 1, "scale": 2}, "data.dev": "demo:train"})
    )
    weights, train = learner.starting_weights, learner.splits["train"]
    bag, dense = train.matrix(learner.blocks[0]).toarray(), train.per_text["surface"]
    hidden = np.maximum(bag / bag.max(axis=0) @ weights["tables"]["ngrams"], 0)
    second, last = (weights["params"]["layers"][f"layer{i}"]["kernel"] for i in (1, 2))
    expected = np.maximum(np.hstack([hidden, 2 * dense / dense.max(axis=0)]) @ second, 0) @ last
    np.testing.assert_allclose(*Bundle([learner]).dev_outputs(), expected, atol=1e-5)


@pytest.mark.slow
def test_a_blocks_l2_factor_multiplies_its_penalty_alone(small):
    settings = SGD | {"features": {"ngrams": {}, "surface": {}, "sentence_counts": {"emoticons": ""}}}
    settings |= {"heads": {"mlp": {"hidden": 4, "dropout": 0.0}}, "train.l2": 0.1}
    plain, start = after(small(settings), [[0, 1]])
    factors = {f"model.blocks.{name}.l2_factor": 3 for name in ("ngrams", "surface")}
    extra = jax.tree.map(np.subtract, plain["weights"], after(small(settings | factors), [[0, 1]])[0]["weights"])
    kernel = start["params"]["layers"]["layer0"]["kernel"]  # five counts, then the four surface columns
    np.testing.assert_allclose(extra["params"]["layers"]["layer0"]["kernel"][5:], 0.1 * kernel[5:], atol=1e-6)
    assert not extra["params"]["layers"]["layer0"]["kernel"][:5].any()
    read = (plain["weights"]["tables"]["ngrams"] != start["tables"]["ngrams"]).any(axis=1, keepdims=True)
    np.testing.assert_allclose(extra["tables"]["ngrams"], 0.1 * start["tables"]["ngrams"] * read, atol=1e-6)


def test_balanced_weights_give_each_class_the_same_total(small):
    config = small({"train.class_weights": "balanced", "data.train_rows": 20})
    learner = learner_for(config)
    counts = np.bincount(learner.splits["train"].labels)
    assert len(set(counts)) > 1
    np.testing.assert_allclose(counts * learner.objective["class_weights"], 20 / 3, rtol=1e-6)


@pytest.mark.slow
def test_one_device_against_four_in_regression(small, write):
    data = write("values.csv", "text,label\n" + "".join(f"good {'very ' * i}day,{i}\n" for i in range(8)))
    settings = SGD | {"task": "regression", "data.train": str(data), "data.dev": str(data), "data.test": ""}
    one, four = (after(small(settings | {"train.devices": count}), [[0, 1, 2, 3]])[0] for count in (1, 4))
    assert_same(one, four)


@pytest.mark.slow
def test_the_accelerators_form_gives_the_same_step(small, four_rows, monkeypatch):
    monkeypatch.setenv("LINGTEXT_KERNELS", "0")
    assert_same(after(small(SGD), [[0, 1, 2, 3]])[0], four_rows[0])


@pytest.mark.slow
@pytest.mark.parametrize(("platform", "dtype"), [("cuda", "float32"), ("tpu", "bfloat16")])
def test_the_steps_lower_for_accelerators_with_no_product_rounded_unasked(small, monkeypatch, platform, dtype):
    monkeypatch.setenv("LINGTEXT_KERNELS", "0")
    learner = learner_for(
        small({"features.ngrams": {}, "heads.mlp": {}, "train.optimizer": "adam", "train.dtype": dtype})
    )
    bundle, state, batches = Bundle([learner]), learner.initial_state(), learner.schedule.batches(0, 0)
    for step, given in [(bundle.train, state), (bundle.predict, state["weights"])]:
        text = jax.export.export(step.function, platforms=[platform])(given, batches, (None,)).mlir_module()
        products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
        assert products and "custom_call @lingtext" not in text and "callback" not in text
        assert all("precision = [HIGHEST, HIGHEST]" in line and "xf32> loc" in line for line in products)


@pytest.mark.slow
def test_bfloat16_rounds_the_products_and_keeps_float32_weights(small, four_rows):
    state, _ = after(small(SGD | {"train.dtype": "bfloat16"}), [[0, 1, 2, 3]])
    assert 0 < abs(state["loss"] / four_rows[0]["loss"] - 1) < 2**-7
    assert {array.dtype.name for array in jax.tree.leaves(state["weights"])} == {"float32"}


@pytest.mark.parametrize(("seconds", "megabytes", "waits"), [(5, 0, 19), (0.125, 0, 3), (0.001, 0, 1), (0.001, 6, 10)])
def test_python_leads_the_device_by_a_second_or_a_few_batches(monkeypatch, seconds, megabytes, waits):
    done = [0]  # the calls that had been made at each wait
    monkeypatch.setattr(in_flight.jax, "block_until_ready", done.append)
    monkeypatch.setattr(in_flight, "time", types.SimpleNamespace(perf_counter=lambda: seconds * done[-1]))
    gate, batches = in_flight.InFlightLimit(), np.empty(megabytes * 10**6, np.uint8)
    for made in range(20):
        gate.make_room(made, batches)
    assert len(done) - 1 == waits
