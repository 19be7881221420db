"""Writes lingtext/kernels/ahead.json, by noting the kernels that the usual commands compile on the demo's posts.

python -m experiments.kernel_lists
"""

import json
import pkgutil
import tempfile
from multiprocessing.connection import Connection
from pathlib import Path

from experiments.speed import first_run
from lingtext.core.children import Child
from lingtext.kernels import ahead, compiling
from lingtext.main import execute


def note_calls(pipe: Connection, arguments: list[str]) -> None:
    """Runs a command, and sends its kernels in the order in which a second process should compile them."""
    calls = []
    compiling.watchers.append(lambda function, types: calls.append(ahead.call_of(function, types)))
    assert execute(["lingtext", *arguments]) == 0
    # A network's training takes seconds to start, in which the kernels that it does not need can still be compiled.
    for_xla = [place for place, (name, *_) in enumerate(calls) if not hasattr(pkgutil.resolve_name(name), "py_func")]
    needed = for_xla[-1] + 1 if for_xla else len(calls)
    pipe.send(calls[:needed][::-1] + calls[needed:])


def main() -> None:
    verbs = []
    with tempfile.TemporaryDirectory() as folder:
        for verb in ("train", "predict"):
            lists = []
            for config in first_run.CONFIGS:
                flags = first_run.flags_of(verb, config, Path(folder))
                caches = dict.fromkeys(["LINGTEXT_KERNEL_CACHE_DIR", "LINGTEXT_CACHE_DIR"], f"{folder}/{verb}-{config}")
                child = Child(
                    note_calls, [verb, *flags, f"--workdir={folder}/{config}"], environment=caches, imports_main=True
                )
                lists.append(f'"{config}": [\n' + ",\n".join(map(json.dumps, child.pipe.recv())) + "\n]")
            verbs.append(f'"{verb}": {{\n' + ",\n".join(lists) + "\n}")
    ahead.LISTS.write_text("{\n" + ",\n".join(verbs) + "\n}\n", "utf-8")


if __name__ == "__main__":
    main()
