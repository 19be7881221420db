import collections
import dataclasses
import zipfile

import pytest

from lingtext.data import resources
from lingtext.data.corpora import semeval, sentiment140
from lingtext.data.sources import Source
from lingtext.storage import file_digest


@pytest.fixture
def publish(tmp_path, monkeypatch, write):
    """Puts made-up content in the place of a published file."""
    monkeypatch.setenv("LINGTEXT_DATA_DIR", str(tmp_path / "data"))

    def publish(path, content):
        known = resources.catalogue()
        changed = dataclasses.replace(known[path], sha256=file_digest(write(f"data/{path}", content)))
        monkeypatch.setitem(known, path, changed)

    return publish


def load(name, folder):
    import tensorflow_datasets as tfds

    import lingtext.data.builders  # noqa: F401

    splits, info = tfds.load(name, data_dir=folder, as_supervised=True, with_info=True)
    names = info.features["label"].names
    return {split: [(text.decode(), names[i]) for text, i in tfds.as_numpy(rows)] for split, rows in splits.items()}


def test_semeval_escapes_and_quotes_are_undone():
    assert semeval.clean('"Tea\\u002c it\\u2019s \\""fine\\"" and """"hot"""""\t') == 'Tea, it’s "fine" and "hot"'


def test_semeval_through_tfds(publish, tmp_path):
    for path in [path for path in resources.catalogue() if path.startswith("semeval/") and "task9" not in path]:
        publish(path, f'1\tpositive\t"open {path}\n1\tnegative\tshut"\t\n')
    sets = ["Twitter2013", "SMS2013", "Twitter2014", "LiveJournal2014", "Twitter2014Sarcasm"]
    publish("semeval/SemEval2014-task9-test-B-input.txt", "".join(f"NA\t1\tunknwn\tfrom {name}\n" for name in sets))
    publish("semeval/SemEval2014-task9-test-B-gold.txt", "".join(f"NA\t{name}\tneutral\n" for name in sets))
    splits = load("lingtext_semeval", tmp_path / "tfds")
    assert splits == {split: list(Source(f"semeval:{split}").examples()) for split in semeval.SPLITS}
    assert [label for _, label in splits["train"]] == ["positive", "negative"] * 2
    assert (splits["dev"], splits["sms"]) == ([("from Twitter2013", "neutral")], [("from SMS2013", "neutral")])


def test_sentiment140_from_the_authors_archive_through_tfds(publish, tmp_path):
    with zipfile.ZipFile(tmp_path / "archive.zip", "w") as archive:
        row = '"0","1","a date","NO_QUERY","desk","café\x85 shut, sadly"\n'
        archive.writestr("training.1600000.processed.noemoticon.csv", row.encode("latin-1"))
    publish("sentiment140/trainingandtestdata.zip", (tmp_path / "archive.zip").read_bytes())
    publish("sentiment140/testdata.manual.2009.06.14.csv", '"2","3","a date","tea","desk","tea at four"\n')
    expected = {"train": [("café\x85 shut, sadly", "negative")], "test": [("tea at four", "neutral")]}
    assert load("lingtext_sentiment140", tmp_path / "tfds") == expected


@pytest.mark.parametrize(
    ("source", "counts"),
    [
        ("semeval:dev", {"positive": 1572, "negative": 601, "neutral": 1640}),
        ("semeval:test", {"positive": 1038, "negative": 365, "neutral": 987}),
        ("sentiment140:test", {"positive": 182, "negative": 177, "neutral": 139}),
    ],
)
def test_the_papers_class_counts(real_data, source, counts):
    assert collections.Counter(label for _, label in Source(source).examples()) == counts


def test_no_published_row_is_lost_or_left_escaped(real_data):
    splits = {split: [text for text, _ in semeval.read(split)] for split in semeval.SPLITS}
    expected = {"train": 11338, "2017test": 12284, "2016test": 20632, "sms": 2093, "livejournal": 1142}
    assert {split: len(splits[split]) for split in expected} == expected
    assert not [text for texts in splits.values() for text in texts if "\\u002c" in text or '""' in text]
    assert sum(1 for _ in sentiment140.read("train")) in (1_200_000, 1_600_000)
