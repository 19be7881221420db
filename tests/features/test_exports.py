import csv
import dataclasses
import json

import arff
import numpy as np
import pytest
import scipy.sparse
from sklearn.datasets import load_svmlight_file

from lingtext.features import exports
from lingtext.features.exports import FORMATS, Table

PLAIN = ["w:it's", "w:50%", "w:{", "w:?", 'w:a "b", c', "w:\U0001f600 é\u2028", "w:=x", "w:", "label"]
ESCAPED = ["w:a\nb\r\tc", "w:\\", "w:\\n", "w:'", 'w:"', "w:''", "w:'a' \"b\" 1", "'"]
CLASSES = ["good, mostly", 'it\'s "so"\nbad\\', "?", "{50%}", "a\rb", "é '"]


def table(classes=CLASSES, index_type=np.int32):
    """Unsorted and read-only, with empty rows at both ends and in the middle, and nothing in the last column."""
    columns, random = PLAIN + ESCAPED, np.random.default_rng(0)
    sizes = [0, 3, len(columns) - 1, 0, 0, 1, 7, 2, 5, 4, 6, 0]
    indices = np.concatenate([random.permutation(len(columns) - 1)[:size] for size in sizes]).astype(index_type)
    data = (random.normal(size=len(indices)) * 10.0 ** random.integers(-30, 30, len(indices))).astype(np.float32)
    data[:3] = 0, 1, 0.1
    indptr = np.cumsum([0, *sizes]).astype(index_type)
    matrix = scipy.sparse.csr_array((data, indices, indptr), shape=(len(sizes), len(columns)))
    labels = np.arange(len(sizes)) % len(classes) if classes else np.arange(len(sizes)) / 4 - 1
    for array in (matrix.data, matrix.indices, matrix.indptr, labels):
        array.flags.writeable = False
    return Table(matrix, columns, labels, classes)


@pytest.fixture(
    params=[table(), table(None), table(index_type=np.int64)], ids=["classes", "regression", "64-bit indices"]
)
def given(request):
    return request.param


@pytest.fixture(params=[1, 20, 1 << 20], ids="chunks of {}".format)
def export(request, tmp_path, monkeypatch):
    monkeypatch.setattr(exports, "_CHUNK", request.param)

    def export(name, table):
        path = tmp_path / f"features{FORMATS[name].suffix}"
        FORMATS[name]().write(path, table)
        return path

    return export


def labels_of(table):
    return [table.classes[label] for label in table.labels] if table.classes else table.labels.tolist()


def assert_same(values, table):
    np.testing.assert_array_equal(np.array(values, np.float32), table.matrix.toarray(), strict=True)


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def test_csv(export, given):
    header, *rows = read_csv(export("csv", given))
    assert header == exports.distinct_in_r([*given.columns, "label_"])
    assert_same([row[:-1] for row in rows], given)
    assert [row[-1] if given.classes else float(row[-1]) for row in rows] == labels_of(given)


def test_csv_labels_are_not_formulas(export):
    guarded, left = ["=1+1", "-", "+a", "@b", "\t=c", "-1+2", "'=1+1"], ["-1", "-0.5", "+1", "a=b", "'tis"]
    _, *rows = read_csv(export("csv", table(guarded + left)))
    assert [row[-1] for row in rows] == [f"'{label}" for label in guarded] + left


def test_arff(export, given):
    with export("arff", given).open(encoding="utf-8") as file:
        loaded = arff.load(file)
    *names, label = loaded["attributes"]
    names = [name for name, _ in names]
    assert names[: len(PLAIN)] == PLAIN
    # liac-arff leaves the escapes in names. Weka reads them as Java and Python do.
    assert [name.encode().decode("unicode_escape") for name in names[len(PLAIN) :]] == ESCAPED
    assert label == ("label_", given.classes or "NUMERIC")
    assert_same([row[:-1] for row in loaded["data"]], given)
    assert [row[-1] for row in loaded["data"]] == labels_of(given)


def test_arff_rows_are_sparse_sorted_and_always_labelled(export):
    matrix = scipy.sparse.csr_array((np.float32([0.1, 2, 0]), [2, 0, 1], [0, 3, 3]), shape=(2, 3))
    text = export("arff", Table(matrix, ["a:1", "a:2", "a:3"], np.array([0, 0]), ["no", "yes"])).read_text()
    assert text.endswith("@attribute label {'no','yes'}\n\n@data\n{0 2,2 0.1,3 'no'}\n{3 'no'}\n")


def test_libsvm(export, given):
    matrix, labels = load_svmlight_file(export("libsvm", given), n_features=len(given.columns), zero_based=False)
    assert_same(matrix.toarray(), given)
    assert labels.tolist() == given.labels.tolist()


def test_npz(export, given):
    path = export("npz", given)
    assert_same(scipy.sparse.load_npz(path).toarray(), given)
    with np.load(path, allow_pickle=False) as file:
        assert [json.loads(file[key].item()) for key in ("columns", "classes")] == [given.columns, given.classes]
        assert file["labels"].tolist() == given.labels.tolist()


def test_one_long_name_does_not_blow_up_an_npz(export):
    path = export("npz", dataclasses.replace(table(), columns=["w" * 100_000, *table().columns[1:]]))
    with np.load(path) as file:
        assert file["columns"].nbytes < 101_000


def test_describe(tmp_path):
    exports.describe(tmp_path / "about.json", iter([("w", "ngrams.v1", "é\n"), ("n", "length.v1", "words")]), None)
    assert json.loads((tmp_path / "about.json").read_bytes()) == {
        "classes": None,
        "columns": [
            {"index": 0, "block": "w", "extractor": "ngrams.v1", "name": "é\n"},
            {"index": 1, "block": "n", "extractor": "length.v1", "name": "words"},
        ],
    }


def test_csv_names_stay_distinct_where_r_would_turn_their_signs_into_full_stops():
    names = ["w:!", "w:?", "w:a b", "w:a-b", "w:😀", "w:😡", "c:a ", "c:a", "w:it's", "w:_question_mark_"]
    assert exports.distinct_in_r(names) == [
        *("w:_exclamation_mark_", "w:_question_mark_", "w:a_space_b", "w:a_hyphen_minus_b", "w:_grinning_face_"),
        *("w:_pouting_face_", "c:a_space_", "c:a", "w:it's", "w:_question_mark__"),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--split_column=part"], ["--chunk=10"]], ids=str)
def test_ids_and_groups_stay_with_their_rows(write, tmp_path, cli, flags):
    rows = [
        f"=r{i},book{i // 2},{'test' if i // 2 == 2 else 'train'},{('w' + str(i) + ' ') * 20},{'ab'[i % 2] * (i != 3)}"
        for i in range(8)
    ]
    path = write("rows.csv", "\n".join(["id,book,part,text,label", *rows]))
    given = f"--train={path}", "--group=book", "--config=fast", "--format=csv,npz", f"--output={tmp_path / 'out'}"
    assert cli("features", *given, *flags)[0] == 0
    found, beside = (list(csv.DictReader((tmp_path / f"out.train{end}.csv").open())) for end in ("", ".rows"))
    assert beside == [{"id": row["id"], "book": row["book"]} for row in found]
    assert {row["id"] for row in found} == {f"'=r{i}" for i in [0, 1, 2, 6, 7, *[4, 5] * ("part" not in str(flags))]}
    assert all(
        float(row[f"words:w{row['id'][-1]}"]) and row["book"] == f"book{int(row['id'][-1]) // 2}" for row in found
    )
