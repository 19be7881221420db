import ast
import re
import shutil
from pathlib import Path

import arff
import joblib
import numpy as np
import pytest
from sklearn.datasets import load_svmlight_file

import lingtext
from lingtext.infodens.ini import read_ini
from lingtext.infodens.job import _CLASSIFIERS

INPUT = "[Input]\ntrain file : a.train\ntrain classes: classes.train\ntest file = a.test\ntest classes: classes.test\n"
TRAIN = [f"{('the tea was hot', 'a cold pie , sadly')[i % 2]} n{i % 5}" for i in range(30)]
TEST = ["hot tea", "", "a cold pie a cold pie a cold pie a pie"]


@pytest.fixture
def run(cli, write, tmp_path, monkeypatch):
    """Runs INI files, given as text, in a small project."""
    monkeypatch.chdir(tmp_path)
    for split, texts in (("train", TRAIN), ("test", TEST)):
        write(f"a.{split}", "".join(f"{text}\n" for text in texts))
        write(f"tags.{split}", "".join(" ".join("NV"[len(w) % 2] for w in text.split()) + "\n" for text in texts))
    write("classes.train", "2\n10\n2.0\n10.0\n" * 7 + "2\n10\n")
    write("classes.test", "2\n2\n10\n")
    return lambda *inis: cli("infodens", *(write(f"{i}.ini", text) for i, text in enumerate(inis)))


def features(lines, more=""):
    return f"{INPUT}{more}\n[Output]\noutput features: out libsvm csv arff\n[Features]\n{lines}\n"


def table(split):
    return np.loadtxt(f"out_{split}Feats.csv", delimiter=",", ndmin=2)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("4: a\n1\n4: b", [("4", "a"), ("4", "b"), ("1", "")]),
        ("4: a\n  b\n; note\n4 = c # kept", [("4", "a"), ("4", "b"), ("4", "c # kept")]),
        ("4: a\n\n4: b\n\n", [("4", "a"), ("4", ""), ("4", "b")]),
        ("1\n1", [("1", "")]),
        ("4: a\n4", [("4", "")]),
        ("4\n4: a", [("4", ""), ("4", "a")]),
        ("33: 50%%.bin", [("33", "50%.bin")]),
    ],
)
def test_repeats_come_in_the_originals_order(write, lines, expected):
    assert read_ini(write("a.ini", f"[Input]\n[Other]\nkey\n[Features]\n{lines}\n")).features == expected


def test_values_and_layouts_of_the_feature_files(run):
    assert run(features("10\n4: -ngram 2 -cutoff 15\n1\n4: -hash_size 7"))[0] == 0
    train, test = table("train"), table("test")
    assert train.shape == (30, 1 + 7 + 7 + 1 + 1)
    np.testing.assert_allclose(test[:, 0], [2 / 6, 0, 11 / 6], rtol=1e-5)  # scaled by train, so past 1
    np.testing.assert_allclose(test[2, 1:8], [0, 0, 0, 0.75 / 0.2, 0.75 / 0.2, 0, 0], rtol=1e-5)
    assert test[:, -1].tolist() == [2, 2, 10]

    matrix, labels = load_svmlight_file("out_testFeats.libsvm", n_features=16, zero_based=False)
    np.testing.assert_allclose(np.column_stack([matrix.toarray(), labels]), test, rtol=1e-5)
    loaded = arff.loads(Path("out_testFeats.arff").read_text())
    assert (loaded["relation"], loaded["description"]) == ("translationese", "infodens feats")
    assert (loaded["attributes"][0], loaded["attributes"][-1]) == (("0", "REAL"), ("y", ["2.0", "10.0"]))
    np.testing.assert_allclose(np.array(loaded["data"], float), test, rtol=1e-5)

    lines = Path("out_trainFeats_feat_descrips.desc").read_bytes().decode().split("\r\n")
    assert lines[:4] == [
        "Feature Descriptors for config 1: ",
        "Feature 0: length",
        "Features 1 to 7: plain ngrams with arguments: -ngram 2 -cutoff 15:",
        "0: ('the', 'tea')",
    ]
    assert lines[-3:] == ["Hashed N-grams with hash size 7.", "Feature 15: word length", ""]


TAGS = "-pos_train tags.train -pos_test tags.test"
PROCESSED = TAGS.replace("pos_", "proc_")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lines", "more", "width"),
    [
        (f"1\n2: a,o\n3: -pos_tags N {TAGS}\n10\n11\n12: -pos_tags N,V {TAGS}", "", 6),
        (
            f"5: -ngram 1 {PROCESSED}\n6: {PROCESSED} -train tags.test\n7: -cutoff 15\n4: -train a.test",
            "",
            2 + 2 + 9 + 5,
        ),
        (f"17\n18: {TAGS} -pos_corpus tags.test\n20: -ngram 2\n21: {TAGS}\n77", "", 9),
        ("17\n20", "training corpus: a.test\n[Settings]\nsrilm: nowhere/", 3 + 1),
        ("17\n20", "[Settings]\nsrilm: nowhere/\nkenlm: nowhere/\nthreads: 1", 2 + 2),
        ("19: -ngram 1 -n_quantiles 2\n33: 3\n801: -dim 4 -epochs 1", "", 3 + 3 + 4),
    ],
)
def test_every_feature_id(run, lines, more, width):
    status, _, err = run(features(lines, more))
    assert status == 0, err
    assert table("test").shape == (3, width + 1)
    assert np.abs(table("train")[:, :-1]).max() == 1


@pytest.mark.slow
def test_fasttext_is_saved_and_loaded(run):
    run(features("801: -dim 4 -epochs 1 -wordNgrams 2 -save vectors"))
    first = table("test")
    assert run(features("801: -load vectors"))[0] == 0
    np.testing.assert_array_equal(np.sign(table("test")), np.sign(first))


def test_configs_side_by_side_each_with_its_own_test_file_and_matrices(run, write):
    write("b.train", "x y\n" * 30)
    write("b.test", "x\nx y z\n\n")
    write("more.train", "# a comment\n" + "7 1:2 3:4\n" * 30)
    write("more.test", "7 1:1\n" * 3)
    first = f"{INPUT}train feats: more.train\ntest feats: more.test\n[Features]\n10\n"
    assert run(first, features("10").replace("a.t", "b.t"))[0] == 0
    np.testing.assert_allclose(table("test")[:, 1:5], [[0.5, 0, 0, 0.5], [0.5, 0, 0, 1.5], [0.5, 0, 0, 0]])


@pytest.mark.slow
def test_every_classifier_reports_and_is_persisted(run, monkeypatch):
    monkeypatch.setitem(_CLASSIFIERS["SVC_rbf"][0], "costs", (1.0, 10.0))  # the whole grid is slow
    arguments = {
        "SVC_linear": ": -cv 2 -rank 2",
        "Keras_MLP": ": -hidden_layers 9,8 -epochs 30 -batch_size 2 -dropout 0",
    }
    names = "\n".join(name + arguments.get(name, "") for name in _CLASSIFIERS)
    output = "[Output]\nclassifier report: report.txt\npersist models: v1.bin\n"
    status, out, err = run(f"{INPUT}{output}[Features]\n4\n[Classifiers]\n{names}\n")
    assert status == 0, err
    assert out == Path("report.txt").read_text()
    assert re.findall(r"^(\w+):$", out, re.MULTILINE) == list(_CLASSIFIERS)
    number = r"[\d.e-]+"
    assert re.match(
        rf"Logistic_regression:\nAccuracy: {number}\nPrecision: {number}\nRecall: {number}\nF-score: {number}\n\nSVC",
        out,
    )
    assert re.search(
        rf"Average MAE: {number}\nAverage MSE: {number}\nAverage Pearson's r: \({number}, {number}\)\n\n", out
    )
    ranked = ast.literal_eval(re.search(r"feature index:\n(.*)\nSVC_rbf:", out)[1])
    assert ranked == [(0, pytest.approx(np.log(2))), (1, pytest.approx(np.log(2)))]
    assert type(joblib.load("DecisionTree_v1.bin")).__name__ == "DecisionTreeClassifier"
    assert lingtext.load("Keras_MLP_v1.bin").predict(TRAIN[:2]) == ["2.0", "10.0"]


def test_predict_mode(run, write):
    write("new", "the tea was hot\na cold pie , sadly\n")
    ini = features("4").replace("test file = a.test\ntest classes: classes.test", "predict file: new")
    assert run(f"{ini}[Classifiers]\nDecision_tree\nLogistic_regression\n")[1].startswith(
        "Predicted with classifier: Decision_tree\n"
    )
    assert Path("new_predicted_Logistic_regression.label").read_text() == f"{2:.18e}\n{10:.18e}\n"
    assert table("test")[:, -1].tolist() == [2, 10]


@pytest.mark.parametrize(
    ("ini", "message"),
    [
        (features("34"), "0.ini: feature 34: there is no such feature"),
        (features("4: -size 3"), "feature 4: unrecognized arguments: -size 3"),
        (features("33: 50%"), "'%' must be followed"),
        (features("1\n  more"), "0.ini: "),
        (features("1", "train file: b"), "more than once"),
        (features("1", "predict file: a.test"), "not both"),
        (features("5", "language: deu"), "pre-tagged"),
        (features("1").replace("[Input]", "[input]"), "no [Input] section"),
        (features("1").replace("classes.test", "classes.train"), "a.test has 3 lines, but classes.train has 30"),
        (features("1").replace("classes.test", "a.test"), "a.test, line 1: the label 'hot tea' is not a number"),
        (features("1").replace("a.test", "gone"), "gone: no such file"),
        (features("1").replace("arff", "xml"), "one or more of libsvm, csv and arff"),
        (features("1") + "[Classifiers]\nsvc_linear", "no such classifier"),
    ],
)
def test_mistakes_fail_with_one_line(run, ini, message):
    status, _, err = run(ini)
    assert (status, err.count("\n")) == (1, 1)
    assert message in err


def test_the_originals_example_runs_as_it_is(real_data, cli, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(shutil.copytree(real_data / "other/infodens", tmp_path / "copy", copy_function=shutil.copyfile))
    for folder in (".", "data"):
        Path(folder).chmod(0o755)
    status, out, err = cli("infodens", "example.ini")
    assert status == 0, err
    assert "the training corpus is the training file" in caplog.text
    assert re.findall(r"^(\w+):$", out, re.MULTILINE) == ["Logistic_regression", "SVC_linear", "Keras_MLP"]
    assert len(list(Path().glob("sample_*Feats*"))) == 7


@pytest.mark.parametrize("key", ["classifier report: NAME", "persist models: NAME", "output features: NAME csv"])
def test_too_long_an_output_name_is_refused_before_training(run, key):
    name = "n" * (256 if "report" in key else 250)
    status, out, err = run(f"{INPUT}[Output]\n{key.replace('NAME', name)}\n[Features]\n10\n[Classifiers]\nSVC_linear\n")
    assert (status, out) == (1, "") and "bytes, and the most is 255" in err
