"""Runs work in a forked child process, which unlike a thread does not compete with its parent for the GIL."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable
from multiprocessing.connection import Connection

from lingtext.core.errors import Killed, UserError, given_notices

_SECONDS_TO_END = 1.0
_is_allowed = False


def allow_forking() -> None:
    """Lets `can_fork` be true. Only the command line calls it, since a program's own state may not survive a fork."""
    global _is_allowed
    _is_allowed = True


def can_fork() -> bool:
    """Returns whether a fork is allowed and safe. It would copy the locks of other threads and of JAX, held or not."""
    return _is_allowed and sys.platform == "linux" and threading.active_count() == 1 and "jax" not in sys.modules


def run_in_child(work: Callable[[], None], meanwhile: Iterable[Callable[[], object]]) -> None:
    """Calls `work` in a child, and returns when it has ended. Only its effects on files reach this process.

    Args:
        work: What the child does. If it raises a UserError, an OSError or a MemoryError, that is raised here.
        meanwhile: Steps for this process to take while it waits. Those not begun when the child ends are skipped.

    Raises:
        Killed: A signal ended the child.
    """
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_work_and_report, args=(work, sender))
    child.start()
    try:
        sender.close()
        for step in meanwhile:
            if receiver.poll():
                break
            step()
        failure, notices = receiver.recv()
        given_notices.update(notices)  # so that they are not given again here
    except EOFError:
        child.join()
        assert child.exitcode is not None
        failure = _failure_of(child.exitcode)
    finally:
        child.join(_SECONDS_TO_END)  # after Ctrl-C, it erases its progress bar
        child.kill()
        child.join()
        receiver.close()
    if failure:
        raise failure


def _failure_of(exit_code: int) -> UserError:
    """Returns the error for a child that ended without a report. A negative code is the number of a signal."""
    if exit_code >= 0:
        return UserError("A helper process failed with the error above. Set LINGTEXT_THREADS=1 to work without one.")
    cause = "perhaps for lack of memory" if -exit_code == signal.SIGKILL else f"by signal {-exit_code}"
    return Killed(f"A helper process was killed, {cause}. The same command goes on from here.")


def _work_and_report(work: Callable[[], None], sender: Connection) -> None:
    die_with_parent()
    failure: BaseException | None = None
    try:
        work()
    except UserError as error:
        failure = UserError(str(error))  # a subclass may not survive pickling
    except MemoryError:
        failure = MemoryError()
    except (OSError, KeyboardInterrupt) as error:
        failure = error
    sender.send((failure, given_notices.copy()))
    os._exit(0)  # without waiting for threads, which may still be at work after a failure


def die_with_parent() -> None:
    """Ends this child as soon as its parent dies. An orphan would keep its folder locked against the next command."""

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
