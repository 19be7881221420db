"""Whether the threshold of `--precision` holds on test, and how many texts of no class it turns away.

    python -m experiments.abstaining [--seeds=5]

`default` learns from samples. Texts of no class come from another corpus, or from classes that training was not given.
"""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from absl import app, flags
from sklearn.metrics import roc_auc_score

import lingtext
from experiments.common import mean_and_spread, print_table
from experiments.samples import TITLES, sample, written
from lingtext import config as configs

SEEDS = flags.DEFINE_integer("seeds", 5, "How many samples of up to 1,000 rows to draw. A larger one is drawn once.")
_TEST_ROWS, _STRANGERS = 3000, 1000


class Case(NamedTuple):
    corpus: str
    rows: int
    precision: float
    strangers: str | int  # another corpus, or how many of the classes to leave out


CASES = [
    Case("ag_news", 500, 0.95, "yelp_review_polarity"),
    Case("ag_news", 12_000, 0.95, "yelp_review_polarity"),
    Case("dbpedia", 500, 0.95, 4),
    Case("dbpedia", 3000, 0.99, 4),
    Case("yelp_review_polarity", 500, 0.95, "ag_news"),
    Case("yahoo_answers", 12_000, 0.9, 3),
    Case("semeval", 12_000, 0.9, "dbpedia"),
]


def measure(case: Case, seed: int) -> list[float]:
    """Returns percentages: test accuracy, precision, its standard error, coverage, strangers turned away, and AUROC."""
    train, test = sample(f"{case.corpus}:train", 100_000, seed), sample(f"{case.corpus}:test", 100_000)
    if isinstance(case.strangers, str):
        strangers = sample(f"{case.strangers}:test", _STRANGERS)
    else:
        unseen = sorted({label for _, label in test})[-case.strangers :]
        strangers = [row for row in test if row[1] in unseen][:_STRANGERS]
        train, test = ([row for row in rows if row[1] not in unseen] for rows in (train, test))
    test = test[:_TEST_ROWS]
    with tempfile.TemporaryDirectory() as scratch:
        path = written(Path(scratch, "rows.jsonl"), train[: case.rows])
        config = configs.load("default", {"data.train": path, "train.precision": case.precision, "log.report": False})
        lingtext.train_and_evaluate(config, Path(scratch, "run"), Path(scratch, "store"))
        model = lingtext.load(Path(scratch, "run"))
        probabilities = model.predict_proba([text for text, _ in test + strangers])
    confidence, is_known = probabilities.max(axis=1), np.arange(len(probabilities)) < len(test)
    is_right = np.array(model.labels)[probabilities[is_known].argmax(axis=1)] == [label for _, label in test]
    answers = confidence >= model.threshold
    answered = is_right[answers[is_known]]
    error = np.sqrt(case.precision * (1 - case.precision) / len(answered))
    shares = [is_right.mean(), answered.mean(), error, answers[is_known].mean(), 1 - answers[~is_known].mean()]
    return [100 * float(share) for share in (*shares, roc_auc_score(is_known, confidence))]


def summarise(case: Case) -> list[Any]:
    found = np.array([measure(case, seed) for seed in range(SEEDS.value if case.rows <= 1000 else 1)])
    accuracy, precision, error, coverage, turned_away, auroc = found.T
    held = f"{(precision >= 100 * case.precision - 2 * error).sum()} of {len(found)}"
    strangers = TITLES[case.strangers] if isinstance(case.strangers, str) else f"{case.strangers} unseen classes"
    means = (f"{values.mean():.1f}" for values in (accuracy, coverage, turned_away, auroc))
    return [
        *(f"{TITLES[case.corpus]}, {case.rows:,} rows", next(means), f"{100 * case.precision:g}"),
        *(mean_and_spread(precision.tolist()), held, next(means), strangers, *means),
    ]


def main(_: list[str]) -> None:
    header = ["accuracy", "asked", "precision", "held", "coverage", "texts of no class", "turned away", "AUROC"]
    print_table(["sample", *header], map(summarise, CASES))


if __name__ == "__main__":
    app.run(main)
