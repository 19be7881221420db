"""The pure functions that JAX compiles for a network: one that trains it, and one that computes its outputs."""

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
from lingtext.extraction.batches import gather
from lingtext.extraction.feeds import Rows
from lingtext.features.values import Features
from lingtext.heads import NetworkHead
from lingtext.models.devices import Devices
from lingtext.models.layers import Training
from lingtext.models.network import merge
from lingtext.training.epochs import LOSS_LIMIT
from lingtext.training.objective import Objective
from lingtext.training.optimizers import Rule, make_optimizer, update_rows
from lingtext.training.rates import rates_at

# A head's options that do not change the compiled step.
_NOT_COMPILED = ("dropout", "learning_rate", "max_epochs", "warmup_epochs", "decay_epochs", "seed_offset")


class OptimizerState(TypedDict):
    params: optax.OptState
    tables: dict[str, dict[str, optax.OptState]]  # by block, under the key "moments"


class TrainState(TypedDict):
    """All that a training step reads and writes, and that a checkpoint holds."""

    weights: Weights
    optimizer: OptimizerState
    objective: Objective
    key: Array | np.ndarray  # folded with the step, it gives the random key of each step
    step: Any  # an int32 scalar; JAX's type for it lacks `is_ready`, which the loop calls
    loss: Array | np.ndarray | np.float32  # summed over the steps of this epoch
    diverged: Array | np.int32  # the first step whose loss was out of bounds, or 0


class Steps:
    """The functions of one network. Those with equal `identity` compute the same, and can share a compiled program.

    Each takes the `batches` of one call, as arrays [steps, rows, ...], or as `Rows` of a `split` that is on the device.
    """

    def __init__(
        self,
        structure: nnx.GraphDef,
        head: NetworkHead,
        train: TrainSettings,
        devices: Devices,
        task: Task,
        soft_labels: bool,
    ) -> None:
        """With `soft_labels`, a batch's labels are a teacher's probabilities."""
        self.structure, self.head, self.devices = structure, head, devices
        self.rule, self.dtype, self.task, self.soft_labels = train.optimizer, jnp.dtype(train.dtype), task, soft_labels
        options = repr([item for item in vars(head).items() if item[0] not in _NOT_COMPILED])
        self.identity: tuple[object, ...] = structure, type(head), options, self.rule, self.dtype, task, soft_labels

    def initial_state(self, weights: Weights, objective: Objective, seed: int) -> TrainState:
        """Returns the state at step 0. It holds the seed and the objective, so that one compiled step serves any."""

        def moments(weights: Weights) -> OptimizerState:
            optimizer = make_optimizer(self.rule, 1.0, 1.0)
            tables = {name: {"moments": optimizer.init(table)} for name, table in weights["tables"].items()}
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

    def train(self, state: TrainState, batches: Batch | Rows, split: Features | None) -> TrainState:
        """Returns the state after a step on each batch."""

        def step(index: int | Array, state: TrainState) -> TrainState:
            return self._step(state, _batch_at(index, batches, split))

        if len(batches.rows) == 1:
            return step(0, state)
        if isinstance(batches, Rows):
            return lax.fori_loop(0, len(batches.rows), step, state)  # with fixed bounds, this is a scan
        # Batches of padding alone come last, and must not count as steps.
        filled = self.devices.sum((batches.rows >= 0).sum(axis=1)) > 0
        return lax.fori_loop(0, filled.sum(), step, state)

    def predict(self, weights: Weights, batches: Batch | Rows, split: Features | None) -> tuple[Array, Array]:
        """Returns the row numbers [steps, rows] and the raw outputs [steps, rows, outputs], of all the devices."""

        def step(index: Array) -> tuple[Array, Array]:
            batch = _batch_at(index, batches, split)
            return self.devices.concatenate((batch.rows, merge(self.structure, weights)(batch)))

        return lax.map(step, jnp.arange(len(batches.rows)))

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
            own, l2 = state["optimizer"]["tables"][name]["moments"], objective["tables_l2"][name]
            tables[name], own = update_rows(rule, table, own, *flat, l2, rates["tables"][name])
            table_moments[name] = {"moments": own}
        step = state["step"] + 1
        return state | {
            "weights": weights | {"params": params, "tables": tables},
            "optimizer": {"params": moments, "tables": table_moments},
            "step": step,
            "loss": state["loss"] + loss,
            "diverged": jnp.where((state["diverged"] == 0) & ~(loss < LOSS_LIMIT), step, state["diverged"]),
        }

    def _joined(self, reads: Bag, gradients: Array) -> tuple[Bag, Array]:
        """Gathers, from all the devices, the rows of a table that they read and the gradients [owners, size]."""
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


def _batch_at(index: int | Array, batches: Batch | Rows, split: Features | None) -> Batch:
    if isinstance(batches, Rows):
        assert split is not None
        return gather(split, batches.rows[index], batches.shape, jnp)
    return jax.tree.map(lambda array: array[index], batches)
