"""LinearSVC over the features of `default`, as a whole program. It fits once, and prints its accuracy on a test file.

python -m experiments.speed.linear_svc TRAIN TEST C
"""

import csv
import sys

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import FeatureUnion, make_union
from sklearn.svm import LinearSVC

from experiments.speed.peer_programs import TOKEN_PATTERN

# The dense weights of 2,000 classes would take 4 GB, so they are fitted in groups. Each class still meets all the rest.
_CLASSES_AT_A_TIME = 200


def features(characters: bool = True) -> FeatureUnion:
    """Returns TF-IDF word 1-2-grams, with character 3-5-grams unless they are left out."""
    words = TfidfVectorizer(ngram_range=(1, 2), token_pattern=TOKEN_PATTERN, sublinear_tf=True)
    inside_words = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), min_df=2, sublinear_tf=True)
    return make_union(words, inside_words) if characters else make_union(words)


def accuracy(train: str, test: str, cost: float) -> float:
    def columns(path: str) -> list[tuple[str, ...]]:
        with open(path, encoding="utf-8", newline="") as file:
            return list(zip(*list(csv.reader(file))[1:], strict=True))

    (texts, labels), (test_texts, test_labels), union = columns(train), columns(test), features()
    known, new = union.fit_transform(texts), union.transform(test_texts)
    names, classes = np.unique(labels, return_inverse=True)
    margins = []
    for first in range(0, len(names), _CLASSES_AT_A_TIME):
        group = np.arange(first, min(first + _CLASSES_AT_A_TIME, len(names)))
        grouped = np.where(np.isin(classes, group), classes, len(names))
        margins.append(LinearSVC(C=cost, random_state=0).fit(known, grouped).decision_function(new)[:, : len(group)])
    return float(np.mean(names[np.hstack(margins).argmax(axis=1)] == test_labels))


if __name__ == "__main__":
    print(accuracy(sys.argv[1], sys.argv[2], float(sys.argv[3])))
