"""The processes that answer requests: starting them, replacing any that die, and stopping them.

Workers are forked once the model is warm, so they share its weights, its tables and its compiled code.
"""

import contextlib
import gc
import logging
import multiprocessing
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from multiprocessing.process import BaseProcess

import uvicorn

from lingtext.core.parallel import at_most, cores
from lingtext.serving.application import Application

log = logging.getLogger(__name__)

_SECONDS_TO_FINISH = 60  # how long the requests in progress may take once the server is told to stop


def run_workers(
    application: Application, listener: socket.socket, count: int, on_ready: Callable[[], object], stop: threading.Event
) -> None:
    """Serves until `stop` is set, which SIGTERM and SIGINT do, and then finishes the requests in progress."""
    application.warm_up()
    with _set_by_signals(stop):
        if count == 1:
            on_ready()
            _Server(application, stop.is_set).run([listener])
            return
        workers: list[BaseProcess] = []
        try:
            for index in range(count):
                workers.append(_fork(application, listener, index, count, stop))
            on_ready()
            while not stop.is_set():
                for index, worker in enumerate(workers):
                    if not (worker.is_alive() or stop.is_set()):
                        log.warning("Worker %d ended with status %d, and is replaced.", worker.pid, worker.exitcode)
                        workers[index] = _fork(application, listener, index, count, stop)
                time.sleep(0.1)
        finally:
            listener.close()
            for worker in workers:
                worker.terminate()
            for worker in workers:
                worker.join()


class _Server(uvicorn.Server):
    """uvicorn's server, which also shuts down once `should_stop` returns true."""

    def __init__(self, application: Application, should_stop: Callable[[], bool]) -> None:
        config = uvicorn.Config(
            application.asgi,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,  # longer than most load balancers keep an idle connection
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        )
        super().__init__(config)
        self._should_stop = should_stop

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or self._should_stop()


def _fork(
    application: Application, listener: socket.socket, index: int, count: int, stop: threading.Event
) -> BaseProcess:
    parent = os.getpid()

    def work() -> None:
        gc.freeze()  # a collection would write to every inherited object, and so copy its page
        application.metrics.become_worker(index)
        with at_most(max(1, cores() // count)), _set_by_signals(stop):
            # A worker whose parent was killed must not keep the port.
            _Server(application, lambda: stop.is_set() or os.getppid() != parent).run([listener])

    worker = multiprocessing.get_context("fork").Process(target=work, name=f"lingtext-worker-{index}")
    worker.start()
    return worker


@contextlib.contextmanager
def _set_by_signals(stop: threading.Event) -> Iterator[None]:
    """Makes SIGTERM and SIGINT set `stop` inside the block. Only the main thread can receive signals."""
    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, lambda *_: stop.set()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
