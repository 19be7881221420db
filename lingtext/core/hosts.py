"""Coordinates the processes of a job that spans hosts. With a single process, nothing here imports JAX."""

import contextlib
import json
from collections.abc import Iterator
from typing import TypeVar

import numpy as np

from lingtext.core.errors import UserError
from lingtext.core.settings import HostsSettings

index, count = 0, 1

_LONGEST_MESSAGE = 4096
_Json = TypeVar("_Json")


def join(settings: HostsSettings) -> None:
    """Connects this process to the other hosts for the rest of its life. Call it before JAX looks for devices."""
    global index, count
    if settings.count == 1 or count > 1:
        return
    import jax

    is_local = settings.coordinator.startswith(("127.", "localhost:"))
    preemption = jax.config.values["jax_enable_preemption_service"]
    jax.config.update("jax_enable_preemption_service", False)  # it would replace the SIGTERM handler of `stopping`
    try:
        jax.distributed.initialize(
            settings.coordinator,
            settings.count,
            settings.index,
            cluster_detection_method="deactivate",
            coordinator_bind_address=settings.coordinator if is_local else None,
            shutdown_timeout_seconds=60,
        )
    finally:
        jax.config.update("jax_enable_preemption_service", preemption)
    index, count = settings.index, settings.count


def from_each(value: _Json) -> list[_Json]:
    """Gathers a JSON value from every host. All the hosts must call this at the same point."""
    if count == 1:
        return [value]
    from jax.experimental.multihost_utils import process_allgather

    message = np.frombuffer(json.dumps(value).encode().ljust(_LONGEST_MESSAGE), np.uint8)
    return [json.loads(row.tobytes()) for row in process_allgather(message)]


def agree_on(what: str, value: str | int) -> None:
    """Raises a UserError on every host unless they all have the same value."""
    values = from_each(value)
    for number, other in enumerate(values):
        if other != values[0]:
            raise UserError(f"The hosts differ in {what}: host 0 has {values[0]}, and host {number} has {other}.")


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Waits for all the hosts at the end of the block. If one fails inside it, all raise and none is left waiting."""
    try:
        yield
    except Exception as error:
        from_each(str(error)[:300] or type(error).__name__)
        raise
    for number, failure in enumerate(from_each("")):
        if failure:
            raise UserError(f"Host {number} failed: {failure}")
