"""fastText and TF-IDF with LinearSVC, given the features that lingtext gets and tuned on dev as their users would.

Where a problem has no dev set, a peer is tuned on a tenth of train and then fitted again on all of it, as `default` is.
"""

import collections
import dataclasses
import itertools
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.metrics import accuracy_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import FeatureUnion, make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from sklearn.svm import LinearSVC
from sklearn.utils.parallel import Parallel, delayed

import lingtext
from experiments.speed.peer_programs import TOKEN_PATTERN
from lingtext.core.parallel import cores
from lingtext.files.rows import Row
from lingtext.text.vectors import Vectors

# From raw texts to their labels.
Predict = Callable[[Sequence[str]], Sequence[Any]]

_COSTS = (0.03, 0.1, 0.3, 1.0, 3.0)


@dataclasses.dataclass(frozen=True)
class Problem:
    """What a peer learns from, and how it is judged."""

    train: Sequence[Row]
    dev: Sequence[Row] = ()
    score: Callable[[Sequence[Any], Sequence[Any]], float] = accuracy_score  # of the true and the predicted labels
    regression: bool = False
    may_balance: bool = False  # whether to try class weights, which pay only when the score is a mean over classes
    refit: bool = False  # whether the tuned peer learns from a given dev set too

    def tuning_rows(self) -> tuple[Sequence[Row], Sequence[Row]]:
        """Returns the rows to fit each setting on, and those to score it on."""
        if self.dev:
            return self.train, self.dev
        fit, dev = train_test_split(self.train, test_size=0.1, random_state=0, stratify=self.labels(self.train))
        return fit, dev

    def final_rows(self) -> Sequence[Row]:
        return [*self.train, *self.dev] if self.refit else self.train

    def labels(self, rows: Sequence[Row]) -> list[Any]:
        return [float(row[1]) if self.regression else row[1] for row in rows]

    def percent(self, predict: Predict, rows: Sequence[Row]) -> float:
        return 100 * float(self.score(self.labels(rows), predict(_texts(rows))))


def scikit_learn(problem: Problem, lexicons: Sequence[str] = ()) -> Predict:
    """Returns LinearSVC, or ridge regression, over the word 1-2-grams and character 3-5-grams that `default` has.

    Dev chooses C, the class weights, and whether the characters help. With `lexicons`, it always has the characters,
    also gets lingCNN's sentence features, and dev chooses their weight.
    """
    weights = [{"words": 1.0, "characters": characters} for characters in (0.0, 1.0)]
    costs: Sequence[float] = _COSTS
    if lexicons:  # LIBLINEAR converges very slowly on these dense columns with a larger weight or C
        weights, costs = [weights[-1] | {"lexicons": weight} for weight in (0.3, 1.0)], _COSTS[:3]
    return tuned_linear(problem, {name: _extractor(name, lexicons) for name in weights[0]}, weights, costs)


def tuned_linear(
    problem: Problem, extractors: dict[str, Any], weights: Sequence[dict[str, float]], costs: Sequence[float] = _COSTS
) -> Predict:
    """Returns LinearSVC or ridge regression, with the best C and the best of the `weights` for the extractors."""
    fit, dev = problem.tuning_rows()
    known = {name: each.fit_transform(_texts(fit)) for name, each in extractors.items()}
    new = {name: each.transform(_texts(dev)) for name, each in extractors.items()}
    known_labels, new_labels = problem.labels(fit), problem.labels(dev)
    score, is_regression = problem.score, problem.regression

    def head(cost: float, balance: str | None) -> Any:
        return Ridge(1 / cost) if is_regression else LinearSVC(C=cost, class_weight=balance, random_state=0)

    def dev_score(weight: dict[str, float], cost: float, balance: str | None, *blocks: dict[str, Any]) -> float:
        x_fit, x_dev = (sparse.hstack([w * each[name] for name, w in weight.items() if w], "csr") for each in blocks)
        return score(new_labels, head(cost, balance).fit(x_fit, known_labels).predict(x_dev))

    settings = list(itertools.product(weights, costs, [None, "balanced"] if problem.may_balance else [None]))
    scores = Parallel(cores())(delayed(dev_score)(*setting, known, new) for setting in settings)
    weight, cost, balance = settings[np.argmax(scores)]
    chosen = {name: value for name, value in weight.items() if value}
    union = FeatureUnion([(name, extractors[name]) for name in chosen], transformer_weights=chosen)
    rows = problem.final_rows()
    return make_pipeline(union, head(cost, balance)).fit(_texts(rows), problem.labels(rows)).predict


def _extractor(name: str, lexicons: Sequence[str]) -> Any:
    if name == "words":
        return TfidfVectorizer(ngram_range=(1, 2), token_pattern=TOKEN_PATTERN, sublinear_tf=True)
    if name == "characters":
        return TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), min_df=2, sublinear_tf=True)
    blocks = {
        "sentence_counts": {},
        "sentence_sentiment": {"extractor": "sentence_sentiment.v2", "lexicons": tuple(lexicons)},
    }
    features = lingtext.TextFeatures(overrides={"features": blocks, "text.tokenizer": "tweet"})
    return make_pipeline(features, MaxAbsScaler())


def _texts(rows: Sequence[Row]) -> list[str]:
    return [row[0] for row in rows]


def normalised(text: str) -> str:
    """Lower-cases a text and sets its punctuation apart, which fastText expects its users to do."""
    return " ".join(re.sub(r"""([.,!?()'":;])""", r" \1 ", text.lower()).split())


def fasttext_line(text: str, label: str) -> str:
    return f"__label__{label.replace(' ', '_')} {normalised(text)}\n"


@dataclasses.dataclass(frozen=True)
class FastText:
    """A trained fastText model. Time `from_normalised`, since the normaliser is our Python and no part of fastText."""

    model: Any
    labels: dict[str, str]  # each label, by fastText's name for it

    @classmethod
    def trained(cls, rows: Sequence[Row], **options: Any) -> "FastText":
        """Returns a model with bigrams. The options are those of `fasttext.train_supervised`."""
        import fasttext as library

        order = np.random.default_rng(0).permutation(len(rows))  # fastText does not shuffle
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "train")).write_text("".join(fasttext_line(*rows[i][:2]) for i in order), "utf-8")
            model = library.train_supervised(str(path), wordNgrams=2, thread=cores(), verbose=0, **options)
        return cls(model, {fasttext_line("", label).strip(): label for label in {row[1] for row in rows}})

    def from_normalised(self, texts: list[str]) -> list[str]:
        return [self.labels[names[0]] for names in self.model.predict(texts)[0]]

    def __call__(self, texts: Sequence[str]) -> list[str]:
        return self.from_normalised(list(map(normalised, texts)))


def fasttext(problem: Problem, vectors: Vectors | None = None) -> FastText:
    """Returns fastText with bigrams. Dev chooses the rate and the epochs, and then whether each extra helps.

    The extras are character 3-5-grams, the `vectors` to start from, and repeating the rows of rare classes, which is
    how its users weigh them.
    """
    fit, dev = problem.tuning_rows()
    with tempfile.TemporaryDirectory() as folder:

        def fitted(rows: Sequence[Row], balance: bool = False, **options: Any) -> FastText:
            return FastText.trained(_balanced(rows) if balance else rows, **options)

        def on_dev(setting: dict[str, Any]) -> float:
            try:
                return problem.percent(fitted(fit, **setting), dev)
            except RuntimeError:  # fastText raises this when a high rate makes it diverge
                return 0.0

        def best_of(settings: list[dict[str, Any]]) -> tuple[float, dict[str, Any]]:
            return max(((on_dev(each), each) for each in settings), key=lambda pair: pair[0])

        extras: list[dict[str, Any]] = [{"balance": True}] * problem.may_balance
        if vectors:
            path = _write_vectors(vectors, Path(folder, "vectors"))
            extras.append({"pretrainedVectors": str(path), "dim": vectors.table.shape[1]})
        schedules = [{"lr": rate, "epoch": epochs} for rate in (0.1, 0.5, 1.0) for epochs in (5, 25)]
        best = best_of([{"dim": 10} | schedule for schedule in schedules])
        for extra in extras:
            best = max(best, best_of([best[1] | extra | each for each in schedules]), key=lambda pair: pair[0])
        # Many more inputs share each text's gradient, so subwords need the longest schedule.
        subwords = best[1] | {"minn": 3, "maxn": 5, "epoch": 25, "lr": 1.0}
        best = max(best, best_of([subwords]), key=lambda pair: pair[0])
        return fitted(problem.final_rows(), **best[1])


def _balanced(rows: Sequence[Row]) -> list[Row]:
    """Repeats the rows of each class until it is as large as the largest."""
    by_class = collections.defaultdict(list)
    for row in rows:
        by_class[row[1]].append(row)
    largest = max(map(len, by_class.values()))
    return [row for members in by_class.values() for row in itertools.islice(itertools.cycle(members), largest)]


def _write_vectors(vectors: Vectors, path: Path) -> Path:
    lines = (f"{word} {' '.join(map(str, row))}\n" for word, row in zip(vectors.words, vectors.table, strict=True))
    path.write_text("{} {}\n".format(*vectors.table.shape) + "".join(lines), "utf-8")
    return path
