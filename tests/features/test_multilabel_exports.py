import csv
import json

import arff
import numpy as np
import pytest
import scipy.sparse
from sklearn.datasets import load_svmlight_file

from lingtext.features.exports import FORMATS, Table

VALUES = np.array([[0, 0, 0], [1.5, 0, 2], [0, 0, 0], [0, -1, 0], [0, 0, 0]], np.float32)
LABELS = [[0, 0, 0], [1, 0, 1], [0, 1, 0], [0, 0, 0], [0, 0, 0]]
CLASSES = ["=a, b", "it's", "x"]
HEADER = ["w:a", "w:b", "label:x", "label_:=a, b", "label_:it's", "label_:x"]


@pytest.fixture
def export(tmp_path):
    def export(name):
        # This split numbers its labels in another order than the files do.
        labels = np.array(LABELS, np.int8)[:, [2, 0, 1]]
        table = Table.of(VALUES, HEADER[:3], labels, ["x", "=a, b", "it's"], CLASSES)
        FORMATS[name]().write(path := tmp_path / f"features.{name}", table)
        return path

    return export


def test_csv(export):
    header, *rows = csv.reader(export("csv").read_text().splitlines())
    assert header == HEADER
    np.testing.assert_array_equal(np.array(rows, float), np.hstack([VALUES, LABELS]))


def test_arff(export):
    found = arff.loads(export("arff").read_text())
    assert found["relation"] == "lingtext: -C -3"
    assert found["attributes"][3:] == [(name, ["0", "1"]) for name in HEADER[3:]]
    np.testing.assert_array_equal(np.array(found["data"], float), np.hstack([VALUES, LABELS]))


def test_libsvm_keeps_rows_with_no_label_and_no_feature(export):
    values, labels = load_svmlight_file(export("libsvm"), multilabel=True, zero_based=False)
    np.testing.assert_array_equal(values.toarray(), VALUES)
    assert labels == [(), (0, 2), (1,), (), ()]


def test_npz(export):
    path = export("npz")
    np.testing.assert_array_equal(scipy.sparse.load_npz(path).toarray(), VALUES)
    with np.load(path) as file:
        assert (file["labels"].tolist(), json.loads(file["classes"].item())) == (LABELS, CLASSES)
