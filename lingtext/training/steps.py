"""The compiled steps: one that trains, and one that predicts."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array, lax

from lingtext.core.blocks import Batch
from lingtext.core.settings import TrainSettings
from lingtext.extraction.batches import prediction_batches
from lingtext.features.values import Features
from lingtext.heads import NetworkHead
from lingtext.models.layers import Training
from lingtext.models.network import Weights, merge
from lingtext.training.devices import Devices
from lingtext.training.optimizers import init_rows, make_optimizer, update_rows
from lingtext.training.rates import rates_at

# "weights", "optimizer", "objective", "key", "step", and two running values that the loop reads once an epoch:
# "loss", summed over steps, and "diverged", the first step whose loss was out of bounds or else 0.
TrainState = dict[str, Any]

# A mean loss above this never comes down again.
_LOSS_LIMIT = 1e6
# A head's options that reach a step as inputs, or not at all.
_NOT_COMPILED = ("dropout", "learning_rate", "max_epochs", "warmup_epochs", "decay_epochs", "seed_offset")


class Trainer:
    def __init__(self, structure: nnx.GraphDef, head: NetworkHead, train: TrainSettings, devices: Devices) -> None:
        self.structure, self.head, self.devices = structure, head, devices
        self.rule, self.dtype = train.optimizer, jnp.dtype(train.dtype)
        # (state, batches [steps_per_call, rows, ...]) -> state. The old state's memory is reused.
        its_loss: Any = type(head), repr([item for item in vars(head).items() if item[0] not in _NOT_COMPILED])
        self.run = devices.compile(self._steps, (structure, its_loss, self.rule, self.dtype), rows_axis=1, donate=True)

    def initial_state(self, weights: Weights, objective: dict[str, Any], seed: int) -> TrainState:
        """The seed and the objective are state and not constants, so that all their values share one compiled step."""

        def moments(weights: Weights) -> dict[str, Any]:
            optimizer = make_optimizer(self.rule, 1.0, 1.0)
            tables = {name: init_rows(optimizer, table) for name, table in weights["tables"].items()}
            return {"params": optimizer.init(weights["params"]), "tables": tables}

        zeros = jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), jax.eval_shape(moments, weights))
        counters = {"step": np.int32(0), "loss": np.float32(0), "diverged": np.int32(0)}
        key = np.array([0, seed], np.uint32)
        return {"weights": weights, "optimizer": zeros, "objective": objective, "key": key, **counters}

    def _steps(self, state: TrainState, batches: Batch) -> TrainState:
        def step(index: Any, state: TrainState) -> TrainState:
            return self._step(state, jax.tree.map(lambda array: array[index], batches))

        if len(batches.rows) == 1:
            return step(0, state)
        # Batches of padding alone come last, and must not count as steps.
        filled = self.devices.sum((batches.rows >= 0).sum(axis=1)) > 0
        return lax.fori_loop(0, filled.sum(), step, state)

    def _step(self, state: TrainState, batch: Batch) -> TrainState:
        weights, objective, devices = state["weights"], state["objective"], self.devices
        network = merge(self.structure, weights)
        ids = network.table_ids(batch)
        key = jax.random.fold_in(state["key"], state["step"])
        keys = jax.vmap(lambda row: jax.random.fold_in(key, row))(batch.rows)
        training = Training(keys, objective["dropout"], self.dtype)
        optimizer = make_optimizer(self.rule, objective["rates"]["rate"], objective["epsilon"])
        rates, labels, share = rates_at(state["step"], objective["rates"]), batch.labels, batch.weights
        is_soft = labels.ndim == 2 and labels.dtype == jnp.float32
        row_loss = self.head.soft_loss if is_soft else self.head.loss
        if "class_weights" in objective:
            share *= labels @ objective["class_weights"] if is_soft else objective["class_weights"][labels]
        elif "mean" in objective:
            labels = (labels - objective["mean"]) / objective["spread"]
        share /= devices.sum(share.sum()).clip(1e-30)

        def loss_here(params: Any, vectors: dict[str, Array]) -> Array:
            """This device's part of the batch's mean loss, summed over the candidates."""
            outputs = merge(self.structure, weights | {"params": params})(batch, vectors, training)
            by_candidate = outputs.reshape(len(labels), len(self.head.candidates), -1)
            return (jax.vmap(row_loss, (1, None))(by_candidate, labels) @ share).sum()

        params = weights["params"]
        loss, (gradients, row_gradients) = jax.value_and_grad(loss_here, (0, 1))(params, network.look_up(ids))
        loss, gradients = devices.sum((loss / len(self.head.candidates), gradients))
        ids, row_gradients = devices.concatenate((ids, row_gradients))

        # L2 joins the gradient first, as it would if it were a term of the loss.
        gradients = jax.tree.map(lambda each, l2, old: each + l2 * old, gradients, objective["params_l2"], params)
        updates, moments = optimizer.update(gradients, state["optimizer"]["params"], params)
        params = optax.apply_updates(params, jax.tree.map(jnp.multiply, updates, rates["params"]))
        tables, table_moments = {}, {}
        for name, table in weights["tables"].items():
            flat = ids[name].ravel(), row_gradients[name].reshape(-1, table.shape[1])
            own = state["optimizer"]["tables"][name], *flat, objective["tables_l2"][name], rates["tables"][name]
            tables[name], table_moments[name] = update_rows(optimizer, table, *own)
        step = state["step"] + 1
        return state | {
            "weights": weights | {"params": params, "tables": tables},
            "optimizer": {"params": moments, "tables": table_moments},
            "step": step,
            "loss": state["loss"] + loss,
            "diverged": jnp.where((state["diverged"] == 0) & ~(loss < _LOSS_LIMIT), step, state["diverged"]),
        }


class Predictor:
    def __init__(self, structure: nnx.GraphDef, devices: Devices) -> None:
        self.devices = devices

        def step(weights: Weights, batch: Batch) -> tuple[Array, Array]:
            return devices.concatenate((batch.rows, merge(structure, weights)(batch)))

        self.run = devices.compile(step, structure, rows_axis=0)

    def __call__(self, weights: Weights, features: Features) -> np.ndarray:
        """float32 [texts, outputs], for at least one text."""
        # Results are read only at the end, so the next batch is gathered while the device works.
        pending = [
            self.run(weights, batch) for batch in prediction_batches(features, self.devices.count, self.devices.host)
        ]
        outputs = np.empty((len(features.lengths), pending[0][1].shape[1]), np.float32)
        for rows, values in jax.tree.map(np.asarray, pending):
            outputs[rows[rows >= 0]] = values[rows >= 0]
        return outputs
