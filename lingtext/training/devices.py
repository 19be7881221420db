"""All that knows about devices: how many, how a batch is shared out, and how steps are compiled."""

import collections
import functools
import re
import warnings
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from lingtext.core.blocks import Batch
from lingtext.core.cache import cache_dir
from lingtext.core.errors import UserError
from lingtext.models import forms
from lingtext.training import hosts
from lingtext.training.clock import Clock

_AXIS = "devices"
_STEPS_KEPT = 16

# Steps that this process has compiled, with the shapes that each has met. A sweep's next trial finds them here.
_steps: collections.OrderedDict[Hashable, tuple[Any, set]] = collections.OrderedDict()


def cache_compilations() -> None:
    """Keeps compiled steps between runs, unless the user has set JAX's cache up otherwise."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_dir() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        warnings.showwarning = functools.partial(_mend_cache, warnings.showwarning)


def _mend_cache(show: Callable[..., None], message: object, *rest: Any, **named: Any) -> None:
    """JAX writes entries in place. Of one that was cut short it only warns, in every run, and never writes it anew."""
    if found := re.match(r"Error \w+ persistent compilation cache entry for '(\w+)'", str(message)):
        for path in Path(jax.config.values["jax_compilation_cache_dir"]).glob(f"{found[1]}-*"):
            path.unlink(missing_ok=True)
    else:
        show(message, *rest, **named)


class Devices:
    """The first `count` devices of this host or of every host, or all for 0.

    Each holds all the weights and a share of a batch.
    """

    def __init__(self, count: int = 0, clock: Clock | None = None, across_hosts: bool = False) -> None:
        available = jax.local_devices()
        if count > len(available):
            raise UserError(f"train.devices is {count}, but this machine has {len(available)}.")
        self.devices = available[: count or None]
        self.host = (hosts.index, hosts.count) if across_hosts else (0, 1)
        if self.host[1] > 1:
            hosts.agree_on("their number of devices", each := len(self.devices))
            self.devices = [device for host in range(hosts.count) for device in jax.local_devices(host)[:each]]
        self.count = len(self.devices)
        self.clock = clock or Clock()
        self._mesh = Mesh(self.devices, _AXIS)

    def describe(self) -> str:
        return f"{self.count} x {self.devices[0].device_kind}" + f" in {self.host[1]} hosts" * (self.host[1] > 1)

    def put(self, tree: Any) -> Any:
        """A copy on every device, so that steps do not transfer it anew."""
        if self.count == 1:
            return jax.device_put(tree)
        return self._spread(tree, PartitionSpec())

    def sum(self, tree: Any) -> Any:
        """Inside a step: the sum over devices."""
        return tree if self.count == 1 else lax.psum(tree, _AXIS)

    def concatenate(self, tree: Any) -> Any:
        """Inside a step: every device's rows, in order."""
        return tree if self.count == 1 else lax.all_gather(tree, _AXIS, tiled=True)

    def compile(
        self, step: Callable[[Any, Batch], Any], identity: Hashable, rows_axis: int, donate: bool = False
    ) -> "Compiled":
        """`step(state, batch)` gets its device's rows, and must return the same on every device.

        Steps with one `identity` must do the same. The result takes this host's rows.
        """
        donated, by_rows = (0,) if donate else (), PartitionSpec(*[None] * rows_axis, _AXIS)

        def share(batch: Batch) -> Batch:
            if self.host[1] > 1:
                return self._spread(batch, by_rows)
            if self.count == 1:
                return batch
            return jax.tree.map(
                lambda a: a.reshape(*a.shape[:rows_axis], self.count, -1, *a.shape[rows_axis + 1 :]), batch
            )

        function: Any
        if self.host[1] > 1:  # across hosts, pmap loses donated state
            specs: dict[str, Any] = {"in_specs": (PartitionSpec(), by_rows), "out_specs": PartitionSpec()}
            function = jax.jit(jax.shard_map(step, mesh=self._mesh, check_vma=False, **specs), donate_argnums=donated)
        elif self.count > 1:  # with None for its axes the state has no device axis, so it is saved as it is
            axes: dict[str, Any] = {"in_axes": (None, rows_axis), "out_axes": None}
            function = jax.pmap(step, _AXIS, devices=self.devices, donate_argnums=donated, **axes)
        else:
            function = jax.jit(step, donate_argnums=donated)
        key = identity, tuple(self.devices), forms.platform()
        _steps[key] = known = _steps.pop(key, (function, set()))
        if len(_steps) > _STEPS_KEPT:
            _steps.popitem(last=False)
        return Compiled(*known, share, self.clock)

    def _spread(self, tree: Any, spec: PartitionSpec) -> Any:
        sharding = NamedSharding(self._mesh, spec)
        return jax.tree.map(lambda own: jax.make_array_from_process_local_data(sharding, np.asarray(own)), tree)


class Compiled:
    """A step that books the compilation of each new shape apart from the time that it runs."""

    def __init__(self, function: Any, seen: set[tuple], share: Callable[[Batch], Batch], clock: Clock) -> None:
        self.function, self._seen, self.share, self._clock = function, seen, share, clock

    def __call__(self, state: Any, batch: Batch) -> Any:
        batch = self.share(batch)
        shapes = tuple(array.shape for array in jax.tree.leaves((state, batch)))
        if shapes not in self._seen:
            self._seen.add(shapes)
            jax.block_until_ready(state)  # earlier steps must not run on the compiler's time
            with self._clock("compile"):
                self.function.lower(state, batch).compile()
        return self.function(state, batch)
