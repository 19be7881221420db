"""Three ways to deliver a Schedule's batches. All deliver the same ones, in the same order."""

from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp

from lingtext.core.blocks import Batch
from lingtext.core.errors import UserError
from lingtext.data.tf_import import as_numpy, import_tensorflow
from lingtext.extraction.batches import Schedule, gather

# Given an epoch and the first call to make, yields each call from there on.
Feed = Callable[[int, int], Iterator[Batch]]


def direct(schedule: Schedule) -> Feed:
    """Gathers in the training thread, while the device works on the call before."""
    return lambda epoch, first: (schedule.batches(epoch, call) for call in range(first, schedule.calls_per_epoch))


def resident(schedule: Schedule) -> Feed:
    """Keeps the whole split on the device and gathers there. Only row numbers cross over."""
    if max(map(len, jax.tree.leaves(schedule.features))) >= 2**31:
        raise UserError("The resident feed holds at most 2^31 values a block. Set train.feed to direct or tfdata.")
    features = jax.tree.map(jnp.asarray, schedule.features)
    on_device = jax.jit(gather, static_argnums=(2, 3))

    def feed(epoch: int, first: int) -> Iterator[Batch]:
        rows, shapes = schedule.plan(epoch)
        return (on_device(features, rows[call], shapes[call], jnp) for call in range(first, len(rows)))

    return feed


def tfdata(schedule: Schedule) -> Feed:
    """A tf.data pipeline that gathers in parallel and prefetches."""
    tf = import_tensorflow("The tfdata feed needs TensorFlow. Install it, or add --config.train.feed=direct.")
    arrays, structure = jax.tree.flatten(schedule.batches(0, 0))
    dtypes = [tf.as_dtype(array.dtype) for array in arrays]

    def load(epoch: int, call: int) -> list:
        return jax.tree.leaves(schedule.batches(int(epoch), int(call)))

    def feed(epoch: int, first: int) -> Iterator[Batch]:
        schedule.plan(epoch)  # once, before the parallel calls would each work it out
        dataset = tf.data.Dataset.range(first, schedule.calls_per_epoch)
        mapped = tf.autograph.experimental.do_not_convert(
            lambda call: tuple(tf.numpy_function(load, [epoch, call], dtypes, stateful=False))
        )
        dataset = dataset.map(mapped, num_parallel_calls=2, deterministic=True).prefetch(4)
        return (jax.tree.unflatten(structure, element) for element in as_numpy(dataset))

    return feed


FEEDS: dict[str, Callable[[Schedule], Feed]] = {"direct": direct, "resident": resident, "tfdata": tfdata}
