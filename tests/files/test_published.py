"""Data sets as they are published: classes in the names of files, and splits under the keys of a JSON file."""

import gzip
import json
import shlex

import pytest

from lingtext.core.errors import UserError
from lingtext.data.sources import Source
from lingtext.files.table import Dialect

LINES = "tea\npie\n"
TABLE = "id,text\n1,tea\n2,pie\n"


@pytest.fixture
def folder(write, tmp_path):
    """Writes files with the same content, and returns their folder."""

    def make(names, content):
        for name in names:
            write(f"in/{name}", gzip.compress(content.encode()) if name.endswith(".gz") else content)
        return str(tmp_path / "in")

    return make


def examples(name, **options):
    return list(Source(str(name), **options).examples())


@pytest.mark.parametrize(
    ("names", "content", "labels"),
    [
        (["ham.csv", "spam.csv.gz"], TABLE, ["ham", "spam"]),
        (["ham/part-0.csv", "ham/part-1.csv", "spam/part-0.csv"], TABLE, ["ham", "ham", "spam"]),
        (["data/ham.csv", "data/spam.csv"], TABLE, ["ham", "spam"]),
        (["neg.txt", "pos.txt.gz"], LINES, ["neg", "pos"]),
        (["rt-polarity.neg", "rt-polarity.pos"], LINES, ["neg", "pos"]),
        (["train_neg.txt", "train_pos.txt"], LINES, ["neg", "pos"]),
        (["neg.dev", "pos.dev"], LINES, ["neg", "pos"]),
        (["rec.autos", "sci.med"], LINES, ["rec.autos", "sci.med"]),
        (["not_spam.txt", "spam.txt"], LINES, ["not_spam", "spam"]),
        (["бизнес.txt", "спорт.txt"], LINES, ["бизнес", "спорт"]),
    ],
)
def test_labels_come_from_the_names_of_files_or_folders(folder, names, content, labels):
    root, expected = folder(names, content), [(text, label) for label in labels for text in ("tea", "pie")]
    assert examples(root) == examples(shlex.join(f"{root}/{name}" for name in names)) == expected


def test_a_readme_and_blank_lines_are_no_examples_and_mentions_are_no_labels(folder, write):
    write("in/data.README.1.0.txt", "About\nthis\n")
    root = folder(["neg.txt", "pos.txt"], "@air late again\r\n\r\n@air, thank you\r\n")
    assert examples(root) == [
        (text, label) for label in ("neg", "pos") for text in ("@air late again", "@air, thank you")
    ]


def test_files_with_labels_of_their_own_keep_them(folder, write, tmp_path):
    assert examples(folder(["a.txt", "b.txt"], "__label__x tea\n")) == [("tea", "x")] * 2
    write("tables/ham.csv", "text,label\ntea,x\n"), write("tables/spam.csv", "text\npie\n")
    with pytest.raises(UserError, match="spam.csv has no column named 'label'"):
        examples(tmp_path / "tables")


@pytest.mark.parametrize(
    ("names", "content", "message"),
    [
        (["part-0.csv", "part-1.csv"], TABLE, "one table in parts"),
        (["a/part-0-3fa9.csv", "a/part-1-c07b.csv"], TABLE, "one table in parts"),
        (["year=1/a.csv", "year=2/a.csv"], TABLE, "one table in parts"),
        (["train.csv", "test.csv"], TABLE, "splits"),
        (["train/ham.csv", "test/ham.csv"], TABLE, "splits"),
        (["may.csv", "june.csv"], "text,Category\ntea,x\n", "--label=Category"),
        (["text.txt", "labels.txt"], LINES, "label=labels.txt"),
        (["imdb.txt", "yelp.txt"], "tea\t1\npie\t0\n", "--columns=text,label"),
        (["anna.txt", "bob.txt"], "tea\n", "files of one line"),
        (["ham/a.csv", "b.csv"], TABLE, "b.csv is in no class's folder"),
    ],
)
def test_names_that_may_not_be_classes_are_refused_until_they_are_chosen(folder, names, content, message):
    with pytest.raises(UserError, match=message):
        examples(root := folder(names, content))
    assert examples(root, label="file")


def test_documents_that_a_pattern_names_are_not_taken_for_lines_nor_splits_for_classes(folder):
    root = folder(["train/neg.txt", "train/pos.txt", "test/neg.txt", "test/pos.txt"], LINES)
    with pytest.raises(UserError, match="holds splits, not classes"):
        examples(root)
    folder(["docs/neg/a.txt", "docs/neg/b.txt", "docs/pos/c.txt"], LINES)
    with pytest.raises(UserError, match="If each file is a text, name the folder"):
        examples(f"{root}/docs/*/*.txt")
    assert len(examples(f"lines:{root}/docs/*/*.txt")) == 6


def test_a_slip_in_the_label_column_does_not_make_the_names_labels(folder):
    with pytest.raises(UserError, match="no column named 'kidn'"):
        examples(folder(["may.csv", "june.csv"], "text,kind\ntea,x\n"), label="kidn")


def test_the_user_chooses_between_file_and_folder_and_between_lines_and_documents(folder):
    root = folder(["books/neg.txt", "books/pos.txt", "films/pos.txt"], LINES)
    assert examples(root) == [("tea\npie", label) for label in ("books", "books", "films")]
    assert examples(root, label="file") == [("tea\npie", label) for label in ("neg", "pos", "pos")]
    assert examples(f"lines:{root}")[::2] == [("tea", label) for label in ("books", "books", "films")]
    assert examples(f"lines:{root}", label="file")[::2] == [("tea", label) for label in ("neg", "pos", "pos")]
    assert examples(f"documents:{root}/books") == [("tea\npie", "neg"), ("tea\npie", "pos")]
    assert examples(f"{root}/books/neg.txt", label="file") == [("tea", "neg"), ("pie", "neg")]


@pytest.mark.parametrize(
    ("suffix", "content", "prefix"), [("csv", "text\ntea\n", ""), ("txt", "tea", ""), ("txt", "tea", "lines:")]
)
@pytest.mark.parametrize("label", ["label", "folder"])
def test_a_group_may_be_the_file_its_folder_or_its_name(folder, suffix, content, prefix, label):
    root = folder([f"easy/2020/moon.{suffix}", f"hard/2020/moon.{suffix}", f"hard/sun.{suffix}"], content)
    assert examples(prefix + root, label=label, columns=["file", "folder", "file_name"]) == [
        ("tea", "easy", f"easy/2020/moon.{suffix}", "easy/2020", "moon"),
        ("tea", "hard", f"hard/2020/moon.{suffix}", "hard/2020", "moon"),
        ("tea", "hard", f"hard/sun.{suffix}", "hard", "sun"),
    ]


def test_a_column_of_a_table_comes_before_its_path(folder):
    root = folder(["ham.csv", "spam.csv"], "text,file\ntea,x\n")
    assert examples(root, columns=["file"]) == [("tea", "ham", "x"), ("tea", "spam", "x")]


def test_renaming_a_file_changes_the_digest_only_if_it_changes_a_label(write, tmp_path):
    for name, content, is_changed in (("own", "text,label\ntea,x\n", False), ("named", TABLE, True)):
        write(f"{name}/ham.csv", content), write(f"{name}/spam.csv", content)
        before = Source(str(tmp_path / name)).digest()
        (tmp_path / name / "spam.csv").rename(tmp_path / name / "junk.csv")
        assert (Source(str(tmp_path / name)).digest() != before) == is_changed


ROWS = {"train": [("hot tea", "drink"), ("a pie", "food"), ("milk", "drink")], "test": [("jam", "food")]}


@pytest.mark.parametrize(
    "table",
    [
        lambda rows: rows,
        lambda rows: [row[::-1] for row in rows],
        lambda rows: [("label", "text"), *(row[::-1] for row in rows)],
        lambda rows: [{"text": text, "label": label} for text, label in rows],
        lambda rows: dict(zip(["text", "label"], zip(*rows, strict=True), strict=True)),
    ],
)
def test_a_key_of_a_json_file_is_a_source(write, table):
    path = write("a.json", json.dumps({"version": 1, **{key: table(rows) for key, rows in ROWS.items()}}, indent=1))
    assert examples(f"{path}:test") == ROWS["test"]
    assert examples(f"{path}:train+test") == ROWS["train"] + ROWS["test"]
    assert list(Source(f"{path}:test").texts()) == ["jam"]
    assert Source(f"{path}:test").digest() != Source(f"{path}:train").digest()
    with pytest.raises(UserError, match="no table under the key 'dev'. It has train, test"):
        examples(f"{path}:dev")
    with pytest.raises(UserError, match="several tables: train, test. Name one as in .*a.json:test"):
        examples(path)


def test_a_bad_row_under_a_key_is_named_and_the_file_may_be_larger_than_a_line(write):
    path = write("a.json", json.dumps({"train": [["tea", "x"]] * 300_000, "test": [["pie", "y"], ["jam"]]}))
    assert len(examples(f"{path}:train", dialect=Dialect(columns=["text", "label"], longest_line=1000))) == 300_000
    with pytest.raises(UserError, match="a.json:test, record 2 is not 2 cells"):
        examples(f"{path}:test")
