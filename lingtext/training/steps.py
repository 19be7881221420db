"""The compiled steps: one that trains, and one that predicts."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array, lax
from ml_collections import ConfigDict

from lingtext.blocks import Batch
from lingtext.data.batches import Features, prediction_batches
from lingtext.models.network import Weights, merge
from lingtext.training.devices import Devices
from lingtext.training.optimizers import init_rows, make_optimizer, update_rows

# "weights", "optimizer", "step", and two running values that the loop reads once an epoch:
# "loss", summed over steps, and "diverged", the first step whose loss was out of bounds or else 0.
TrainState = dict[str, Any]

# A mean cross-entropy above this never comes down again.
_LOSS_LIMIT = 1e6


class Trainer:
    def __init__(
        self, structure: nnx.GraphDef, config: ConfigDict, class_weights: np.ndarray, devices: Devices
    ) -> None:
        self.structure, self.class_weights, self.devices = structure, class_weights, devices
        self.optimizer = make_optimizer(config.train)
        self.key = np.asarray(jax.random.PRNGKey(config.seed))
        # (state, batches [steps_per_call, rows, ...]) -> state. The old state's memory is reused.
        self.run = devices.compile(self._steps, rows_axis=1, donate=True)

    def initial_state(self, weights: Weights) -> TrainState:
        def moments(weights: Weights) -> dict[str, Any]:
            tables = {name: init_rows(self.optimizer, table) for name, table in weights["tables"].items()}
            return {"params": self.optimizer.init(weights["params"]), "tables": tables}

        counters = {"step": np.int32(0), "loss": np.float32(0), "diverged": np.int32(0)}
        # The key is state and not a constant, so that all seeds share one compiled step.
        return {"weights": weights, "optimizer": jax.jit(moments)(weights), "key": self.key, **counters}

    def _steps(self, state: TrainState, batches: Batch) -> TrainState:
        def step(index: Any, state: TrainState) -> TrainState:
            return self._step(state, jax.tree.map(lambda array: array[index], batches))

        if len(batches.rows) == 1:
            return step(0, state)
        # Batches of padding alone come last, and must not count as steps.
        filled = self.devices.sum((batches.rows >= 0).sum(axis=1)) > 0
        return lax.fori_loop(0, filled.sum(), step, state)

    def _step(self, state: TrainState, batch: Batch) -> TrainState:
        weights, devices = state["weights"], self.devices
        network = merge(self.structure, weights)
        ids = network.table_ids(batch)
        key = jax.random.fold_in(state["key"], state["step"])
        keys = jax.vmap(lambda row: jax.random.fold_in(key, row))(batch.rows)
        share = jnp.where(batch.rows >= 0, jnp.asarray(self.class_weights)[batch.labels], 0)
        share /= devices.sum(share.sum())

        def loss_here(params: Any, vectors: dict[str, Array]) -> Array:
            """This device's part of the batch's mean loss."""
            logits = merge(self.structure, weights | {"params": params})(batch, vectors, keys)
            return share @ optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels)

        loss, (gradients, row_gradients) = jax.value_and_grad(loss_here, (0, 1))(
            weights["params"], network.look_up(ids)
        )
        loss, gradients = devices.sum((loss, gradients))
        ids, row_gradients = devices.concatenate((ids, row_gradients))

        updates, moments = self.optimizer.update(gradients, state["optimizer"]["params"], weights["params"])
        tables, table_moments = {}, {}
        for name, table in weights["tables"].items():
            flat = ids[name].ravel(), row_gradients[name].reshape(-1, table.shape[1])
            tables[name], table_moments[name] = update_rows(
                self.optimizer, table, state["optimizer"]["tables"][name], *flat
            )
        step = state["step"] + 1
        return state | {
            "weights": weights | {"params": optax.apply_updates(weights["params"], updates), "tables": tables},
            "optimizer": {"params": moments, "tables": table_moments},
            "step": step,
            "loss": state["loss"] + loss,
            "diverged": jnp.where((state["diverged"] == 0) & ~(loss < _LOSS_LIMIT), step, state["diverged"]),
        }


class Predictor:
    def __init__(self, structure: nnx.GraphDef, classes: int, devices: Devices) -> None:
        self.classes, self.devices = classes, devices
        self.run = devices.compile(lambda weights, batch: devices.concatenate(merge(structure, weights)(batch)), 0)

    def logits(self, weights: Weights, features: Features) -> np.ndarray:
        """float32 [texts, classes]."""
        # Results are read only at the end, so the next batch is gathered while the device works.
        pending = [(batch.rows, self.run(weights, batch)) for batch in prediction_batches(features, self.devices.count)]
        logits = np.empty((len(features.lengths), self.classes), np.float32)
        for rows, values in pending:
            logits[rows[rows >= 0]] = np.asarray(values)[rows >= 0]
        return logits
