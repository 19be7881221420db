"""The peers as whole programs, which import only what they use. Each trains, and prints its accuracy on a test file.

python -m experiments.speed.peer_programs fastText|scikit-learn TRAIN TEST OPTIONS_AS_JSON
"""

import csv
import json
import sys
from typing import Any

# As in lingtext's tokenizers, punctuation and one-letter words count. scikit-learn drops them unless it is told.
TOKEN_PATTERN = r"\w+(?:'\w+)*|[^\w\s]"


def train_fasttext(path: str, **options: Any) -> Any:
    import fasttext

    return fasttext.train_supervised(path, dim=10, wordNgrams=2, verbose=0, **options)


def scikit_learn_accuracies(train: str, test: str, costs: list[float]) -> list[float]:
    """Returns the accuracy of LinearSVC over TF-IDF word 1-2-grams, for each value of C."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.svm import LinearSVC

    def columns(path: str) -> list[tuple[str, ...]]:
        with open(path, encoding="utf-8", newline="") as file:
            return list(zip(*list(csv.reader(file))[1:], strict=True))

    (texts, labels), (test_texts, test_labels) = columns(train), columns(test)
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), token_pattern=TOKEN_PATTERN, sublinear_tf=True)
    known, new = vectorizer.fit_transform(texts), vectorizer.transform(test_texts)
    return [LinearSVC(C=cost).fit(known, labels).score(new, test_labels) for cost in costs]


if __name__ == "__main__":
    peer, train, test, options = *sys.argv[1:4], json.loads(sys.argv[4])
    if peer == "fastText":
        print(train_fasttext(train, **options).test(test)[1])
    else:
        print(*scikit_learn_accuracies(train, test, **options))
