"""The only module that deals with devices: how many there are, how they share a batch, and how steps are compiled."""

import collections
import contextlib
import functools
import logging
from collections.abc import Callable, Hashable, Iterator
from typing import Generic, TypeVar

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.stages import Wrapped

from lingtext.core import hardware, hosts
from lingtext.core.clock import Clock
from lingtext.core.errors import UserError, notice
from lingtext.models import forms
from lingtext.models.foreign import start_xla

log = logging.getLogger(__name__)

# Arrays, nested in dicts and tuples.
_Tree = TypeVar("_Tree")
_Result = TypeVar("_Result")

_AXIS = "devices"
_STEPS_KEPT = 16
# With fewer rows than this, an accelerator spends longer exchanging a small network's gradients than computing them.
_ROWS_WORTH_A_DEVICE = 256

# The steps that this process has compiled, with the input shapes of each. A sweep's next trial reuses them.
_steps: collections.OrderedDict[Hashable, tuple[Wrapped, set[tuple]]] = collections.OrderedDict()


class Devices:
    """The first `count` devices of this host or of every host. A count of 0 means all of them.

    Each device holds all the weights and a share of each batch.
    """

    def __init__(self, count: int = 0, clock: Clock | None = None, across_hosts: bool = False) -> None:
        start_xla()
        available = jax.local_devices()
        _warn_of_unused_cards()
        if count > len(available):
            raise UserError(f"train.devices is {count}, but this machine has {len(available)}.")
        self.devices = available[: count or None]
        self.host = (hosts.index, hosts.count) if across_hosts else (0, 1)
        if self.host[1] > 1:
            hosts.agree_on("their number of devices", per_host := len(self.devices))
            self.devices = [device for host in range(hosts.count) for device in jax.local_devices(host)[:per_host]]
        self.count = len(self.devices)
        self.skip_padding = forms.uses_kernels()  # the CPU's kernels take each text's length at run time
        self.clock = clock or Clock()
        self._mesh = Mesh(self.devices, _AXIS)

    def describe(self) -> str:
        description = f"{self.count} x {self.devices[0].device_kind}"
        return f"{description} in {self.host[1]} hosts" if self.host[1] > 1 else description

    def announce(self, batch_size: int, has_encoder: bool) -> None:
        """Logs the devices that are about to train, and warns if the batch is too small to gain from so many."""
        log.info("Training on %s.", self.describe())
        is_thin = self.count > 1 and batch_size < _ROWS_WORTH_A_DEVICE * self.count and not has_encoder
        if is_thin and jax.default_backend() != "cpu":
            notice(
                f"A batch of {batch_size} rows is too small to gain from {self.count} devices. Set train.devices to "
                "1, or use `lingtext sweep`, which gives each device trials of its own."
            )

    def put(self, tree: _Tree) -> _Tree:
        """Copies arrays to every device, so that steps do not transfer them on each call."""
        if self.count == 1:
            return jax.device_put(tree)
        return self._spread(tree, PartitionSpec())

    def sum(self, tree: _Tree) -> _Tree:
        """Sums arrays over the devices. Call it inside a step."""
        return tree if self.count == 1 else lax.psum(tree, _AXIS)

    def concatenate(self, tree: _Tree) -> _Tree:
        """Concatenates the rows of all the devices, in order. Call it inside a step."""
        return tree if self.count == 1 else lax.all_gather(tree, _AXIS, tiled=True)

    def compile(
        self, step: Callable[..., _Result], identity: Hashable, rows_axis: int, donate: bool = False
    ) -> "Compiled[_Result]":
        """Compiles a step for these devices.

        Args:
            step: Takes a state, one device's rows of a batch, and perhaps a split that every device holds. It must
                return the same on every device.
            identity: A key under which the compiled step is reused. Steps with equal keys must compute the same.
            rows_axis: The axis of the batch's arrays that is split among the devices.
            donate: Whether the step may reuse the memory of the state.

        Returns:
            A function of the same arguments, but with this host's rows.
        """
        donated, by_rows = (0,) if donate else (), PartitionSpec(*[None] * rows_axis, _AXIS)

        def share(batch: _Tree) -> _Tree:
            if self.host[1] > 1:
                return self._spread(batch, by_rows)
            if self.count == 1:
                return batch
            return jax.tree.map(
                lambda a: a.reshape(*a.shape[:rows_axis], self.count, -1, *a.shape[rows_axis + 1 :]), batch
            )

        def in_float32(state: object, batch: object, resident: tuple[object, ...]) -> _Result:
            # Accelerators would otherwise round the factors of float32 products to TF32 or bfloat16.
            with jax.default_matmul_precision("highest"):
                return step(state, batch, *resident)

        function: Wrapped
        if self.host[1] > 1:  # across hosts, pmap loses donated state
            specs = PartitionSpec(), by_rows, PartitionSpec()
            sharded = jax.shard_map(in_float32, mesh=self._mesh, in_specs=specs, out_specs=specs[0], check_vma=False)
            function = jax.jit(sharded, donate_argnums=donated)
        elif self.count > 1:  # the state gets no axis for the devices, so its checkpoints suit any number of them
            axes = None, rows_axis, None
            function = jax.pmap(
                in_float32, _AXIS, devices=self.devices, donate_argnums=donated, in_axes=axes, out_axes=None
            )
        else:
            function = jax.jit(in_float32, donate_argnums=donated)
        key = identity, tuple(self.devices), forms.uses_kernels()
        _steps[key] = function, shapes = _steps.pop(key, (function, set()))
        if len(_steps) > _STEPS_KEPT:
            _steps.popitem(last=False)
        return Compiled(function, shapes, share, self.clock)

    def _spread(self, tree: _Tree, spec: PartitionSpec) -> _Tree:
        sharding = NamedSharding(self._mesh, spec)
        return jax.tree.map(lambda local: jax.make_array_from_process_local_data(sharding, np.asarray(local)), tree)


class Compiled(Generic[_Result]):
    """A compiled step. The time that it takes to compile each new shape goes on the clock as "compile"."""

    def __init__(self, function: Wrapped, seen: set[tuple], share: Callable, clock: Clock) -> None:
        self.function, self._seen, self.share, self._clock = function, seen, share, clock

    def __call__(self, state: object, batch: object, *resident: object) -> _Result:
        arguments = state, self.share(batch), resident
        shapes = jax.tree.structure(batch), *(array.shape for array in jax.tree.leaves(arguments))
        if shapes not in self._seen:
            self._seen.add(shapes)
            jax.block_until_ready(state)  # so that earlier steps are not timed as compilation
            with self._clock("compile"):
                self.function.lower(*arguments).compile()
        return self.function(*arguments)


@contextlib.contextmanager
def explaining_exhaustion(advice: str) -> Iterator[None]:
    """Turns JAX's error for a device that has run out of memory into a UserError that ends with `advice`."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:  # a compiled function raises the latter
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise UserError(f"The {jax.default_backend().upper()} ran out of memory. {advice}") from error


@functools.cache
def _warn_of_unused_cards() -> None:
    """Warns if JAX has fallen back to the CPU. Its own warning goes to a log that the command line silences."""
    for kind, extra, found in (("GPU", "cuda", hardware.visible_gpus), ("TPU", "tpu", hardware.visible_tpus)):
        if jax.default_backend() == "cpu" and found():
            notice(
                f"This machine has a {kind} that JAX cannot use, so lingtext runs on the CPU. Check its driver, and "
                f"install the {extra} extra: pip install '.[{extra}]'. Set JAX_PLATFORMS=cpu to mean the CPU."
            )
