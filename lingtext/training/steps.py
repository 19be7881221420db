"""The compiled steps: one that trains, and one that predicts."""

import functools
from typing import Any, TypedDict

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array, lax

from lingtext.core.blocks import Bag, Batch, Weights
from lingtext.core.settings import Task, TrainSettings
from lingtext.core.storage import State
from lingtext.extraction.batches import Shape, gather, prediction_batches
from lingtext.features.values import Features
from lingtext.heads import NetworkHead
from lingtext.models.compilation_cache import compilation_cache
from lingtext.models.devices import Compiled, Devices, explaining_exhaustion
from lingtext.models.layers import Training
from lingtext.models.network import merge
from lingtext.training.objective import Objective
from lingtext.training.optimizers import Rule, TableState, init_rows, make_optimizer, update_rows
from lingtext.training.rates import rates_at

# A mean loss above this never comes down again.
_LOSS_LIMIT = 1e6
# A head's options that do not change the compiled step.
_NOT_COMPILED = ("dropout", "learning_rate", "max_epochs", "warmup_epochs", "decay_epochs", "seed_offset")


class OptimizerState(TypedDict):
    params: optax.OptState
    tables: dict[str, TableState]


class TrainState(TypedDict):
    """All that a training step reads and writes, and that a checkpoint holds."""

    weights: Weights
    optimizer: OptimizerState
    objective: Objective
    key: Array | np.ndarray  # the base random key
    step: Any  # an int32 scalar; JAX's type for it lacks `is_ready`, which the loop calls
    loss: Array | np.ndarray | np.float32  # summed over the steps of this epoch
    diverged: Array | np.int32  # the first step whose loss was out of bounds, or 0


class Trainer:
    def __init__(
        self,
        structure: nnx.GraphDef,
        head: NetworkHead,
        train: TrainSettings,
        devices: Devices,
        task: Task,
        soft_labels: bool,
    ) -> None:
        """Compiles the training step. With `soft_labels`, a batch's labels are a teacher's probabilities."""
        self.structure, self.head, self.devices = structure, head, devices
        self.rule, self.dtype, self.task, self.soft_labels = train.optimizer, jnp.dtype(train.dtype), task, soft_labels
        options = repr([item for item in vars(head).items() if item[0] not in _NOT_COMPILED])
        self.identity: tuple[object, ...] = structure, type(head), options, self.rule, self.dtype, task, soft_labels
        # Maps a state and batches [steps_per_call, rows, ...] to the next state, reusing the old state's memory.
        self.run = devices.compile(self._steps, self.identity, rows_axis=1, donate=True)

    def initial_state(self, weights: Weights, objective: Objective, seed: int) -> TrainState:
        """Returns the state at step 0. It holds the seed and the objective, so that one compiled step serves any."""

        def moments(weights: Weights) -> OptimizerState:
            optimizer = make_optimizer(self.rule, 1.0, 1.0)
            tables = {name: init_rows(optimizer, table) for name, table in weights["tables"].items()}
            return {"params": optimizer.init(weights["params"]), "tables": tables}

        zeros = jax.tree.map(lambda array: np.zeros(array.shape, array.dtype), jax.eval_shape(moments, weights))
        return {
            "weights": weights,
            "optimizer": zeros,
            "objective": objective,
            "key": np.array([0, seed], np.uint32),
            "step": np.int32(0),
            "loss": np.float32(0),
            "diverged": np.int32(0),
        }

    def scanned(self, shape: Shape, state: TrainState, rows: Array, features: Features) -> TrainState:
        """Takes a step on each of `rows` [steps, rows] of a split that is on the device. JAX traces this method."""

        def step(state: TrainState, rows: Array) -> tuple[TrainState, None]:
            return self._step(state, _gathered(features, rows, shape)), None

        return lax.scan(step, state, rows)[0]

    def scan(self, shape: Shape) -> Compiled[TrainState]:
        """Returns `scanned` for one shape, compiled."""
        scanned = functools.partial(self.scanned, shape)
        return self.devices.compile(scanned, (self.identity, shape), rows_axis=1, donate=True)

    def _steps(self, state: TrainState, batches: Batch) -> TrainState:
        def step(index: int | Array, state: TrainState) -> TrainState:
            return self._step(state, jax.tree.map(lambda array: array[index], batches))

        if len(batches.rows) == 1:
            return step(0, state)
        # Batches of padding alone come last, and must not count as steps.
        filled = self.devices.sum((batches.rows >= 0).sum(axis=1)) > 0
        return lax.fori_loop(0, filled.sum(), step, state)

    def _step(self, state: TrainState, batch: Batch) -> TrainState:
        weights, objective, devices = state["weights"], state["objective"], self.devices
        network = merge(self.structure, weights)
        key = jax.random.fold_in(state["key"], state["step"])
        keys = jax.vmap(lambda row: jax.random.fold_in(key, row))(batch.rows)
        training = Training(keys, jnp.asarray(objective["dropout"]), self.dtype)
        rule = Rule(self.rule, objective["rates"]["rate"], objective["epsilon"])
        rates = rates_at(state["step"], objective["rates"])
        labels, share = self._labels_and_shares(batch, objective)
        row_loss = self.head.soft_loss if self.soft_labels else self.head.loss

        def loss_here(params: State, vectors: dict[str, Array]) -> Array:
            """Returns this device's part of the batch's mean loss, summed over the candidates."""
            outputs = merge(self.structure, weights | {"params": params})(batch, vectors, training)
            by_candidate = outputs.reshape(len(labels), len(self.head.candidates), -1)
            return (jax.vmap(row_loss, (1, None))(by_candidate, labels) @ share).sum()

        params = weights["params"]
        loss, (gradients, row_gradients) = jax.value_and_grad(loss_here, (0, 1))(params, network.look_up(batch))
        loss, gradients = devices.sum((loss / len(self.head.candidates), gradients))

        # L2 joins the gradient first, as it would if it were a term of the loss.
        gradients = jax.tree.map(
            lambda gradient, l2, old: gradient + l2 * old, gradients, objective["params_l2"], params
        )
        updates, moments = make_optimizer(*rule).update(gradients, state["optimizer"]["params"], params)
        params = optax.apply_updates(params, jax.tree.map(jnp.multiply, updates, rates["params"]))
        tables, table_moments, reads = {}, {}, network.reads(batch)
        for name, table in weights["tables"].items():
            flat = self._joined(reads[name], row_gradients[name].reshape(-1, table.shape[1]))
            inputs = state["optimizer"]["tables"][name], *flat, objective["tables_l2"][name], rates["tables"][name]
            tables[name], table_moments[name] = update_rows(rule, table, *inputs)
        step = state["step"] + 1
        return state | {
            "weights": weights | {"params": params, "tables": tables},
            "optimizer": {"params": moments, "tables": table_moments},
            "step": step,
            "loss": state["loss"] + loss,
            "diverged": jnp.where((state["diverged"] == 0) & ~(loss < _LOSS_LIMIT), step, state["diverged"]),
        }

    def _joined(self, reads: Bag, gradients: Array) -> tuple[Bag, Array]:
        """Concatenates a table's reads and its owners' gradients [owners, size] over the devices."""
        firsts = jnp.repeat(jnp.arange(self.devices.count) * len(gradients), len(reads.ids))
        reads, gradients = self.devices.concatenate((reads, gradients))
        return reads._replace(owners=reads.owners + firsts), gradients

    def _labels_and_shares(self, batch: Batch, objective: Objective) -> tuple[Array, Array]:
        """Returns the labels as the loss takes them, and each row's share of the loss over all devices."""
        labels, share = batch.labels, batch.weights
        if self.task == Task.CLASSIFICATION:
            share *= labels @ objective["class_weights"] if self.soft_labels else objective["class_weights"][labels]
        elif self.task == Task.REGRESSION:
            labels = (labels - objective["mean"]) / objective["spread"]
        return labels, share / self.devices.sum(share.sum()).clip(1e-30)


class Predictor:
    def __init__(self, structure: nnx.GraphDef, devices: Devices) -> None:
        self.structure, self.devices = structure, devices

        def step(weights: Weights, batch: Batch) -> tuple[Array, Array]:
            return devices.concatenate((batch.rows, merge(structure, weights)(batch)))

        self.run = devices.compile(step, structure, rows_axis=0)

    def scanned(self, shape: Shape, weights: Weights, rows: Array, features: Features) -> Array:
        """Returns the raw outputs [steps, rows, outputs] for `rows` [steps, rows] of a split that is on the device."""

        def step(rows: Array) -> Array:
            return self.devices.concatenate(merge(self.structure, weights)(_gathered(features, rows, shape)))

        return lax.map(step, rows)

    def scan(self, shape: Shape) -> Compiled[Array]:
        """Returns `scanned` for one shape, compiled."""
        return self.devices.compile(functools.partial(self.scanned, shape), (self.structure, shape), rows_axis=1)

    @compilation_cache()
    @explaining_exhaustion("The model, or one of the texts, is too large for it. Set JAX_PLATFORMS=cpu.")
    def __call__(self, weights: Weights, features: Features) -> np.ndarray:
        """Returns the network's raw outputs for one or more texts, float32 [texts, outputs]."""
        # Results are read only at the end, so the next batch is gathered while the device works.
        batches = prediction_batches(features, self.devices.count, self.devices.host, self.devices.skip_padding)
        pending = [self.run(weights, batch) for batch in batches]
        outputs = np.empty((len(features.lengths), pending[0][1].shape[1]), np.float32)
        for rows, values in jax.tree.map(np.asarray, pending):
            outputs[rows[rows >= 0]] = values[rows >= 0]
        return outputs


def _gathered(features: Features, rows: Array, shape: Shape) -> Batch:
    return gather(features, rows, shape, jnp)  # type: ignore[arg-type]
