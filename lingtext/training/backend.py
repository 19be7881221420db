"""Gives extractors and saved models the few things that they need from JAX.

JAX takes seconds to import and is absent from the light install, so each method imports it only when it is called.
"""

import functools
import importlib.util
import sys
from collections.abc import Iterable

from lingtext.core.errors import UserError
from lingtext.core.settings import Task
from lingtext.core.storage import State
from lingtext.evaluation.results import best_epoch
from lingtext.features.backend import Embed, Recipe, Trained
from lingtext.features.transformer import Architecture, CpuEncoder
from lingtext.heads import NetworkHead
from lingtext.inference.backend import CompiledForward, Weights
from lingtext.inference.workdir import HeadFolder, Run
from lingtext.text.corpus import Corpus


def has_jax() -> bool:
    return all(map(importlib.util.find_spec, ("jax", "flax", "optax", "orbax")))


def require_jax(purpose: str) -> None:
    """Raises a UserError in the light install, saying that `purpose` needs the whole package."""
    if not has_jax():
        raise UserError(f"{purpose} needs the whole lingtext package, and this is lingtext-predict. Install lingtext.")


def _runs_in_kernels() -> bool:
    """Returns whether JAX would run on the CPU's kernels. Without a plug-in for an accelerator, it is not imported."""
    if "jax" not in sys.modules and not any(map(importlib.util.find_spec, ("jax_plugins", "libtpu"))):
        return True
    from lingtext.models.forms import uses_kernels

    return uses_kernels()


def _has_several_devices() -> bool:
    return "jax" in sys.modules and sys.modules["jax"].local_device_count() > 1


class JaxBackend:
    """Implements `lingtext.inference.backend.Backend`. The `task` matters only for training a block."""

    def __init__(self, task: Task = Task.CLASSIFICATION) -> None:
        self._task = task

    def embedder(self, architecture: State, weights: State) -> Embed:
        require_jax("A model with an encoder")
        encoder = Architecture(**architecture)
        if encoder.dtype == "float32" and _runs_in_kernels():
            return CpuEncoder(encoder, weights)
        from lingtext.training.embedder import Embedder

        return Embedder(encoder, weights)

    def train_block(self, recipe: Recipe, shards: Iterable[Corpus]) -> Trained:
        require_jax("Training")
        from lingtext.training.learned_blocks import train_block

        return train_block(recipe, shards, self._task)

    def compiled(self, run: Run, head: NetworkHead, weights: Weights) -> CompiledForward | None:
        if not has_jax() or (_runs_in_kernels() and not _has_several_devices()):
            return None  # the forward pass in NumPy calls the same kernels, and waits for no compiler
        from lingtext.models.network import split
        from lingtext.training.devices import Devices
        from lingtext.training.objective import build_network
        from lingtext.training.steps import Predictor

        network, devices = build_network(run.settings, head, run.blocks, len(run.labels)), Devices()
        return functools.partial(Predictor(split(network)[0], devices), devices.put(weights))

    def read_checkpoint(self, folder: HeadFolder, run: Run, head: NetworkHead, step: int | None) -> State:
        require_jax("Opening a checkpoint, as for a run that has not finished,")
        from lingtext.models.network import split
        from lingtext.training.checkpoints import SavedWeights, latest_readable, weights_at
        from lingtext.training.objective import build_network

        network = build_network(run.settings, head, run.blocks, len(run.labels))
        template = split(network)[1]
        _, history, unfinished, _ = latest_readable(folder.checkpoints, SavedWeights(weights=template))
        calibrations = {record["step"]: record["reading"] for record in history}
        if unfinished:
            calibrations[unfinished["step"]] = unfinished["reading"]
        if not calibrations:
            raise UserError(f"{folder.checkpoints} has no checkpoint yet: its first epoch has not ended.")
        if step is None:
            step = best_epoch(history)["step"] if history else max(calibrations)
        weights = weights_at(folder.checkpoints, step, template)
        calibration = calibrations.get(step, calibrations[max(calibrations)])
        return {"weights": weights, "entries": network.entries, "reading": calibration, "step": step}
