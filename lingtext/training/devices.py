"""All that knows about devices: how many, how a batch is shared out, and how steps are compiled."""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from lingtext.blocks import Batch
from lingtext.data.cache import cache_dir
from lingtext.errors import UserError
from lingtext.training.clock import Clock

_AXIS = "devices"


def cache_compilations() -> None:
    """Keeps compiled steps between runs, unless the user has set JAX's cache up otherwise."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_dir() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


class Devices:
    """The first `count` local devices, or all of them for 0. Each holds all the weights and a share of a batch."""

    def __init__(self, count: int = 0, clock: Clock | None = None) -> None:
        available = jax.local_devices()
        if count > len(available):
            raise UserError(f"train.devices is {count}, but this machine has {len(available)}.")
        self.devices = available[: count or None]
        self.count = len(self.devices)
        self.clock = clock or Clock()

    def describe(self) -> str:
        return f"{self.count} x {self.devices[0].device_kind}"

    def put(self, tree: Any) -> Any:
        """A copy on every device, so that steps do not transfer it anew."""
        if self.count == 1:
            return jax.device_put(tree)
        return jax.device_put(tree, NamedSharding(Mesh(self.devices, _AXIS), PartitionSpec()))

    def sum(self, tree: Any) -> Any:
        """Inside a step: the sum over devices."""
        return tree if self.count == 1 else lax.psum(tree, _AXIS)

    def concatenate(self, tree: Any) -> Any:
        """Inside a step: every device's rows, in order."""
        return tree if self.count == 1 else lax.all_gather(tree, _AXIS, tiled=True)

    def compile(self, step: Callable[[Any, Batch], Any], rows_axis: int, donate: bool = False) -> "Compiled":
        """`step(state, batch)` gets its device's rows, and must return the same on every device."""
        donated = (0,) if donate else ()
        if self.count == 1:
            return Compiled(jax.jit(step, donate_argnums=donated), lambda batch: batch, self.clock)

        def share(array: Any) -> Any:
            return array.reshape(*array.shape[:rows_axis], self.count, -1, *array.shape[rows_axis + 1 :])

        # With None for its axes the state has no device axis, so it is saved as it is.
        mapped = jax.pmap(
            step, _AXIS, in_axes=(None, rows_axis), out_axes=None, devices=self.devices, donate_argnums=donated
        )
        return Compiled(mapped, lambda batch: jax.tree.map(share, batch), self.clock)


class Compiled:
    """A step that books the compilation of each new shape apart from the time that it runs."""

    def __init__(self, function: Any, prepare: Callable[[Batch], Batch], clock: Clock) -> None:
        self.function, self._prepare, self._clock = function, prepare, clock
        self._seen: set[tuple] = set()

    def __call__(self, state: Any, batch: Batch) -> Any:
        batch = self._prepare(batch)
        shapes = tuple(array.shape for array in jax.tree.leaves(batch))
        if shapes in self._seen:
            return self.function(state, batch)
        self._seen.add(shapes)
        jax.block_until_ready(state)  # earlier steps must not run on the compiler's time
        with self._clock("compile"):
            self.function.lower(state, batch).compile()
        return self.function(state, batch)
