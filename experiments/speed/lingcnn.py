"""An epoch of lingCNN, input included, beside PyTorch, its own matrix products and its feature extraction."""

from collections.abc import Callable
from pathlib import Path
from statistics import median

import jax
import numpy as np

from experiments.common import print_table
from experiments.speed.timing import in_turn, ratio
from experiments.speed.torch_lingcnn import TorchTrainer
from lingtext import config as configs
from lingtext.core.clock import Clock
from lingtext.data.splits import read_splits
from lingtext.heads.flax_heads import Softmax
from lingtext.training.bundle import Bundle
from lingtext.training.learner import Learner
from lingtext.workflow.run import prepare


def epochs_of(learner: Learner) -> Callable[[int], float]:
    """Trains on by the epoch of that number, and returns its loss."""
    bundle = Bundle([learner])

    def train(epoch: int) -> float:
        bundle.train_epoch([epoch])
        return float(bundle.state["loss"]) / learner.schedule.steps_per_epoch

    return train


def floor_of(learner: Learner) -> Callable[[int], object]:
    """As many multiplications as the forward convolution of every real token takes, in large products."""
    kernels = learner.starting_weights["params"]["convolution"]["kernels"].values()
    weights = jax.device_put(
        np.concatenate([tap for kernel in kernels for tap in kernel], axis=1)
    )  # [P + Q, taps * filters]
    tokens, product = jax.device_put(np.ones((2048, len(weights)), np.float32)), jax.jit(jax.numpy.matmul)

    def multiply(_: int) -> None:
        for _ in range(round(learner.splits["train"].lengths.sum() / len(tokens))):
            product(tokens, weights).block_until_ready()

    return multiply


def run(_: Path, rounds: int) -> None:
    config = configs.settings_of(configs.load("semeval_paper", {"train.devices": 1}))
    store = prepare(config)
    learner, tables = Learner(config, Softmax(), store, Clock()), list(read_splits(config)["train"])

    def extract(_: int) -> None:
        pipeline = store.pipeline()  # loaded anew, so that it has seen no word before
        for table in tables:
            pipeline.transform(pipeline.read(table["text"].combine_chunks(), {}))

    seconds = in_turn(
        {
            "lingtext": epochs_of(learner),
            "PyTorch, tuned and compiled": TorchTrainer(config, store, tuned=True, compiled=True).train_epoch,
            "PyTorch, tuned": TorchTrainer(config, store, tuned=True).train_epoch,
            "PyTorch, plain": TorchTrainer(config, store, tuned=False).train_epoch,
            "the forward matrix products alone": floor_of(learner),
            "tokenising, tagging and lexicon features": extract,
        },
        rounds,
    )
    rows = [
        [name, f"{learner.schedule.examples / median(times):,.0f}", ratio(times, seconds["lingtext"])]
        for name, times in seconds.items()
    ]
    print_table(["lingCNN", "examples a second", "times lingtext's epoch"], rows)
