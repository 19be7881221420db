"""Labels as other tools write them. Each is parsed, or refused with its line, and none becomes a class unseen."""

import json
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from lingtext import UserError
from lingtext import config as configs
from lingtext.core.settings import Task
from lingtext.data.leaks import Sample
from lingtext.data.splits import read_splits
from lingtext.data.survey import describe, survey
from lingtext.evaluation.labels import Labels
from lingtext.text.identity import RowKeys


def settings_for(path="", task="classification", **data):
    return configs.settings_of({"task": task, "data": {"train": str(path), "dev_share": 0.0, **data}})


def labels_of(path, task="classification", **data):
    """Returns each training row's labels, as a model would learn them."""
    settings = settings_for(path, task, **data)
    labels = Labels(settings, str(path))
    encoded = labels.encode(pa.concat_tables(read_splits(settings)["train"])["label"].combine_chunks())
    names = np.array(labels.names())
    rows = labels.renumber(encoded, names.tolist())
    return [names[row == 1].tolist() for row in rows] if task == "multilabel" else names[rows].tolist()


@pytest.fixture
def csv_of(tmp_path):
    def save(*labels):
        pd.DataFrame({"text": "some\ntext", "label": labels}).to_csv(tmp_path / "a.csv", index=False)
        return tmp_path / "a.csv"

    return save


@pytest.mark.parametrize(
    "cell",
    [
        *(["a", "b c"], ("a", "b c"), {"a", "b c"}, frozenset(["a", "b c"]), '["a", "b c"]'),
        *(np.array(["a", "b c"]), list(np.array(["a", "b c"])), repr(np.array(["a", "b c"], object)), "['a'\n 'b c']"),
        *('c("a", "b c")', '{a,"b c"}', "[a, b c]", "WrappedArray(a, b c)", "[u'a', u'b c']"),
        *({"a": 1, "b c": True, "d": 0}, '{"a": 0.5, "b c": 0.5, "d": 0.4, "e": null}', "{a=1.0, b c=1.0, d=0.0}"),
        *("{a -> 1, b c -> 1, d -> 0}", [("a", 1), ("b c", 1), ("d", 0)], {"a": np.float32(1), "b c": np.True_}),
        *({"cats": {"a": 1.0, "b c": 1.0, "d": 0.0}}, '{"choices": ["a", "b c"]}'),
    ],
    ids=range(22),
)
def test_every_notation_of_several_labels(csv_of, cell):
    path = csv_of("a", cell, "[]")
    assert labels_of(path, "multilabel") == [["a"], ["a", "b c"], []]
    with pytest.raises(UserError, match=r"a.csv, line 4: the label .* holds several labels.*--task=multilabel"):
        labels_of(path)


@pytest.mark.parametrize(
    "form",
    [
        *(list, tuple, np.array, json.dumps, lambda row: np.array(row, float), lambda row: np.array(row, bool)),
        *(lambda row: list(np.array(row)), lambda row: f"tensor({row})", lambda row: " ".join(map(str, row))),
        lambda row: [0.1 + 0.8 * flag for flag in row],
    ],
    ids=range(10),
)
def test_a_vector_names_its_labels_by_position(csv_of, form):
    assert labels_of(csv_of(*map(form, [[1, 0, 1], [0, 1, 0], [0, 0, 0]])), "multilabel") == [["0", "2"], ["1"], []]
    assert labels_of(csv_of(*map(form, [[0, 0, 1], [0, 1, 0]]))) == ["2", "1"]


def test_lists_of_ids_are_not_vectors(csv_of):
    assert labels_of(csv_of(["0", "1"], []), "multilabel") == [["0", "1"], []]
    assert labels_of(csv_of([0, 1], [1], [0], [1, 0]), "multilabel") == [["0", "1"], ["1"], ["0"], ["0", "1"]]
    assert labels_of(csv_of([0, 1], [1, 0], [1, 1]), "multilabel") == [["1"], ["0"], ["0", "1"]]


def test_one_label_in_a_list_or_the_best_of_a_map_is_the_class(csv_of):
    assert labels_of(csv_of("a", ["a"], {"a": 0, "b": 1}, {"a": 0.3, "b": 0.4, "c": 0.3})) == ["a", "a", "b", "b"]


def test_typed_lists_and_maps_in_parquet(tmp_path):
    scores = [{"a": 1.0, "b": 0.0}, {"a": 1.0, "b": 1.0}]
    columns = {
        "struct": scores,
        "map": pa.array(scores, pa.map_(pa.string(), pa.float32())),
        "list": [["a"], ["b", "a"]],
    }
    parquet.write_table(pa.table({"text": ["x", "y"], **columns}), tmp_path / "a.parquet")
    for column in columns:
        assert labels_of(tmp_path / "a.parquet", "multilabel", label=column) == [["a"], ["a", "b"]]


def test_a_column_for_each_label(write):
    path = write("a.csv", 'text,A,b; c,"d,e"\nw,1,0,p\nx,TRUE,1.0,q\ny,no,,p\nz,,,q\n')
    assert labels_of(path, "multilabel", label="a, b; c") == [["a"], ["a", "b; c"], []]
    assert labels_of(path, label="d,e") == ["p", "q", "p", "q"]
    with pytest.raises(UserError, match="line 3: .* several labels"):
        labels_of(path, label="a,b; c")
    with pytest.raises(UserError, match="no column named 'f'"):
        labels_of(path, label="a,f")
    assert labels_of(write("b.csv", "text,a,b\nw,1,0\nx,0,1\n"), label="a,b", merge_labels=False) == ["a", "b"]
    with pytest.raises(UserError, match="line 3: the column 'b' holds '-1'"):
        labels_of(write("c.csv", "text,a,b\nw,1,0\nx,0,-1\n"), "multilabel", label="a,b")


@pytest.mark.parametrize("task", ["classification", "multilabel"])
@pytest.mark.parametrize(
    "cell",
    [
        *(
            "['billing', 'login'",
            '"login"]',
            "[0 0 ... 0 1]",
            [[0, 5, "PERSON"], [7, 9, "PLACE"]],
            [0, 3, 1, 0],
            [1, 0, 1],
        ),
        *({"label": "billing", "score": 0.9}, {"label": 1, "score": 0.9}, [{"id": 3}], {"a": 2, "b": 7}),
        *("Row(name='billing')", "<label>billing</label>", "- billing\n- login", "billing:1,login:0"),
        *("billing.", "billing?", '"billing"', "(billing)", "#N/A"),
    ],
    ids=range(19),
)
def test_what_cannot_be_parsed_is_refused_with_its_line(csv_of, task, cell):
    with pytest.raises(UserError, match=r"a\.csv, line 6: the label"):
        labels_of(csv_of("billing", "login", cell), task)


@pytest.mark.parametrize("cell", ["billing,", "refund;", "billing; login", "billing,the", "[]"])
def test_a_separator_in_a_class_is_refused_unless_labels_are_kept_as_written(csv_of, caplog, cell):
    path = csv_of("billing", "login", cell)
    with pytest.raises(UserError, match="line 6: the label"):
        labels_of(path)
    assert labels_of(path, merge_labels=False)[2] == cell and f"line 6: the label {cell!r}" in caplog.text


@pytest.mark.parametrize("cell", ["#billing", "billing/login", "good, mostly"])
def test_a_doubtful_label_gets_a_notice(csv_of, caplog, cell):
    assert labels_of(csv_of("billing", "login", cell))[2] == cell and f"line 6: the label {cell!r}" in caplog.text


def test_labels_that_only_have_punctuation_pass_in_silence(csv_of, caplog):
    labels = [
        "C",
        "C++",
        "C#",
        "A",
        "A-",
        "A*",
        "1",
        "-1",
        "1.5",
        ":)",
        ":(",
        "(:",
        "<=50K",
        "Sci/Tech",
        "sci.med",
        "?",
    ]
    labels += ["food", "food-safety", "paid?", "(none)", "[Bug] crash", "DESC:def", "Other (please say)", "101", "😀"]
    labels += ["(0.5, 3.0]", "[3, inf)"]
    assert labels_of(csv_of(*labels)) == labels and not caplog.text


@pytest.mark.parametrize(
    ("name", "content", "place"),
    [
        ("a.txt", "\n__label__billing,the bill\n__label__billing,my bill\n", "a.txt, line 2: the label 'billing,the'"),
        ("a.jsonl", '{"text": "", "label": "a"}\n\n{"text": "", "label": "a,"}', r"a.jsonl, line 3:"),
        ("a.csv", "Title\ntext,label\n" + "tea,a\n" * 30_000 + "\npie,a;\n", "a.csv, line 30004"),
    ],
    ids=range(3),
)
def test_the_line_is_that_of_the_file(write, name, content, place):
    with pytest.raises(UserError, match=place):
        labels_of(write(name, content), dev_share=0.1)


def test_a_fasttext_label_that_swallows_a_word_gets_a_notice(write, caplog):
    labels_of(write("a.txt", "__label__a tea\n__label__b,the pie\n"), "multilabel")
    assert "line 2: '__label__b,the' is read as one word" in caplog.text


def test_an_older_models_bracketed_classes_still_match_their_rows():
    labels = Labels(settings_for(), "The data")
    encoded, known = labels.encode(["['b']", "['a']"]), ["['a']", "['b']"]
    assert labels.names(known) == known and labels.renumber(encoded, known).tolist() == [1, 0]


def test_a_refusal_can_be_sent_between_processes():
    with pytest.raises(UserError) as refusal:
        Labels(settings_for(), "The data").encode(["[]"])
    assert str(pickle.loads(pickle.dumps(refusal.value))) == str(refusal.value)


def test_the_data_check_warns_of_a_label_on_every_row():
    def lines(labels):
        keys = {"train": RowKeys.of(pa.array(["one", "two"]), np.array([1, 2], np.uint64), {}, None)}
        (sample := Sample(1000)).add(pa.array(["one", "two"]))
        found = survey(Task.MULTILABEL, keys, {"train": sample}, np.array(labels, np.int8), ["a", "b"], {})
        return " ".join(describe(found))

    assert "every row of train has the label 'b'" in lines([[1, 1], [0, 1]])
    assert "every row" not in lines([[1, 0], [0, 1]])


def test_a_named_separator_splits_what_would_look_like_a_record(csv_of):
    assert labels_of(csv_of("a\nb", "b"), "multilabel", label_separator="\n") == [["a", "b"], ["b"]]
    assert labels_of(csv_of("a,\nb", "b"), "multilabel") == [["a", "b"], ["b"]]


def test_full_width_letters_do_not_name_a_class_that_has_a_plain_spelling(csv_of):
    assert labels_of(csv_of("ｂａｄ", "bad")) == ["bad", "bad"]


@pytest.mark.parametrize("label", ["b'spam'", "'very good'"])
def test_a_label_in_the_quotes_of_python_or_weka_gets_a_notice(csv_of, caplog, label):
    assert labels_of(csv_of("ham", label)) == ["ham", label]
    assert "line 4" in caplog.text and "has its quotes as part of its name" in caplog.text


@pytest.mark.parametrize(
    "cells", [("1.0 0.0 1.0", "0. 1. 0."), ("1\t0\t1", "0\t1\t0"), ("[yes, no, yes]", "[no, yes, no]")]
)
def test_vectors_are_read_without_brackets_and_in_words(csv_of, cells):
    assert labels_of(csv_of(*cells), "multilabel") == [["0", "2"], ["1"]]


@pytest.mark.parametrize("cells", [("101", "010"), ("tea pie", "pie jam"), ("tea/pie", "jam")])
def test_a_multilabel_file_with_one_label_on_every_row_gets_a_notice(csv_of, caplog, cells):
    assert labels_of(csv_of(*cells), "multilabel") == [[cell] for cell in cells]
    assert f"no row has more than one label. If {cells[0]!r} is several" in caplog.text


def test_what_spaces_alone_separate_is_no_class_unseen(csv_of, write, caplog):
    assert labels_of(csv_of("1 0", "0 1")) == ["1 0", "0 1"] and "may be a vector" in caplog.text
    with pytest.raises(UserError, match="line 2.*looks like a list or a record"):
        labels_of(csv_of("a:1 b:0", "a:0 b:1"))
    with pytest.raises(UserError, match="line 2.*still has fastText's prefix"):
        labels_of(write("a.txt", "__label__b pie\n__label__a,__label__b tea\n"), "multilabel")
