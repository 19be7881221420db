"""The `lingtext` command. `lingtext.commands` has its verbs and their flags."""

import atexit
import contextlib
import functools
import gc
import importlib
import logging
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator

from absl import app

from lingtext.commands.parsing import parse
from lingtext.core.errors import Stopped, UserError, writing
from lingtext.core.memory import share_one_heap, without_collecting
from lingtext.core.parallel import thread_limits


def execute(argv: list[str]) -> int:
    """Runs one command line in this process. A user's mistake is printed to stderr, without a traceback.

    Args:
        argv: The words of the command line, starting with the program's name.

    Returns:
        The exit status: 0 for success, 1 for a mistake, or 128 plus the number of the signal that stopped it.
    """
    return _execute(argv, owns_process=False)


def _execute(argv: list[str], owns_process: bool) -> int:
    try:
        _dispatch(argv, owns_process)
        with writing("standard output"):
            sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UserError, OSError) as error:
        message = f"{error.filename}: {error.strerror}." if isinstance(error, OSError) and error.filename else error
        print("lingtext:", message, file=sys.stderr)
        return 1
    except MemoryError:
        print("lingtext: out of memory. --config=fast and --config=hashed_mlp need the least.", file=sys.stderr)
        return 1
    except Stopped as stop:
        print("lingtext: stopped. The same command goes on from here.", file=sys.stderr)
        return 128 + stop.args[0]
    except KeyboardInterrupt:
        print("lingtext: interrupted.", file=sys.stderr)
        return 130
    return 0


def _dispatch(argv: list[str], owns_process: bool) -> None:
    try:
        verb, flags = parse(argv)
    except SystemExit:  # help or the version has been printed
        return
    if flags.TRAINS:
        from lingtext.core.installation import require_jax

        require_jax(f"`lingtext {verb}`")
    with _starting_quickly() if owns_process else contextlib.nullcontext():
        module = importlib.import_module(f"lingtext.commands.{verb}")
    if owns_process and (compiling := sys.modules.get("lingtext.kernels.compiling")):
        compiling.watchers.append(functools.partial(_compile_ahead, verb))
    module.run(flags)


def _compile_ahead(verb: str, function: Callable[..., object], _: tuple) -> None:
    from lingtext.kernels import ahead  # only a first run needs its imports

    ahead.start(verb, function)


def main() -> None:
    """Runs the command line of this process, and exits. Unlike `execute`, it changes process-wide settings."""
    # Garbage collection over the libraries' objects would take a second at import, and another at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # a GPU build of TensorFlow must leave JAX the memory
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")  # its idle threads spin for 2^20 cycles, and not for 2^28
    with contextlib.suppress(UserError):  # a wrong LINGTEXT_THREADS is reported by the verb
        os.environ |= {name: count for name, count in thread_limits().items() if name not in os.environ}
    share_one_heap()
    logger = logging.getLogger("lingtext")
    logger.addHandler(handler := logging.StreamHandler())
    if sys.stderr.isatty():  # erases any progress bar from the line, which its next step draws again
        handler.setFormatter(logging.Formatter("\r\x1b[K%(message)s"))
    logger.setLevel(logging.INFO)
    logger.propagate = False
    # JAX compiles a step anew if it cannot use its cache, and the cause, such as a full disk, is reported elsewhere.
    warnings.filterwarnings("ignore", r"Error \w+ persistent compilation cache entry")
    # absl's --verbosity silences libraries that log the errors which they also raise. `execute` parses our flags.
    app.run(_execute_without_waiting, argv=[sys.argv[0], "--verbosity=-3"])


class _WithoutPandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


@contextlib.contextmanager
def _starting_quickly() -> Iterator[None]:
    """Spares the imports inside the block any garbage collection, and the process an import of pandas."""
    with without_collecting():
        import pyarrow as pa

        # Arrow imports pandas to see whether its first list is a series. If it finds none, it does not look again until
        # it is asked for a data frame.
        sys.meta_path.insert(0, finder := _WithoutPandas())
        pa.array([])
        sys.meta_path.remove(finder)
        yield
        gc.freeze()


def _execute_without_waiting(_: list[str]) -> int:
    status = _execute(sys.argv, owns_process=True)
    # After a failure, Python would wait for our threads at exit, and one may train word vectors for minutes more.
    if status and any(thread.name.startswith("lingtext") for thread in threading.enumerate()):
        sys.stdout.flush()
        os._exit(status)
    return status


if __name__ == "__main__":
    main()
