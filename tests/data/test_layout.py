"""What a run's files imply: the splits under a JSON file's keys, and the names of numbered labels."""

import json

import pytest

from lingtext.core.errors import UserError
from lingtext.core.overrides import changed
from lingtext.core.settings import Settings
from lingtext.data.layout import implied, spelt_out
from lingtext.evaluation.labels import Labels


def settings_with(task="classification", **data):
    return changed(Settings(), {"task": task} | {f"data.{key}": str(value) for key, value in data.items()})


@pytest.fixture
def keyed(write):
    def make(*keys, **others):
        return write("a.json", json.dumps({key: [[f"text of {key}", "x"]] for key in keys} | others))

    return make


def test_the_keys_of_a_json_file_become_the_splits(keyed, caplog):
    path = keyed("oos_val", "val", "train", "oos_test", "test", "oos_train", "extra", "train_val")
    data = (settings := spelt_out(settings_with(train=path))).data
    assert (data.train, data.dev) == (f"{path}:train+oos_train", f"{path}:oos_val+val")
    assert data.test == f"{path}:oos_test+test"
    assert "Not read: extra, train_val." in caplog.text and spelt_out(settings) == settings


def test_a_split_that_is_given_or_has_no_labels_is_not_taken_from_the_keys(keyed, caplog):
    path = keyed("train", "dev", test=[{"text": "tea"}])
    assert implied(settings_with(train=path, dev="other.csv")) == {"data.train": f"{path}:train"}
    assert "Not read: dev, test." in caplog.text
    assert implied(settings_with(train=f"{path}:train")) == {}
    assert implied(settings_with(train="other.csv", dev=path)) == {"data.dev": f"{path}:dev"}
    with pytest.raises(UserError, match="no key for train"):
        implied(settings_with(train=keyed("dev", "test")))


@pytest.fixture
def named(write):
    def make(names, labels, task="classification"):
        rows = write("a.tsv", "text\tlabel\n" + "".join(f"tea\t{label}\n" for label in labels))
        return spelt_out(settings_with(task, train=rows, label_names=write("names, all.txt", names)))

    return make


@pytest.mark.parametrize(
    ("names", "labels", "first"),
    [
        ("World\nArts, Music\nSci/Tech\n", [1, 2, 3], 1),
        ("World\nArts, Music\nSci/Tech", [3], 1),
        ("\ufeffWorld\r\nArts, Music \r\nSci/Tech\r\n\r\n", ["0.0", "1.0"], 0),
        ("2\tSci/Tech\t_note_\t\n0\tWorld\n1\tArts, Music\n", [1], 0),
        ('id,name\n1,World\n2,"Arts, Music"\n3,Sci/Tech\n', [1], 1),
        ('code,meaning,\n"0","World",\n"1.0","Arts, Music",\n"2","Sci/Tech",\n', [0, 1], 0),
        ('World\n"Arts, Music"\nSci/Tech\n', [0, 1], 0),
        ("1 World\n2 Arts, Music\n3 Sci/Tech\n", [1], 1),
        ("World\t5\nArts, Music\t6\nSci/Tech\t7\n", [5], 5),
        ('["World", "Arts, Music", "Sci/Tech"]', [0], 0),
        ('{"id2label": {"0": "World", "1": "Arts, Music", "2": "Sci/Tech"}}', [1], 0),
        ('{"World": 1, "Arts, Music": 2, "Sci/Tech": 3}', [1], 1),
    ],
)
def test_names_are_numbered_by_their_file_or_by_the_labels(named, names, labels, first):
    settings = named(names, labels)
    assert settings.data.label_names == (f"{first}=World", f"{first + 1}=Arts, Music", f"{first + 2}=Sci/Tech")
    assert spelt_out(settings) == settings


def test_a_name_may_start_with_a_number(named):
    assert named("1 star\n2 stars\n3 stars\n", [0, 2]).data.label_names == ("0=1 star", "1=2 stars", "2=3 stars")


@pytest.mark.parametrize(
    ("names", "labels", "message"),
    [
        ("a\nb\nc\n", [1, 2], "may count from 0 or from 1"),
        ("a\nb\n", [0, 1, 2], "2 names, and the labels run from 0 to 2"),
        ("label\na\nb\n", [0, 1], "'label' is a header"),
        ("Kinds of news:\na\nb\n", [0, 1], "is a header"),
        ("1\n2\n", [0, 1], "another number"),
        ("0\ta\n0\tb\n", [0], "same number"),
        ("0\ta\nb\n", [0], "on some lines only"),
        ("a\nb\n", ["a", "b"], "no label in the data is a number"),
        ("\n", [0], "no names"),
    ],
)
def test_names_that_could_shift_the_labels_are_refused(named, names, labels, message):
    with pytest.raises(UserError, match=message):
        named(names, labels)


def test_numbers_and_names_are_the_same_labels_and_other_numbers_are_refused(named):
    labels = Labels(named("joy\nfear\nanger\n", ["0,2", "1"], "multilabel"), "a.tsv")
    assert labels.parse(["0,2", "1", "[2]", "joy;0"]) == [["joy", "anger"], ["fear"], ["anger"], ["joy"]]
    with pytest.raises(UserError, match="'1,3' has a number without a name"):
        labels.parse(["1,3"])
