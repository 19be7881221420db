import functools

import jax
import numpy as np
import pytest

from lingtext.core.blocks import Bag
from lingtext.training import optimizers
from lingtext.training.optimizers import Rule, make_optimizer, update_rows


@pytest.mark.slow
@pytest.mark.parametrize("kernels", ["1", "0"], ids=["kernel", "Optax"])
@pytest.mark.parametrize(("rule", "size"), [("sgd", 2), ("adagrad", 2), ("adagrad", 3), ("adam", 3)])
def test_sparse_updates_are_the_dense_ones_masked_to_the_touched_rows(rule, size, kernels, monkeypatch):
    monkeypatch.setenv("LINGTEXT_KERNELS", kernels)
    optimizer = make_optimizer(rule, 0.01, 1e-12)
    random = np.random.default_rng(0)
    start = sparse = dense = random.normal(size=(12, size)).astype(np.float32)
    state, moments = optimizer.init(sparse), optimizer.init(dense)
    l2 = {"rows": random.random(12, np.float32), "columns": np.float32([0.1, 0.2, 0.3][:size])}
    update = jax.jit(functools.partial(update_rows, Rule(rule, 0.01, 1e-12)))
    for _ in range(6):
        ids = random.choice([1, 2, 3, 5, 8, 11, 12], size=9)  # with repeats, and 12 for padding
        reads = Bag(ids, random.random(9, np.float32), np.sort(random.integers(4, size=9)))
        gradients = random.normal(size=(4, size)).astype(np.float32)
        sparse, state = update(sparse, state, reads, gradients, l2)

        whole = np.zeros((13, size), np.float32)
        np.add.at(whole, ids, reads.values[:, None] * gradients[reads.owners])
        updates, new = optimizer.update(whole[:12] + np.outer(l2["rows"], l2["columns"]) * dense, moments, dense)
        touched = np.isin(np.arange(12), ids)[:, None]
        dense = np.where(touched, dense + updates, dense)
        moments = jax.tree.map(lambda a, b, touched=touched: np.where(touched, a, b) if a.ndim else a, new, moments)
        np.testing.assert_allclose(sparse, dense, atol=1e-6)
    np.testing.assert_array_equal(np.asarray(sparse)[[0, 4, 6]], start[[0, 4, 6]])


@pytest.mark.slow
def test_a_table_is_updated_alike_by_any_number_of_threads(monkeypatch):
    monkeypatch.setattr(optimizers, "_VALUES_WORTH_A_THREAD", 1)
    random, rule, found = np.random.default_rng(0), Rule("adam", 0.01, 0), []
    table, gradients = random.normal(size=(2, 1000, 20)).astype(np.float32)
    ids, l2 = random.integers(1001, size=1000), {"rows": 1.0, "columns": 0.1}
    reads = Bag(ids, np.ones(1000, np.float32), np.arange(1000))
    for threads in ("1", "5"):
        monkeypatch.setenv("LINGTEXT_THREADS", threads)
        found.append(update_rows(rule, table, make_optimizer(*rule).init(table), reads, gradients, l2)[0])
    np.testing.assert_array_equal(*found)
    assert (found[0] != table).any(axis=1).sum() == len(set(ids) - {1000})


@pytest.mark.slow
def test_adagrad_follows_the_formula():
    optimizer = make_optimizer("adagrad", 0.01, 1e-12)
    first, state = optimizer.update(np.float32([3.0]), optimizer.init(np.float32([2.0])))
    second, _ = optimizer.update(np.float32([4.0]), state)
    np.testing.assert_allclose([first[0], second[0]], [-0.01, -0.01 * 4 / 5], rtol=1e-6)
