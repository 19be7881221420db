"""lingCNN's scores on SemEval over several seeds, and how much of the command's time its steps take.

    python -m experiments.semeval_scores [--config=semeval] [--seeds=3]

Each seed is the whole `lingtext` command in a process of its own, on warm caches.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from absl import app, flags

CONFIG = flags.DEFINE_string("config", "semeval", "The config to run.")
SEEDS = flags.DEFINE_integer("seeds", 3, "How many seeds, from 0.")


def run(*arguments: str) -> tuple[dict[str, Any], float]:
    """A fresh run's results, and its seconds from start to exit."""
    with tempfile.TemporaryDirectory() as workdir:
        command = [sys.executable, "-m", "lingtext.main", f"--config={CONFIG.value}", f"--workdir={workdir}"]
        start = time.perf_counter()
        subprocess.run([*command, *arguments], check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - start
        return json.loads(Path(workdir, "results.json").read_text("utf-8")), seconds


def main(_: list[str]) -> None:
    run("--config.train.max_epochs=1")  # fills the caches
    runs = [run(f"--config.seed={seed}") for seed in range(SEEDS.value)]
    splits = list(runs[0][0]["splits"])
    scores = [[100 * results["splits"][split]["f1_pos_neg"] for split in splits] for results, _ in runs]

    print(f"| seed | {' | '.join(splits)} | epochs | seconds | in steps |\n{'|---' * (len(splits) + 4)}|")
    for seed, (results, seconds) in enumerate(runs):
        in_steps = (results["seconds"]["train"] + results["seconds"]["evaluate"]) / seconds
        cells = " | ".join(f"{value:.2f}" for value in scores[seed])
        print(f"| {seed} | {cells} | {len(results['history'])} | {seconds:.1f} | {in_steps:.0%} |")
    print(f"| mean | {' | '.join(f'{statistics.mean(column):.2f}' for column in zip(*scores, strict=True))} | | | |")


if __name__ == "__main__":
    app.run(main)
