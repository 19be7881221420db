"""The peers as whole programs, which import only what they use. Each trains, and prints its test accuracy."""

import csv
import sys
from typing import Any


def train_fasttext(folder: str, threads: int) -> Any:
    import fasttext

    return fasttext.train_supervised(f"{folder}/train.txt", dim=10, wordNgrams=2, epoch=5, thread=threads, verbose=0)


def scikit_learn(folder: str) -> float:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    def columns(split: str) -> list[tuple[str, ...]]:
        with open(f"{folder}/{split}.csv", encoding="utf-8", newline="") as file:
            return list(zip(*list(csv.reader(file))[1:], strict=True))

    model = make_pipeline(TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True), LinearSVC(C=0.3))
    return model.fit(*columns("train")).score(*columns("test"))


if __name__ == "__main__":
    peer, folder, threads = sys.argv[1:]
    is_fasttext = peer == "fastText"
    print(train_fasttext(folder, int(threads)).test(f"{folder}/test.txt")[1] if is_fasttext else scikit_learn(folder))
