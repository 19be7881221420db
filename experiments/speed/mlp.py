"""An epoch of the all-features MLP, beside the same network fed dense batches as INFODENS feeds it.

The dense network is timed on a few batches, with compilation left out of both.
"""

import multiprocessing
import statistics
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

from experiments.common import print_table
from lingtext import config as configs
from lingtext.core.clock import Clock
from lingtext.features.values import Scaler
from lingtext.heads import Examples, NetworkHead, heads_of
from lingtext.training.bundle import Bundle
from lingtext.training.learner import Learner
from lingtext.training.scaling import fit_scaling
from lingtext.workflow.run import prepare

_CONFIG, _DENSE_BATCHES = "ag_news", 8


def peak_gigabytes() -> float:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def sparse_epoch_seconds(config: Any, head: NetworkHead, rounds: int) -> tuple[float, float]:
    """And this process's peak gigabytes."""
    clock = Clock()
    learner = Learner(config, head, prepare(config), clock)
    bundle, seconds = Bundle([learner], [learner.initial_state()]), []
    for epoch in range(rounds):
        before = clock.seconds["train"]
        bundle.train_epoch([epoch])
        seconds.append(clock.seconds["train"] - before)
    return statistics.median(seconds), peak_gigabytes()


def dense_epoch_seconds(config: Any, head: NetworkHead, rounds: int) -> float:
    store = prepare(config)
    train, size, random = store.splits["train"], config.train.batch_size, np.random.default_rng(0)
    blocks = {b.name: Scaler(fit_scaling(train.matrix(b), b, config.model))(train.matrix(b)) for b in store.blocks}
    matrix, optimizer = Examples(blocks, 0).matrix, optax.adam(config.train.learning_rate)
    sizes = [matrix.shape[1], *head.hidden, len(store.labels)]
    shapes = zip(sizes, sizes[1:], strict=False)
    layers = [(random.standard_normal(shape, np.float32) / 100, np.zeros(shape[1], np.float32)) for shape in shapes]

    def loss(layers: Any, values: Any, labels: Any, key: Any) -> Any:
        for kernel, bias in layers[:-1]:
            kept = jax.random.bernoulli(key, 1 - head.dropout, (len(values), len(bias)))
            values = jax.nn.relu(values @ kernel + bias) * kept / (1 - head.dropout)
        return head.loss(values @ layers[-1][0] + layers[-1][1], labels).mean()

    def step(layers: Any, moments: Any, *batch: Any) -> Any:
        updates, moments = optimizer.update(jax.grad(loss)(layers, *batch), moments)
        return optax.apply_updates(layers, updates), moments

    compiled, state, seconds = jax.jit(step, donate_argnums=(0, 1)), (layers, optimizer.init(layers)), []
    for _ in range(rounds + 1):
        start = time.perf_counter()
        for number, rows in enumerate(random.integers(matrix.shape[0], size=(_DENSE_BATCHES, size))):
            state = compiled(*state, matrix[rows].toarray(), train.labels[rows], jax.random.key(number))
        jax.block_until_ready(state)
        seconds.append((time.perf_counter() - start) / _DENSE_BATCHES * matrix.shape[0] / size)
    return statistics.median(seconds[1:])


def run(_: Path, rounds: int) -> None:
    config = configs.settings_of(configs.load(_CONFIG, {"train.devices": 1}))
    prepare(config)
    head = heads_of(config)["mlp"]
    assert isinstance(head, NetworkHead)
    with multiprocessing.get_context("spawn").Pool(1) as apart:  # so that the peak memory is training's
        ours, memory = apart.apply(sparse_epoch_seconds, (config, head, rounds))
    dense = dense_epoch_seconds(config, head, rounds)
    rows = [["bags, row-sparse Adam", ours, 1.0, memory], ["dense batches", dense, dense / ours, ""]]
    print_table(["the all-features MLP on the AG sample", "seconds an epoch", "ratio", "peak GB"], rows)
