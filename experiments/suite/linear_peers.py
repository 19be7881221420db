"""A scikit-learn peer for each kind of job, as a practised user would write it.

Each is tuned on dev, or else on a part of train, and then learns from both. Unless its docstring says otherwise, it is
LinearSVC on the TF-IDF of the n-grams that `default` has. Its scores come from scikit-learn's own metrics.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.metrics import accuracy_score, f1_score, precision_recall_curve
from sklearn.model_selection import GroupShuffleSplit, train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, MultiLabelBinarizer, StandardScaler, normalize
from sklearn.svm import LinearSVC
from sklearn.utils.parallel import Parallel, delayed

from experiments import peers
from experiments.speed.linear_svc import features
from lingtext.core.parallel import cores

# Each row has a text or a tuple of texts, a label, and perhaps a group.
Rows = Sequence[Any]
Scores = dict[str, float]

_COSTS, _MOST_CLASSES_TO_TUNE = (0.1, 0.3, 1.0), 100
_TURNED_AWAY = 0.015  # the share of right answers that the peer gives up to turn texts away, as lingtext does


class Data(NamedTuple):
    train: Rows
    dev: Rows
    test: Rows

    def with_dev(self) -> "Data":
        """Draws a missing dev set from train: a fifth of the groups, or else a tenth of the rows but at least 100."""
        if self.dev:
            return self
        if len(self.train[0]) > 2:
            parts = next(
                GroupShuffleSplit(1, test_size=0.2, random_state=0).split(self.train, groups=_cells(self.train, 2))
            )
            fit, dev = ([self.train[i] for i in part] for part in parts)
        else:
            labels = _cells(self.train, 1)
            size = max(len(labels) // 10, len(set(labels)), 100)
            fit, dev = train_test_split(self.train, test_size=size, random_state=0, stratify=labels)
        return Data(fit, dev, self.test)


def _cells(rows: Rows, column: int) -> list[Any]:
    return [row[column] for row in rows]


def _macro_f1(gold: ArrayLike, found: ArrayLike) -> float:
    return f1_score(gold, found, average="macro", zero_division=0)


def _pearson(gold: Sequence[Any], found: Sequence[Any]) -> float:
    return np.corrcoef(gold, found)[0, 1]


def _tuned(data: Data, metric: str, extractors: dict[str, Any] | None = None, weights: Sequence[Any] = ()) -> Scores:
    """Scores the peer of the other experiments, which chooses C and the blocks' weights, and for F1 class weights."""
    score: Any = {"accuracy": accuracy_score, "macro_f1": _macro_f1, "pearson": _pearson}[metric]
    train, dev, test = data.with_dev()
    problem = peers.Problem(train, dev, score, metric == "pearson", metric == "macro_f1", refit=True)
    predict = peers.tuned_linear(problem, extractors, weights) if extractors else peers.scikit_learn(problem)
    return {metric: problem.percent(predict, test) / 100}


def plain(data: Data) -> Scores:
    return _tuned(data, "accuracy")


def regression(data: Data) -> Scores:
    return _tuned(data, "pearson")


def unspaced(data: Data) -> Scores:
    """Has n-grams of one to four characters."""
    characters = TfidfVectorizer(analyzer="char", ngram_range=(1, 4), min_df=2, sublinear_tf=True)
    return _tuned(data, "macro_f1", {"characters": characters}, [{"characters": 1.0}])


def _of(function: Callable[[Any], Any], *steps: Any) -> Any:
    return make_pipeline(FunctionTransformer(lambda texts: list(map(function, texts))), *steps)


def by_column(data: Data) -> Scores:
    """Dev chooses between the joined text, a block for each of two columns, and both."""
    extractors = {"joined": " ".join, "first": lambda cells: cells[0], "second": lambda cells: cells[1]}
    weights = [{"joined": 1.0}, {"first": 1.0, "second": 1.0}, {"joined": 1.0, "first": 1.0}]
    return _tuned(data, "macro_f1", {name: _of(each, features()) for name, each in extractors.items()}, weights)


def pairs(data: Data, is_regression: bool = False) -> Scores:
    """Has the words that the texts share and those that only one has, and the shares of each."""

    def sets(texts: Sequence[str]) -> tuple[set[str], ...]:
        first, second = (set(re.findall(r"\w+", text.lower())) for text in texts)
        return first & second, first - second, second - first

    def shares(texts: Sequence[str]) -> list[float]:
        both, first, second = map(len, sets(texts))
        return [both / (both + first or 1), both / (both + second or 1), both / (both + first + second or 1)]

    def block(part: int) -> Any:
        return _of(lambda texts: sorted(sets(texts)[part]), TfidfVectorizer(analyzer=list))

    words = make_union(*map(block, range(3)))
    extractors = {"words": words, "shares": _of(shares, StandardScaler(), FunctionTransformer(sparse.csr_array))}
    weights = [{"words": 1.0, "shares": weight} for weight in (0.3, 1.0)]
    return _tuned(data, "pearson" if is_regression else "accuracy", extractors, weights)


def cosine_delta(data: Data) -> Scores:
    """Gives a book the author of the nearest one, by the z-scores of the 1,000 commonest words."""
    counts = CountVectorizer(max_features=1000, token_pattern=r"\w+")
    shares = FunctionTransformer(lambda matrix: normalize(matrix, "l1").toarray())
    model = make_pipeline(counts, shares, StandardScaler(), KNeighborsClassifier(1, metric="cosine"))
    model.fit(_cells(data.train, 0), _cells(data.train, 1))
    return {"accuracy": model.score(_cells(data.test, 0), _cells(data.test, 1))}


def cross_validated(peer: Callable[[Data], Scores], rows: Rows, folds: Sequence[str]) -> Scores:
    """Returns the accuracy over the rows that have a fold. Each is scored by a peer that has not seen its fold."""
    right = 0.0
    for fold in sorted(set(folds) - {""}):
        train, test = ([row for row, own in zip(rows, folds, strict=True) if (own == fold) == side] for side in (0, 1))
        right += peer(Data(train, [], test))["accuracy"] * len(test)
    return {"accuracy": right / sum(map(bool, folds))}


class _OneAgainstRest:
    """A LinearSVC for each label, on every core. Only their margins are kept, since the weights take gigabytes."""

    def __init__(self, train: Rows, new: Rows, names: Sequence[str]) -> None:
        union, binarizer = features(), MultiLabelBinarizer(classes=list(names))
        self._known, self._new = union.fit_transform(_cells(train, 0)), union.transform(_cells(new, 0))
        self._labels, self.gold = (
            binarizer.fit_transform([set(row[1].split(";")) & set(names) for row in rows]) for rows in (train, new)
        )

    def margins(self, cost: float) -> np.ndarray:
        def of_label(column: np.ndarray) -> np.ndarray:
            if not column.any():
                return np.full(self._new.shape[0], -1.0)
            return LinearSVC(C=cost, random_state=0).fit(self._known, column).decision_function(self._new)

        return np.column_stack(Parallel(cores(), prefer="threads")(map(delayed(of_label), self._labels.T)))


def _names(rows: Rows) -> list[str]:
    return sorted({label for row in rows for label in row[1].split(";")})


def _margins(
    data: Data, score: Callable[[np.ndarray, np.ndarray], float], all_on_dev: bool = False
) -> tuple[tuple[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """Chooses C by `score` on dev, and returns the gold labels and the margins of dev and of test, each [rows, labels].

    Unless dev is to have `all` the labels, only a sample of many is used to choose C.
    """
    train, dev, test = data.with_dev()
    names = _names([*train, *dev])
    step = 1 if all_on_dev else 1 + len(names) // _MOST_CLASSES_TO_TUNE
    tuning = _OneAgainstRest(train, dev, names[::step])
    by_cost = {cost: tuning.margins(cost) for cost in _COSTS}
    cost = max(by_cost, key=lambda cost: score(tuning.gold, by_cost[cost]))
    final = _OneAgainstRest([*train, *dev], test, names)
    return (tuning.gold, by_cost[cost]), (final.gold, final.margins(cost))


def _precision_at_1(gold: np.ndarray, margins: np.ndarray) -> float:
    return gold[np.arange(len(gold)), margins.argmax(axis=1)].mean()


def first_label(data: Data) -> Scores:
    return {"p_at_1": _precision_at_1(*_margins(data, _precision_at_1)[1])}


def f1_of_labels(data: Data) -> Scores:
    """Has the threshold for each label that is best on dev."""

    def thresholds(gold: np.ndarray, margins: np.ndarray) -> np.ndarray:
        curves = (precision_recall_curve(*label) for label in zip(gold.T, margins.T, strict=True))
        return np.array([cuts[(p * r / (p + r + 1e-12))[:-1].argmax()] for p, r, cuts in curves])

    dev, (gold, margins) = _margins(data, lambda *dev: _macro_f1(dev[0], dev[1] >= thresholds(*dev)), True)
    given = margins >= thresholds(*dev)
    return {"macro_f1": _macro_f1(gold, given), "micro_f1": f1_score(gold, given, average="micro")}


def many_classes(data: Data, none: str = "") -> Scores:
    """Gives the label `none` where that class wins, and where the highest margin is under a threshold from dev."""
    (dev_gold, dev), (gold, margins) = _margins(data, _precision_at_1, bool(none))
    if not none:
        return {"accuracy": _precision_at_1(gold, margins)}
    names = np.array(_names([*data.train, *data.dev]))
    is_right = (dev_gold[np.arange(len(dev)), dev.argmax(axis=1)] > 0) & (names[dev.argmax(axis=1)] != none)
    threshold = np.quantile(dev.max(axis=1)[is_right], _TURNED_AWAY)
    found, truth = (
        np.where(margins.max(axis=1) < threshold, none, names[margins.argmax(axis=1)]),
        np.array(_cells(data.test, 1)),
    )
    return {
        "in_scope_accuracy": (found == truth)[truth != none].mean(),
        "none_recall": (found == none)[truth == none].mean(),
    }
