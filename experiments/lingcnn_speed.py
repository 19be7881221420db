"""lingCNN's training speed beside two PyTorch versions. Needs the `bench` extra, and a quiet machine.

    python -m experiments.lingcnn_speed

The three take turns, a whole epoch each, input included. The first round warms up and is not counted.
"""

import statistics
import time
from collections.abc import Callable

from absl import app, flags

from experiments.torch_lingcnn import TorchTrainer
from lingtext import config as configs
from lingtext.heads.networks import Softmax
from lingtext.training.clock import Clock
from lingtext.training.loop import Loop
from lingtext.training.run import prepare

CONFIG = flags.DEFINE_string("config", "semeval_paper", "The config to time.")
ROUNDS = flags.DEFINE_integer("rounds", 7, "Timed epochs for each.")


def main(_: list[str]) -> None:
    config = configs.load(CONFIG.value, {"train.devices": 1})
    store = prepare(config)
    loop = Loop(config, Softmax(), store, Clock())
    state = loop.devices.put(loop.initial_state())

    def ours(epoch: int) -> float:
        nonlocal state
        state = loop.train_epoch(state, epoch)
        return float(state["loss"]) / loop.schedule.steps_per_epoch

    runners: dict[str, Callable[[int], float]] = {
        "lingtext": ours,
        "PyTorch, tuned": TorchTrainer(config, store, tuned=True).train_epoch,
        "PyTorch, plain": TorchTrainer(config, store, tuned=False).train_epoch,
    }
    seconds: dict[str, list[float]] = {name: [] for name in runners}
    losses = {}
    for epoch in range(ROUNDS.value + 1):
        for name, run in runners.items():
            start = time.perf_counter()
            losses[name] = run(epoch)
            if epoch:
                seconds[name].append(time.perf_counter() - start)

    print("| | examples a second | lingtext's lead, median (range) | last loss |\n|---|---|---|---|")
    for name, times in seconds.items():
        leads = [theirs / mine for theirs, mine in zip(times, seconds["lingtext"], strict=True)]
        lead = f"{statistics.median(leads):.2f}x ({min(leads):.2f} to {max(leads):.2f})" * (name != "lingtext")
        print(f"| {name} | {loop.schedule.examples / statistics.median(times):,.0f} | {lead} | {losses[name]:.2f} |")


if __name__ == "__main__":
    app.run(main)
