"""Speed and memory beside the peers. Needs the `bench` extra, the data, and a quiet machine.

    python -m experiments.benchmark [--parts=fast,lingcnn] [--rounds=3]

Rivals take turns on the same files and cores. A ratio is taken within each round, and its median is printed. Where a
peer uses one core, lingtext is timed on one as well as on all. Each part's module describes its method.
"""

import importlib
import tempfile
from pathlib import Path

from absl import app, flags

# Each is a module of experiments.speed.
_ALL = ["fast", "default", "labels", "encoder", "static_vectors", "lingcnn", "vectors", "semeval", "feeds", "mlp"]
_ALL += ["sweep", "arithmetic", "first_run", "out_of_core", "lengths", "serving", "bulk", "fasttext_files"]
_ALL += ["javascript"]
PARTS = flags.DEFINE_list("parts", _ALL, "What to time.")
ROUNDS = flags.DEFINE_integer("rounds", 3, "How often.", lower_bound=1)
flags.register_validator("parts", lambda parts: set(parts) <= set(_ALL), f"The parts are {', '.join(_ALL)}.")


def main(_: list[str]) -> None:
    for part in PARTS.value:
        with tempfile.TemporaryDirectory() as folder:
            importlib.import_module(f"experiments.speed.{part}").run(Path(folder), ROUNDS.value)


if __name__ == "__main__":
    app.run(main)
