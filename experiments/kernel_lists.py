"""Writes lingtext/kernels/ahead.json, by noting the kernels that the usual commands compile on the demo's posts.

python -m experiments.kernel_lists
"""

import json
import tempfile
from multiprocessing.connection import Connection
from pathlib import Path

from lingtext.core.children import Child
from lingtext.kernels import ahead, compiling
from lingtext.main import execute


def note_calls(pipe: Connection, arguments: list[str]) -> None:
    calls = []
    compiling.watchers.append(lambda function, types: calls.append(ahead.call_of(function, types)))
    assert execute(["lingtext", *arguments]) == 0
    pipe.send(calls)


def main() -> None:
    verbs = []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "texts.txt").write_text("What a lovely morning!\n", "utf-8")
        for verb in ("train", "predict"):
            lists = []
            for config in ("default", "fast", "demo"):
                flags = (
                    [f"--config={config}", "--train=demo:train"] if verb == "train" else [f"--input={folder}/texts.txt"]
                )
                caches = dict.fromkeys(["LINGTEXT_KERNEL_CACHE_DIR", "LINGTEXT_CACHE_DIR"], f"{folder}/{verb}-{config}")
                child = Child(
                    note_calls, [verb, *flags, f"--workdir={folder}/{config}"], environment=caches, imports_main=True
                )
                lists.append(f'"{config}": [\n' + ",\n".join(map(json.dumps, child.pipe.recv())) + "\n]")
            verbs.append(f'"{verb}": {{\n' + ",\n".join(lists) + "\n}")
    ahead.LISTS.write_text("{\n" + ",\n".join(verbs) + "\n}\n", "utf-8")


if __name__ == "__main__":
    main()
