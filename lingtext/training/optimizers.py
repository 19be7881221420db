"""Optax optimizers, and their row-sparse form for tables."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array


def make_optimizer(name: str, rate: Any, adagrad_epsilon: Any) -> optax.GradientTransformation:
    return {
        # Optax starts the sums at 0.1, which would swamp the gradients of a mean loss.
        "adagrad": lambda: optax.adagrad(rate, initial_accumulator_value=0.0, eps=adagrad_epsilon),
        "adam": lambda: optax.adam(rate),
        "sgd": lambda: optax.sgd(rate),
    }[name]()


def init_rows(optimizer: optax.GradientTransformation, table: Array) -> dict[str, Any]:
    """`slots` is scratch space for `update_rows`, kept so that no step fills an array as long as the table."""
    return {"moments": optimizer.init(table), "slots": jnp.zeros(len(table), jnp.int32)}


def update_rows(
    optimizer: optax.GradientTransformation,
    table: Array,
    state: dict[str, Any],
    ids: Array,
    gradients: Array,
    l2: dict[str, Array],
    factor: Any = 1.0,
) -> tuple[Array, dict[str, Any]]:
    """The dense update, applied only to the rows in `ids`.

    table      [ids, size]
    ids        [n], with repeats; those past the table's end are padding
    gradients  [n, size]
    l2         a penalty for the "columns" [size], times one for the "rows" [ids]; either may be a scalar
    factor     of the optimizer's rate
    """
    # Repeats must be summed before a non-linear rule sees them. Each id elects one of its positions
    # by writing them all to one slot and reading back what stayed, which needs no sort.
    positions = jnp.arange(len(ids), dtype=jnp.int32)
    slots = state["slots"].at[ids].set(positions, mode="drop")
    elected = slots.at[ids].get(mode="fill", fill_value=len(ids))
    summed = jnp.zeros_like(gradients).at[elected].add(gradients, mode="drop")
    targets = jnp.where(elected == positions, ids, len(table))

    def read(array: Array) -> Array:
        return array.at[targets].get(mode="clip") if array.ndim else array  # a scalar holds for all rows

    def write(array: Array, rows: Array) -> Array:
        return array.at[targets].set(rows, mode="drop") if array.ndim else rows

    rows = read(table)
    summed += read(l2["rows"])[..., None] * l2["columns"] * rows
    updates, moments = optimizer.update(summed, jax.tree.map(read, state["moments"]), rows)
    rows = rows + factor * updates
    return write(table, rows), {"moments": jax.tree.map(write, state["moments"], moments), "slots": slots}
