"""Feeds: three ways to deliver a Schedule's batches to the training step. All give the same batches in order."""

from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp

from lingtext.core.blocks import Batch
from lingtext.core.errors import UserError
from lingtext.data.tf_import import as_numpy, import_tensorflow
from lingtext.extraction.batches import Schedule, gather

# Given an epoch and the index of a call in it, yields the batches of that call and of each later one. See Schedule.
Feed = Callable[[int, int], Iterator[Batch]]


def direct(schedule: Schedule) -> Feed:
    """Returns a feed that gathers batches in the training thread, while the device runs the previous call."""
    return lambda epoch, first: (schedule.batches(epoch, call) for call in range(first, schedule.calls_per_epoch))


def resident(schedule: Schedule) -> Feed:
    """Returns a feed that keeps the whole split on the device and gathers there, so only row numbers are sent."""
    if max(map(len, jax.tree.leaves(schedule.features))) >= 2**31:
        raise UserError("The resident feed holds at most 2^31 values a block. Set train.feed to direct or tfdata.")
    features = jax.tree.map(jnp.asarray, schedule.features)
    on_device = jax.jit(gather, static_argnums=(2, 3))

    def feed(epoch: int, first: int) -> Iterator[Batch]:
        rows, shapes = schedule.plan(epoch)
        return (on_device(features, rows[call], shapes[call], jnp) for call in range(first, len(rows)))

    return feed


def tfdata(schedule: Schedule) -> Feed:
    """Returns a feed that gathers batches in parallel in a tf.data pipeline, and prefetches them."""
    tf = import_tensorflow("The tfdata feed needs TensorFlow. Install it, or add --config.train.feed=direct.")
    arrays, structure = jax.tree.flatten(schedule.batches(0, 0))
    dtypes = [tf.as_dtype(array.dtype) for array in arrays]

    def load(epoch: int, call: int) -> list:
        return jax.tree.leaves(schedule.batches(int(epoch), int(call)))

    def feed(epoch: int, first: int) -> Iterator[Batch]:
        schedule.plan(epoch)  # caches the plan, which each parallel call would otherwise compute
        mapped = tf.autograph.experimental.do_not_convert(
            lambda call: tuple(tf.numpy_function(load, [epoch, call], dtypes, stateful=False))
        )
        with tf.device("CPU"):
            calls = tf.data.Dataset.range(first, schedule.calls_per_epoch)
            elements = as_numpy(calls.map(mapped, num_parallel_calls=2, deterministic=True).prefetch(4))
        return (jax.tree.unflatten(structure, element) for element in elements)

    return feed


FEEDS: dict[str, Callable[[Schedule], Feed]] = {"direct": direct, "resident": resident, "tfdata": tfdata}
