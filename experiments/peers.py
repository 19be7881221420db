"""fastText and TF-IDF + LinearSVC as people run them: tuned on a tenth of train, then refitted on all of it."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import train_test_split
from sklearn.svm import LinearSVC

from lingtext.data.sources import Row
from lingtext.parallel import cores


def _held_out(train: Sequence[Row]) -> list[Any]:
    return train_test_split(train, test_size=0.1, random_state=0, stratify=[row[1] for row in train])


def scikit_learn(train: Sequence[Row], test: Sequence[Row]) -> float:
    """Test accuracy of sublinear TF-IDF over 1-2-grams, with C from five values."""

    def accuracies(fit: Sequence[Row], score: Sequence[Row], costs: Sequence[float]) -> list[float]:
        vectorizer = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
        known, new = vectorizer.fit_transform(row[0] for row in fit), vectorizer.transform(row[0] for row in score)
        models = (LinearSVC(C=cost, random_state=0).fit(known, [row[1] for row in fit]) for cost in costs)
        return [model.score(new, [row[1] for row in score]) for model in models]

    costs = (0.1, 0.3, 1.0, 3.0, 10.0)
    fit, dev = _held_out(train)
    return accuracies(train, test, [costs[np.argmax(accuracies(fit, dev, costs))]])[0]


def fasttext_line(text: str, label: str) -> str:
    """Normalised much as fastText's own example script does."""
    words = re.sub(r"""([.,!?()'":;])""", r" \1 ", text.lower()).split()
    return f"__label__{label.replace(' ', '_')} {' '.join(words)}\n"


def fasttext(train: Sequence[Row], test: Sequence[Row]) -> float:
    """Test accuracy with 10 dimensions and bigrams, and the rate and epochs from six pairs."""
    import fasttext as library

    def accuracy(fit: Sequence[Row], score: Sequence[Row], setting: dict[str, float]) -> float:
        with tempfile.TemporaryDirectory() as folder:
            paths = [str(Path(folder, name)) for name in ("fit", "score")]
            for path, rows in zip(paths, (fit, score), strict=True):
                order = np.random.default_rng(0).permutation(len(rows))  # it does not shuffle
                Path(path).write_text("".join(fasttext_line(*rows[i]) for i in order), "utf-8")
            model = library.train_supervised(paths[0], dim=10, wordNgrams=2, thread=cores(), verbose=0, **setting)
            return model.test(paths[1])[1]

    settings = [{"lr": rate, "epoch": epochs} for rate in (0.1, 0.5, 1.0) for epochs in (5, 25)]
    fit, dev = _held_out(train)
    return accuracy(train, test, max(settings, key=lambda setting: accuracy(fit, dev, setting)))
