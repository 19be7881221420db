"""An epoch through tf.data, beside one fed directly."""

from pathlib import Path

from experiments.common import print_table
from experiments.speed.lingcnn import epochs_of
from experiments.speed.timing import in_turn, ratio
from lingtext import config as configs
from lingtext.core.clock import Clock
from lingtext.heads.flax_heads import Softmax
from lingtext.training.learner import Learner
from lingtext.workflow.run import prepare

_MODELS = {"semeval_paper": {}, "fast": {"data.train": "sentiment140:train"}}


def run(_: Path, rounds: int) -> None:
    rows = []
    for name, data in _MODELS.items():
        learners = {}
        for feed in ("direct", "tfdata"):
            config = configs.settings_of(configs.load(name, data | {"train.devices": 1, "train.feed": feed}))
            learners[feed] = Learner(config, Softmax(), prepare(config), Clock())
        seconds = in_turn({feed: epochs_of(learner) for feed, learner in learners.items()}, rounds)
        waiting = learners["tfdata"].seconds_for_input / learners["tfdata"].clock.seconds["train"]
        rows.append([f"`{name}`", ratio(seconds["tfdata"], seconds["direct"]), f"{waiting:.1%}"])
    print_table(["through tf.data", "times the direct feed's epoch", "share spent waiting for input"], rows)
