import gzip
import random

import numpy as np
import pytest

from lingtext import UserError
from lingtext.extraction import tools
from lingtext.text.needs import Need
from lingtext.text.vectors import read_vectors
from lingtext.workflow.run import prepare, train_and_evaluate

LINES = "tea 0.1 0.2\na\u00a0b 0.3 0.4\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("glove.txt", LINES),
        ("word2vec.txt", "2 2\n" + LINES),
        ("windows.vec", "\ufeff" + LINES.replace("\n", " \r\n")),
        ("glove.txt.gz", gzip.compress(LINES.encode())),
        (
            "word2vec.bin",
            b"2 2\ntea " + np.float32([0.1, 0.2]).tobytes() + b"a\xc2\xa0b " + np.float32([0.3, 0.4]).tobytes(),
        ),
        (
            "line_breaks.bin.gz",
            gzip.compress(b"2 2\ntea %s\na\xc2\xa0b %s\n" % tuple(map(bytes, np.float32([[0.1, 0.2], [0.3, 0.4]])))),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_every_layout_gives_the_same_table(write, name, content):
    vectors = read_vectors(write(name, content))
    assert vectors.words == ["tea", "a\u00a0b"]
    np.testing.assert_array_equal(vectors.table, np.float32([[0.1, 0.2], [0.3, 0.4]]))


@pytest.mark.parametrize("name", ["noise.txt", "noise.bin"])
def test_random_bytes_are_not_recognised(write, name):
    with pytest.raises(UserError, match="not recognised"):
        read_vectors(write(name, random.Random(0).randbytes(100)))


@pytest.mark.parametrize("line", ["c 1", "c 1 2 3", "c 1 nan", "c 1 x"])
def test_a_bad_line_is_named(write, line):
    with pytest.raises(UserError, match="line 3"):
        read_vectors(write("vectors.txt", f"a 1 2\nb 1 2\n{line}\nd 1 2\ne 1 2\n"))


def test_a_cut_off_file_is_refused(write):
    with pytest.raises(UserError, match="announces 3 vectors but holds 2"):
        read_vectors(write("vectors.txt", "3 2\n" + LINES))
    with pytest.raises(UserError, match="not recognised"):
        read_vectors(write("vectors.bin", b"2 1\ntea 1234pie 12"))


def test_published_glove_vectors(real_data):
    assert read_vectors(real_data / "other/glove.twitter.27B.25d.subset.txt.gz").table.shape == (13887, 25)


def test_a_size_that_differs_from_the_files_is_refused(write, small, tmp_path):
    with pytest.raises(UserError, match="vectors.size is 8, but .* has 2"):
        train_and_evaluate(small({"vectors.source": str(write("vectors.txt", LINES))}), tmp_path / "run")


@pytest.mark.slow
def test_skipgram_skips_test_texts_and_is_cached(write, small, monkeypatch):
    test = write("test.csv", "text,label\n@one Secret words!!!,positive\n")
    texts = write("texts.txt", "@two secret WORDS!!\n" * 9 + "green tea please\n" * 9 + "once\n")
    settings = {"data.test": str(test), "vectors.source": "skipgram", "vectors.texts": [str(texts)]}
    prepare(small(settings))
    monkeypatch.setattr(tools, "train_skipgram", None)
    vectors = tools.Toolbox(small(settings | {"seed": 5})).build(Need("vectors"))
    assert set(vectors.words) == {"green", "tea", "please", "<unk>"}
    assert vectors.table.shape == (4, 8)


@pytest.mark.slow
def test_vectors_of_an_older_trainer_are_not_taken_from_the_cache(write, small, monkeypatch):
    texts = write("texts.txt", "red wine please\n" * 9)
    settings = small({"vectors.source": "skipgram", "vectors.texts": [str(texts)]})
    toolbox = tools.Toolbox(settings)
    toolbox.build(Need("vectors"))
    digest = toolbox.digest(Need("vectors"))
    assert toolbox.is_cached(Need("vectors"))
    monkeypatch.setattr(tools, "_SKIPGRAM_VERSION", tools._SKIPGRAM_VERSION + 1)
    assert not toolbox.is_cached(Need("vectors")) and toolbox.digest(Need("vectors")) == digest


def test_a_binary_file_may_repeat_or_cut_a_word_but_its_numbers_must_be_finite(write):
    def binary(*entries):
        rows = b"".join(word + b" " + np.float32([value]).tobytes() for word, value in entries)
        return write("vectors.bin", b"%d 1\n" % len(entries) + rows)

    found = read_vectors(binary((b"tea", 1), (b"tea", 2), (b"caf\xc3", 3)))
    assert (found.words, found.table.tolist()) == (["tea", "caf\ufffd"], [[1], [3]])
    with pytest.raises(UserError, match="not finite"):
        read_vectors(binary((b"tea", np.nan)))
