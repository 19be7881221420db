"""lingCNN's scores on SemEval over several seeds, and how much of the command's time its steps take.

    python -m experiments.semeval_scores [--config=semeval] [--seeds=3]

Each seed is the whole `lingtext` command in a process of its own, on warm caches.
"""

import numpy as np
from absl import app, flags

from experiments.common import print_table, run_command

CONFIG = flags.DEFINE_string("config", "semeval", "The config to run.")
SEEDS = flags.DEFINE_integer("seeds", 3, "How many seeds, from 0.")


def main(_: list[str]) -> None:
    config = f"--config={CONFIG.value}"
    run_command(config, "--config.train.max_epochs=1")  # fills the caches
    rows = []
    for seed in range(SEEDS.value):
        results, seconds = run_command(config, f"--config.seed={seed}")
        scores = [100 * split["f1_pos_neg"] for split in results["splits"].values()]
        in_steps = (results["seconds"]["train"] + results["seconds"]["evaluate"]) / seconds
        rows.append([seed, *scores, len(results["history"]), seconds, 100 * in_steps])
    header = ["seed", *results["splits"], "epochs", "seconds", "% in steps"]
    print_table(header, [*rows, ["mean", *np.mean(rows, axis=0)[1:].tolist()]])


if __name__ == "__main__":
    app.run(main)
