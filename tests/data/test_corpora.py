import collections
import dataclasses
import gzip
import io
import tarfile
import zipfile

import pytest

from lingtext import UserError
from lingtext.core.storage import file_digest
from lingtext.data import resources
from lingtext.data.corpora import CORPORA, escapes, semeval, sentiment140
from lingtext.data.sources import Source


@pytest.fixture
def publish(tmp_path, monkeypatch, write):
    """Puts made-up content in the place of a published file."""
    monkeypatch.setenv("LINGTEXT_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv("LINGTEXT_CACHE_DIR", str(tmp_path / "cache"))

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


@pytest.mark.slow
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
    assert not sentiment140.is_sample("train")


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


def test_the_sentiment140_shards_are_a_sample(publish):
    publish("sentiment140/train_en-01.csv", "0,shut\n")
    assert [sentiment140.is_sample(split) for split in ("train", "test")] == [True, False]


def csv_of(edition, split):
    return f'"2","{edition}","{split} row"\n'


def archive_of(name, splits=("test", "train")):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for split in splits:
            content = csv_of("packed", split).encode()
            member = tarfile.TarInfo(f"{name}_csv/{split}.csv")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


@pytest.fixture
def sample(publish, write):
    """Puts a made-up sample in the data folder, gzipped as the real ones are."""

    def sample(name):
        for split in ("train", "test"):
            path = f"zhang/{name}_csv/{split}.csv"
            publish(path, csv_of("sample", split))
            write(f"data/{path}", "").unlink()
            write(f"data/{path}.gz", gzip.compress(csv_of("sample", split).encode()))
        return CORPORA[name]

    return sample


def texts(corpus):
    return [text for split in corpus.SPLITS for text, _ in corpus.read(split)]


@pytest.mark.parametrize(
    ("unescape", "raw", "text"),
    [
        (escapes.plain, r"one\ntwo \"three\" either\or", 'one\ntwo "three" either\\or'),
        (escapes.yahoo, r"why\nC:&#92;new", "why\nC:\\new"),
        (escapes.yelp, r"caf\u00e9\n\"ok\" a\\n \ud83d\ude00 \ud83d \o/", 'café\n"ok" a\\n \U0001f600 ? \\o/'),
        (escapes.ag_news, r"a\new mill for \$5 or  #36;6", "a\nnew mill for $5 or $6"),
        (escapes.ag_news, "Jo #39;s  quot;tea quot;  amp; cake, off the ramp;", 'Jo\'s "tea" & cake, off the ramp;'),
        (escapes.ag_news, "#39;Tis &lt;b&gt;so&amp;hellip; #151;", "'Tis <b>so…—"),
    ],
)
def test_zhang_escapes_are_undone(unescape, raw, text):
    assert unescape(raw) == text


def test_a_full_copy_wins_over_the_sample_and_changes_the_digest(sample, publish, write):
    corpus, digests = sample("dbpedia"), set()

    def check(is_sample, expected):
        assert (corpus.is_sample("train"), corpus.is_sample("test"), texts(corpus)) == (is_sample, is_sample, expected)
        digests.add(corpus.resources("train")[0].sha256)

    check(True, ["train row", "test row"])
    write("data/zhang/dbpedia_csv/train.csv", csv_of("unpacked", "train"))
    check(True, ["train row", "test row"])  # half of the full corpus is not used
    write("data/zhang/dbpedia_csv/test.csv", csv_of("unpacked", "test"))
    check(False, ["unpacked train row", "unpacked test row"])
    write("data/zhang/dbpedia_csv/train.csv", csv_of("edited", "train"))
    check(False, ["edited train row", "unpacked test row"])
    publish("zhang/dbpedia_csv.tgz", archive_of("dbpedia"))
    check(False, ["packed train row", "packed test row"])
    assert len(digests) == 4


def test_a_full_copy_in_a_later_data_folder_wins(sample, write, tmp_path, monkeypatch):
    corpus = sample("amazon_review_full")
    for split in corpus.SPLITS:
        write(f"shared/data/zhang/amazon_review_full_csv/{split}.csv", csv_of("unpacked", split))
    monkeypatch.setattr("lingtext.data.corpora.zhang.data_dirs", lambda: [tmp_path / "data", tmp_path / "shared/data"])
    assert list(corpus.read("test")) == [("unpacked test row", "2 stars")]


def test_editions_are_never_mixed(sample, write, tmp_path):
    corpus = sample("yahoo_answers")
    write("data/zhang/yahoo_answers_csv/train.csv.gz", gzip.compress(csv_of("unpacked", "train").encode()))
    with pytest.raises(UserError, match="both the full corpus or both the sample"):
        corpus.resources("test")


def test_ag_has_one_test_file_for_both_editions(sample, publish, write):
    corpus = sample("ag_news")
    publish("zhang/ag_news_full/test.csv", csv_of("sample", "test"))
    assert corpus.is_sample("test")
    write("data/zhang/ag_news_csv/train.csv", csv_of("unpacked", "train"))
    assert (corpus.is_sample("test"), texts(corpus)) == (False, ["unpacked train row", "sample test row"])


def test_without_local_files_the_published_ones_are_named(publish):
    names = {name: CORPORA[name].resources("test")[0].addresses[0].rpartition("/")[2] for name in [*CORPORA][3:]}
    assert names == {name: f"{name}_csv.tgz" for name in names} | {"ag_news": "test.csv"}
    assert len(names) == 7 and not any(CORPORA[name].is_sample("train") for name in names)


def test_an_archive_is_streamed_and_a_short_one_gets_a_warning(publish, write, tmp_path, caplog):
    archive = write("data/zhang/ag_news_csv.tgz", archive_of("../../ag_news"))
    assert list(CORPORA["ag_news"].read("train")) == [("packed train row", "Sports")]
    assert "has 1 train rows, but the published corpus has 120000" in caplog.text
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [archive]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"dbpedia_csv.tgz": archive_of("dbpedia")}, "is not the published file"),
        ({"ag_news_csv.tgz": archive_of("ag_news")[:60]}, "is a damaged gzip file"),
        ({"ag_news_csv.tgz": archive_of("ag_news", ["test"])}, "does not hold train.csv"),
        ({"ag_news_csv/train.csv": "1,a,b\n0,a,b\n", "ag_news_csv/test.csv": ""}, "row 2 does not start with a class"),
    ],
)
def test_bad_zhang_files_are_refused(publish, write, files, message):
    for path, content in files.items():
        write(f"data/zhang/{path}", content)
    with pytest.raises(UserError, match=message):
        list(CORPORA[path.partition("_csv")[0]].read("train"))


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("ag_news", [55712, 7600]),
        ("dbpedia", [12038, 7600]),
        ("yelp_review_polarity", [9034, 3800]),
        ("yelp_review_full", [5992, 1000]),
        ("yahoo_answers", [49449, 9977]),
        ("amazon_review_full", [5000, 7600]),
        ("amazon_review_polarity", [4255, 2204]),
    ],
)
def test_the_zhang_samples_are_read_whole(real_data, name, rows):
    corpus = CORPORA[name]
    if not corpus.is_sample("train"):
        pytest.skip("the sample is not the edition at hand")
    train, test = (list(corpus.read(split)) for split in corpus.SPLITS)
    assert [len(train), len(test)] == rows
    assert {label for _, label in train} == {label for _, label in test} == set(corpus.LABELS)
    assert not [text for text, _ in train + test if " #39;" in text or "\\u00" in text or not text]
    listed = (real_data / f"zhang/{name}_csv/classes.txt").read_text().splitlines()
    assert len(listed) == len(corpus.LABELS) and (listed[0] == "1" or tuple(listed) == corpus.LABELS)


def test_the_treebank_is_catalogued(real_data):
    for part in ("train", "dev", "test"):
        assert resources.fetch(resources.catalogue()[f"pos/ud-english-ewt/en_ewt-ud-{part}.conllu"]).is_file()
