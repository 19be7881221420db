"""Eight lingCNN trials as a sweep, beside eight commands one after another. All caches are warm."""

from pathlib import Path
from statistics import median

from experiments.common import print_table
from experiments.speed.timing import in_turn, python, ratio

_RATES, _SEEDS = ("0.005", "0.01", "0.02", "0.04"), 2
# The report is left out of both, or the separate runs would pay for eight and the sweep for one.
_COMMAND = ("-m", "lingtext.main", "--config=semeval_paper", "--config.train.max_epochs=4", "--config.log.report=false")


def run(folder: Path, rounds: int) -> None:
    def together(number: int) -> None:
        over = f"--over=train.learning_rate={','.join(_RATES)}"
        python(*_COMMAND, "sweep", over, f"--seeds={_SEEDS}", f"--workdir={folder}/sweep-{number}")

    def apart(number: int) -> None:
        for rate in _RATES if number else _RATES[:1]:
            for seed in range(_SEEDS):
                own = f"--config.train.learning_rate={rate}", f"--config.seed={seed}"
                python(*_COMMAND, *own, f"--workdir={folder}/run-{number}-{rate}-{seed}")

    seconds = in_turn({"eight commands": apart, "`lingtext sweep`": together}, rounds)
    rows = [[name, median(times), ratio(times, seconds["`lingtext sweep`"])] for name, times in seconds.items()]
    print_table(["eight trials of four epochs", "seconds", "times the sweep's"], rows)
