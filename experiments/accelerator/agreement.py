"""Holds every Flax head's loss, gradients and probabilities on the accelerator equal to those of the CPU's kernels."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
from scipy import special

from experiments.accelerator import synthetic
from experiments.accelerator.checks import Check
from lingtext.core import hardware
from lingtext.core.blocks import Block
from lingtext.core.settings import Task
from lingtext.models.running import embedder
from lingtext.models.transformer import Architecture
from lingtext.training.bundle import Bundle

# Sums in another order differ by about 1e-6 in float32. Factors that were rounded to TF32 would differ by about 1e-3.
_ALLOWED = 1e-4
_ROWS = 24
_ENCODER = Architecture(pieces=500, positions=16, size=64, inner=128, heads=4, layers=2, epsilon=1e-12)
_TUNED = [synthetic.encoder_block(_ENCODER._replace(tuned_layers=1, dropout=0.1))]
_CASES: dict[str, tuple[list[Block], Task, dict[str, object]]] = {
    "lingCNN": (synthetic.TOKENS, Task.CLASSIFICATION, {"model.dropout": 0.5}),
    "mlp, multilabel": (synthetic.BAGS, Task.MULTILABEL, {"heads.mlp": {"hidden": 32}}),
    "svm": (synthetic.BAGS, Task.CLASSIFICATION, {"heads.svm": {}}),
    "regression": (synthetic.BAGS, Task.REGRESSION, {}),
    "fine-tuned encoder": (_TUNED, Task.CLASSIFICATION, {"train.rates.encoder": 1.0}),
}
# An epoch is one step of plain gradient descent, so the weights move along the gradient. A higher rate would
# drive the probabilities to 0 and 1, where they could not differ.
_ONE_STEP = {"train.optimizer": "sgd", "train.learning_rate": 0.05, "train.batch_size": _ROWS}


def numbers() -> dict[str, object]:
    """Returns what is compared, as this process's JAX computes it."""
    found: dict[str, object] = {}
    for name, (blocks, task, overrides) in _CASES.items():
        learner = synthetic.learner_on(synthetic.dataset(blocks, _ROWS, task), _ONE_STEP | overrides | {"task": task})
        bundle = Bundle([learner])
        bundle.train_epoch([0])
        moves = jax.tree.map(np.subtract, learner.starting_weights, bundle.state["weights"])
        (outputs,) = bundle.dev_outputs()
        assert outputs is not None
        found[f"{name}: loss"] = np.array(bundle.state["loss"])
        found[f"{name}: gradients"] = np.concatenate([move.ravel() for move in jax.tree.leaves(moves)])
        if task == Task.REGRESSION:
            found[f"{name}: values"] = outputs
        else:
            by_candidate = outputs.reshape(len(outputs), -1, synthetic.CLASSES)
            is_single = task == Task.CLASSIFICATION
            found[f"{name}: probabilities"] = special.softmax(by_candidate, 2) if is_single else special.expit(outputs)
    embed = embedder(_ENCODER._asdict(), synthetic.encoder_weights(_ENCODER))
    return found | {"frozen encoder: vectors": embed(synthetic.pieces(np.random.default_rng(0), _ROWS, _ENCODER))}


def start_on_cpu(folder: Path) -> Callable[[], dict[str, object]]:
    """Starts `numbers` in a process that uses the CPU's kernels. Returns a function that waits for them."""
    path, environment = folder / "on_cpu.pickle", os.environ | hardware.ON_THE_CPU | {"LINGTEXT_KERNELS": "1"}
    process = subprocess.Popen([sys.executable, "-m", __name__, path], env=environment)

    def wait() -> dict[str, object]:
        if process.wait():
            raise subprocess.CalledProcessError(process.returncode, process.args)
        return pickle.loads(path.read_bytes())

    return wait


def run(on_cpu: Callable[[], dict[str, object]]) -> list[Check]:
    found = numbers()
    return [Check.of(name, found[name], expected, _ALLOWED) for name, expected in on_cpu().items()]


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(pickle.dumps(numbers()))
