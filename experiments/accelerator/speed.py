"""Times lingCNN, the MLP, an encoder and a sweep, each beside PyTorch in every mode that the device allows.

An epoch includes the forward pass over dev. Compilation and checkpoints are left out on both sides.
"""

import importlib.util
from collections.abc import Callable, Iterator
from statistics import median
from typing import NamedTuple

import numpy as np

from experiments.accelerator import synthetic
from experiments.speed.timing import in_turn, ratio
from lingtext.models.embedder import Embedder
from lingtext.models.transformer import Architecture
from lingtext.training.bundle import Bundle
from lingtext.training.learner import Learner

# Does the work once. It gets the number of the round, and returns when the device has ended.
Work = Callable[[int], object]

_MINILM = Architecture(pieces=30522, positions=32, size=384, inner=1536, heads=12, layers=6, epsilon=1e-12)


class _Sizes(NamedTuple):
    rows: int
    filters: int
    trials: int
    encoder: Architecture
    rounds: int


_FULL = _Sizes(11_400, 100, 32, _MINILM, 3)
_SMALL = _Sizes(200, 8, 2, _MINILM._replace(size=48, inner=96, layers=1), 1)


def run(is_small: bool) -> Iterator[tuple[list[str], list[list[str]]]]:
    """Yields a table for each kind of work, as a header and rows."""
    sizes, has_torch = _SMALL if is_small else _FULL, bool(importlib.util.find_spec("torch"))
    if has_torch:
        from experiments.accelerator import torch_peers

    def table(title: str, texts: int, ours: Work, peers: dict[str, Work | str]) -> tuple[list[str], list[list[str]]]:
        working = {name: work for name, work in peers.items() if not isinstance(work, str)}
        seconds = in_turn({"lingtext": ours} | working, sizes.rounds)
        rows = [[name, f"{texts / median(own):,.0f}", ratio(own, seconds["lingtext"])] for name, own in seconds.items()]
        rows += [[name, reason, ""] for name, reason in peers.items() if isinstance(reason, str)]
        return [title + (", at a small size" if is_small else ""), "texts a second", "times lingtext's time"], rows

    absent: dict[str, Work | str] = {"PyTorch": "is not installed"}
    tweets = synthetic.dataset(synthetic.TOKENS, sizes.rows)
    cnn = {"model.filters": sizes.filters, "model.dropout": 0.5}
    learner = synthetic.learner_on(tweets, cnn)
    cnn_peers = torch_peers.epochs(learner) if has_torch else absent
    yield table("an epoch of lingCNN", sizes.rows, _epochs(learner), cnn_peers)

    learner = synthetic.learner_on(synthetic.dataset(synthetic.BAGS, sizes.rows), {"heads.mlp": {}})
    peers = torch_peers.epochs(learner) if has_torch else absent
    yield table("an epoch of the MLP", sizes.rows, _epochs(learner), peers)

    ids = synthetic.pieces(np.random.default_rng(0), sizes.rows, sizes.encoder)
    embed = Embedder(sizes.encoder, synthetic.encoder_weights(sizes.encoder))
    peers = torch_peers.encoding(sizes.encoder, ids) if has_torch else absent
    yield table("an encoder", len(ids), lambda _: embed(ids), peers)

    own = [{"seed": i, "train.learning_rate": 0.01 + i / 1000} for i in range(sizes.trials)]
    trials = [synthetic.learner_on(tweets, cnn | overrides) for overrides in own]
    peers = {name: work if isinstance(work, str) else _repeated(work, len(own)) for name, work in cnn_peers.items()}
    yield table(f"an epoch of {len(own)} lingCNN trials", len(own) * sizes.rows, _epochs(*trials), peers)


def _epochs(*learners: Learner) -> Work:
    bundle = Bundle(learners)

    def epoch(number: int) -> None:
        bundle.train_epoch([number] * len(learners))
        bundle.dev_outputs()

    return epoch


def _repeated(work: Work, times: int) -> Work:
    """PyTorch's trials run in turn, and share one compiled program. One time is enough to warm it up."""
    return lambda number: [work(number) for _ in range(times if number else 1)]
