"""Optax optimizers, and their row-sparse form for tables."""

from typing import NamedTuple, TypedDict

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike
from optax import OptState

from lingtext.core.blocks import Bag
from lingtext.core.parallel import cores
from lingtext.kernels.table_update import ADAM_DECAYS, update_table
from lingtext.models import forms
from lingtext.models.foreign import call_kernel

# A table's update uses one more thread for every this many values in its gradients.
_VALUES_WORTH_A_THREAD = 100_000


class Rule(NamedTuple):
    """An optimizer's name and its numbers, which are the arguments of `make_optimizer`."""

    name: str
    rate: ArrayLike
    adagrad_epsilon: ArrayLike


class TableL2(TypedDict):
    """A table's L2 penalty, as the product of two factors. Either may be a scalar."""

    rows: ArrayLike  # [ids]
    columns: ArrayLike  # [size]


def make_optimizer(name: str, rate: ArrayLike, adagrad_epsilon: ArrayLike) -> optax.GradientTransformation:
    return {
        # Optax starts the sums at 0.1, which would swamp the gradients of a mean loss.
        "adagrad": lambda: optax.adagrad(rate, initial_accumulator_value=0.0, eps=adagrad_epsilon),
        "adam": lambda: optax.adam(rate),
        "sgd": lambda: optax.sgd(rate),
    }[name]()


def update_rows(
    rule: Rule, table: Array, state: OptState, reads: Bag, gradients: Array, l2: TableL2, factor: ArrayLike = 1.0
) -> tuple[Array, OptState]:
    """Applies the optimizer to the rows of a table that a batch has read, and returns the new table and state.

    Args:
        rule: The same optimizer that updates dense weights.
        table: [ids, size]
        state: The optimizer's state for the whole table, from its `init` or the previous update.
        reads: The rows that were read, with repeats. Each was multiplied by its value and added to its owner's sum.
            Ids past the table's end are padding.
        gradients: The gradient of each owner's sum, [owners, size].
        l2: The penalty, which also applies only to these rows.
        factor: Multiplies the learning rate.
    """
    form = _update_with_kernel if forms.uses_kernels() else _update_with_optax
    return form(rule, table, state, reads, gradients, l2, factor)


def _update_with_kernel(
    rule: Rule, table: Array, state: OptState, reads: Bag, gradients: Array, l2: TableL2, factor: ArrayLike
) -> tuple[Array, OptState]:
    moments, structure = jax.tree.flatten(state)
    steps = [moments.pop(0) + 1] if rule.name == "adam" else []  # Adam counts steps, to correct its moments' bias
    corrections = [1 / (1 - decay ** steps[0]) if steps else 1 for decay in ADAM_DECAYS]
    numbers = jnp.array([jnp.multiply(rule.rate, factor), rule.adagrad_epsilon, *corrections], jnp.float32)
    penalties = jnp.float32(l2["rows"]), jnp.broadcast_to(jnp.float32(l2["columns"]), table.shape[1:])
    given = [reads.ids, reads.owners, reads.values, gradients, *penalties, numbers, jnp.int32(len(moments))]
    table, *moments = call_kernel(
        update_table,
        [*given, table, *moments],
        [table, *moments],
        tasks=min(cores(), 1 + reads.ids.size * table.shape[1] // _VALUES_WORTH_A_THREAD),
        in_place={len(given) + i: i for i in range(1 + len(moments))},
    )
    return table, jax.tree.unflatten(structure, [*steps, *moments])


def _update_with_optax(
    rule: Rule, table: Array, state: OptState, reads: Bag, gradients: Array, l2: TableL2, factor: ArrayLike
) -> tuple[Array, OptState]:
    ids, gradients = reads.ids, gradients[reads.owners] * reads.values[:, None]
    # The gradients of a repeated id must be summed before a non-linear optimizer sees them. All its positions are
    # written to one slot, and the position that is left there collects the sum. That needs no sort.
    positions = jnp.arange(len(ids), dtype=jnp.int32)
    slots = jnp.empty(len(table), jnp.int32).at[ids].set(positions, mode="drop")
    elected = slots.at[ids].get(mode="fill", fill_value=len(ids))
    summed = jnp.zeros_like(gradients).at[elected].add(gradients, mode="drop")
    targets = jnp.where(elected == positions, ids, len(table))

    def read(array: Array) -> Array:
        return array.at[targets].get(mode="clip") if array.ndim else array  # a scalar holds for all rows

    def write(array: Array, rows: Array) -> Array:
        return array.at[targets].set(rows, mode="drop") if array.ndim else rows

    rows = read(table)
    summed += read(jnp.asarray(l2["rows"]))[..., None] * l2["columns"] * rows
    updates, moments = make_optimizer(*rule).update(summed, jax.tree.map(read, state), rows)
    rows = rows + factor * updates
    return write(table, rows), jax.tree.map(write, state, moments)
