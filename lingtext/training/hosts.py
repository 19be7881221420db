"""The processes of a job that spans hosts. For one that works alone, nothing here needs JAX."""

import contextlib
import functools
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from lingtext.core.errors import UserError
from lingtext.core.settings import HostsSettings

index, count = 0, 1

_LONGEST_MESSAGE = 4096


def join(settings: HostsSettings) -> None:
    """From a config's `hosts` group. It must come before JAX has looked for devices."""
    global index, count
    if settings.count == 1 or count > 1:
        return
    import jax

    jax.config.update("jax_enable_preemption_service", False)  # it would take SIGTERM from `stopping`
    is_local = settings.coordinator.startswith(("127.", "localhost:"))
    jax.distributed.initialize(
        settings.coordinator,
        settings.count,
        settings.index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=settings.coordinator if is_local else None,
        shutdown_timeout_seconds=60,
    )
    if is_local:
        _keep_collectives_on_loopback()
    index, count = settings.index, settings.count


def _keep_collectives_on_loopback() -> None:
    """JAX has no public setting for this, and would listen on the host's outward address."""
    from jax._src import distributed, xla_bridge
    from jax._src.lib import _jax

    collectives = _jax.make_gloo_tcp_collectives(distributed.global_state.client, hostname="127.0.0.1")
    xla_bridge.register_backend_factory("cpu", functools.partial(xla_bridge.make_cpu_client, collectives), priority=0)


def from_each(value: Any) -> list[Any]:
    """Every host's JSON value. All of them must ask at the same point."""
    if count == 1:
        return [value]
    from jax.experimental.multihost_utils import process_allgather

    own = np.frombuffer(json.dumps(value).encode().ljust(_LONGEST_MESSAGE), np.uint8)
    return [json.loads(each.tobytes()) for each in process_allgather(own)]


def agree_on(what: str, value: Any) -> None:
    values = from_each(value)
    for number, other in enumerate(values):
        if other != values[0]:
            raise UserError(f"The hosts differ in {what}: host 0 has {values[0]}, and host {number} has {other}.")


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Waits for the other hosts at its end. A failure on one ends them all, where they would otherwise wait for it."""
    try:
        yield
    except Exception as error:
        from_each(str(error)[:300] or type(error).__name__)
        raise
    for number, failure in enumerate(from_each("")):
        if failure:
            raise UserError(f"Host {number} failed: {failure}")
