"""Omikuji's label tree over the features of `default`, as a whole program. It prints its P@1 on a test file.

python -m experiments.speed.omikuji_peer TRAIN TEST THREADS
"""

import csv
import sys
import tempfile

import numpy as np
import omikuji
from sklearn.datasets import dump_svmlight_file
from sklearn.preprocessing import MultiLabelBinarizer, normalize

from experiments.speed.linear_svc import features


def precision_at_1(train: str, test: str, threads: int) -> float:
    def columns(path: str) -> tuple[list[str], list[list[str]]]:
        with open(path, encoding="utf-8", newline="") as file:
            rows = list(csv.reader(file))[1:]
        return [text for text, _ in rows], [cell.split(";") for _, cell in rows]

    (texts, labels), (test_texts, test_labels), union = columns(train), columns(test), features()
    known, names = normalize(union.fit_transform(texts)), MultiLabelBinarizer(sparse_output=True)
    gold, options = names.fit_transform(labels), omikuji.Model.default_hyper_param()
    options.n_trees = 1  # its default of three takes longer
    with tempfile.NamedTemporaryFile() as file:  # it learns only from a file
        file.write(b"%d %d %d\n" % (*known.shape, gold.shape[1]))
        dump_svmlight_file(known, gold, file, multilabel=True)
        file.flush()
        model = omikuji.Model.train_on_data(file.name, options, n_threads=threads)
    new = normalize(union.transform(test_texts))
    answers = (model.predict(list(zip(row.indices.tolist(), row.data.tolist(), strict=True)), top_k=1) for row in new)
    return float(np.mean([names.classes_[best[0][0]] in own for best, own in zip(answers, test_labels, strict=True)]))


if __name__ == "__main__":
    print(precision_at_1(sys.argv[1], sys.argv[2], int(sys.argv[3])))
