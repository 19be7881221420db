"""fastText and TF-IDF + LinearSVC as people run them: tuned on a tenth of train, then refitted on all of it."""

import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import train_test_split
from sklearn.svm import LinearSVC

from lingtext.data.sources import Row
from lingtext.parallel import cores

# From raw texts to their labels.
Predict = Callable[[Sequence[str]], Sequence[str]]


def accuracy(predict: Predict, rows: Sequence[Row]) -> float:
    texts, labels = zip(*rows, strict=True)
    return float(np.mean(np.array(predict(texts)) == labels))


def _held_out(train: Sequence[Row]) -> list[Any]:
    return train_test_split(train, test_size=0.1, random_state=0, stratify=[row[1] for row in train])


def scikit_learn(train: Sequence[Row]) -> Predict:
    """Sublinear TF-IDF over 1-2-grams, with C from five values."""

    def fitted(rows: Sequence[Row], costs: Sequence[float]) -> tuple[Any, list[Any]]:
        vectorizer = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
        known, labels = vectorizer.fit_transform(row[0] for row in rows), [row[1] for row in rows]
        return vectorizer, [LinearSVC(C=cost, random_state=0).fit(known, labels) for cost in costs]

    fit, dev = _held_out(train)
    vectorizer, models = fitted(fit, (0.1, 0.3, 1.0, 3.0, 10.0))
    new, labels = vectorizer.transform(row[0] for row in dev), [row[1] for row in dev]
    vectorizer, (best,) = fitted(train, [max(models, key=lambda model: model.score(new, labels)).C])
    return lambda texts: best.predict(vectorizer.transform(texts))


def _normalised(text: str) -> str:
    """Much as fastText's own example script does it."""
    return " ".join(re.sub(r"""([.,!?()'":;])""", r" \1 ", text.lower()).split())


def fasttext_line(text: str, label: str) -> str:
    return f"__label__{label.replace(' ', '_')} {_normalised(text)}\n"


def fasttext(train: Sequence[Row]) -> Predict:
    """With 10 dimensions and bigrams, and the rate and epochs from six pairs."""
    import fasttext as library

    names = {fasttext_line("", label).strip(): label for label in {row[1] for row in train}}

    def fitted(rows: Sequence[Row], setting: dict[str, float]) -> Predict:
        with tempfile.TemporaryDirectory() as folder:
            order = np.random.default_rng(0).permutation(len(rows))  # it does not shuffle
            (path := Path(folder, "train")).write_text("".join(fasttext_line(*rows[i]) for i in order), "utf-8")
            model = library.train_supervised(str(path), dim=10, wordNgrams=2, thread=cores(), verbose=0, **setting)
        return lambda texts: [names[labels[0]] for labels in model.predict(list(map(_normalised, texts)))[0]]

    settings = [{"lr": rate, "epoch": epochs} for rate in (0.1, 0.5, 1.0) for epochs in (5, 25)]
    fit, dev = _held_out(train)
    return fitted(train, max(settings, key=lambda setting: accuracy(fitted(fit, setting), dev)))
