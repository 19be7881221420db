"""The whole `semeval` command on warm caches, and how much of its time its steps take."""

from pathlib import Path
from statistics import median

from experiments.common import print_table, run_command


def run(_: Path, rounds: int) -> None:
    run_command("--config=semeval", "--config.train.max_epochs=1")  # fills the caches
    runs = [run_command("--config=semeval") for _ in range(rounds)]
    shares = [100 * (results["seconds"]["train"] + results["seconds"]["evaluate"]) / whole for results, whole in runs]
    print_table(["", "seconds", "% in steps"], [["`semeval`", median(whole for _, whole in runs), median(shares)]])
