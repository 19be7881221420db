"""`audit` beside cleanlab, on samples in which a tenth of the labels are swapped for another at random.

    python -m experiments.audit [--samples=ag_news:2000,dbpedia:2000] [--seeds=3]

Needs the `bench` extra. A swapped label counts as wrong and every other as right, though the corpora have their own
mistakes.
"""

import tempfile
from pathlib import Path

import numpy as np
from absl import app, flags
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, log_loss, precision_recall_fscore_support
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_union
from threadpoolctl import threadpool_limits

from experiments.common import print_table
from experiments.samples import TITLES, sample, written
from experiments.speed.peer_programs import TOKEN_PATTERN
from lingtext import config as configs
from lingtext.labelling.auditing import audit

_SAMPLES = "ag_news:1000,dbpedia:1000,yelp_review_polarity:1000,yahoo_answers:1000,semeval:1000"
SAMPLES = flags.DEFINE_list("samples", _SAMPLES, "Each corpus, and its number of rows.")
SEEDS = flags.DEFINE_integer("seeds", 3, "How many draws of the rows and the swaps to average over.")


def scores(is_wrong: np.ndarray, doubts: np.ndarray, is_listed: np.ndarray) -> list[float]:
    """Returns the ranking's average precision, and the list's precision, recall and F1, in percent."""
    of_list = precision_recall_fscore_support(is_wrong, is_listed, average="binary", zero_division=0)[:3]
    return [100 * float(value) for value in (average_precision_score(is_wrong, doubts), *of_list)]


def cleanlab_scores(texts: list[str], labels: np.ndarray, is_wrong: np.ndarray) -> list[float]:
    """It gets the n-grams of `default`, the C with the least out-of-fold loss, and the better of its two rankings."""
    features = make_union(
        TfidfVectorizer(ngram_range=(1, 2), token_pattern=TOKEN_PATTERN, sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), min_df=2, sublinear_tf=True),
    ).fit_transform(texts)
    # These rows have the same inner products as the features, so they give the same model in far less time.
    rotated = np.linalg.cholesky((features @ features.T).toarray() + 1e-6 * np.eye(len(texts)))
    models = (LogisticRegression(C=cost, max_iter=300) for cost in (1, 3, 10, 30))
    by_cost = (cross_val_predict(model, rotated, labels, cv=5, method="predict_proba") for model in models)
    probabilities = min(by_cost, key=lambda found: log_loss(labels, found))
    is_listed = find_label_issues(labels, probabilities, n_jobs=1)
    return max(
        scores(is_wrong, -get_label_quality_scores(labels, probabilities, method=method), is_listed)
        for method in ("self_confidence", "normalized_margin")
    )


def compare(corpus: str, rows: int, seed: int) -> list[float]:
    random, examples = np.random.default_rng(seed), sample(f"{corpus}:train", rows, seed)
    texts, (names, truth) = [row[0] for row in examples], np.unique([row[1] for row in examples], return_inverse=True)
    is_wrong = random.permutation(rows) < rows // 10
    labels = (truth + is_wrong * random.integers(1, len(names), rows)) % len(names)
    with tempfile.TemporaryDirectory() as folder:
        path = written(Path(folder, "rows.jsonl"), zip(texts, names[labels].tolist(), strict=True))
        found = audit(configs.load("default", {"data.train": path}), every_row=True)
    found.sort(key=lambda row: row["row"])
    doubts, is_listed = np.array([[row["doubt"], row["suggested"] != row["label"]] for row in found]).T
    with threadpool_limits(1):  # BLAS is quicker on one thread for problems this small
        return [*scores(is_wrong, doubts, is_listed > 0), *cleanlab_scores(texts, labels, is_wrong)]


def summarise(name: str) -> list[str]:
    corpus, rows = name.split(":")
    means = np.mean([compare(corpus, int(rows), seed) for seed in range(SEEDS.value)], axis=0)
    return [f"{TITLES[corpus]}, {int(rows):,} rows", *(f"{a:.1f} / {b:.1f}" for a, b in means.reshape(2, -1).T)]


def main(_: list[str]) -> None:
    header = ["sample", "average precision: audit / cleanlab", "precision", "recall", "F1"]
    print_table(header, map(summarise, SAMPLES.value))


if __name__ == "__main__":
    app.run(main)
