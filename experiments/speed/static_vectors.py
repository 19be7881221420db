"""Prediction from raw texts to labels in a warm process: `balanced` beside `default`, model2vec and the encoders.

Each system may use every core.
"""

import functools
import statistics
from collections.abc import Callable
from pathlib import Path

from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegression

import lingtext
from experiments import static_peers
from experiments.common import print_table
from experiments.learning_curves import OURS, drawn, shuffled, train_ours
from experiments.speed.timing import in_turn

_TEXTS, _TEXTS_FOR_ENCODERS = 10_000, 100


def speeds(corpus: str, folder: Path, rounds: int) -> dict[str, float]:
    """Returns each system's texts a second, after it has learnt from 100 labels a class."""
    train, texts = drawn(corpus, 100, 0), [row[0] for row in shuffled(corpus, "train")[-_TEXTS:]]
    systems: dict[str, Callable[[list[str]], object]] = {}
    for name in OURS:
        train_ours(name, train, train[:10], folder / name)
        systems[name] = lingtext.load(folder / name / "run").predict
    vectors = static_peers.distilled().encode
    head = LogisticRegression().fit(vectors([row[0] for row in train]), [row[1] for row in train])
    systems["model2vec, MiniLM"] = lambda texts: head.predict(vectors(texts))
    # Fine-tuning leaves SetFit's encoder as fast as it was, and its head costs next to nothing.
    systems["SetFit, MiniLM"] = SentenceTransformer(static_peers.MODEL, device="cpu").encode
    given = {
        name: texts[:_TEXTS_FOR_ENCODERS] if name.startswith(("accurate", "SetFit")) else texts for name in systems
    }
    timed = {name: functools.partial(lambda name, _: systems[name](given[name]), name) for name in systems}
    seconds = in_turn(timed, rounds)
    return {name: len(given[name]) / statistics.median(seconds[name]) for name in systems}


def run(folder: Path, rounds: int) -> None:
    found = {corpus: speeds(corpus, folder / corpus, rounds) for corpus in ("SemEval", "Yahoo", "AG")}
    rows = [[corpus, *(f"{speed:,.0f}" for speed in each.values())] for corpus, each in found.items()]
    print_table(["texts a second", *found["AG"]], rows)
