"""The data check finds near-duplicates and telltale headers, and stays quiet about ordinary texts."""

import random
import string

import numpy as np
import pyarrow as pa
import pytest

from lingtext.core.settings import Task
from lingtext.data.leaks import Sample
from lingtext.data.survey import describe, survey
from lingtext.text.identity import RowKeys

LETTERS = {"latin": string.ascii_lowercase, "cyrillic": "абвгдежзиклмнопрстуф", "thai": "กขคงจฉชซญดตถทนบปผพฟมยรลว"}
CLASSES = ["easy", "middle", "hard"]


def texts_of(count, words, seed=0, script="latin"):
    """Returns lists of words, which follow Zipf's law."""
    spelling, choosing = random.Random(-1), random.Random(seed + 2)
    known = ["".join(spelling.choices(LETTERS[script], k=spelling.randint(2, 7))) for _ in range(2000)]
    chosen = choosing.choices(known, [1 / rank for rank in range(1, 2001)], k=count * words)
    return [chosen[start : start + words] for start in range(0, len(chosen), words)]


def checked(train, test=("tea",), labels=None, size=1 << 20):
    texts, samples = {"train": pa.array(train), "test": pa.array(test)}, {"train": Sample(size), "test": Sample(size)}
    for name, own in texts.items():
        for start in range(0, len(own), 100):
            samples[name].add(own[start : start + 100])
    keys = {name: RowKeys.of(own, np.ones(len(own), np.uint64), {}, None) for name, own in texts.items()}
    labels = np.arange(len(train), dtype=np.int32) % 3 if labels is None else labels
    return survey(Task.MULTILABEL if labels.ndim == 2 else Task.CLASSIFICATION, keys, samples, labels, CLASSES, {})


@pytest.mark.parametrize("script", LETTERS)
@pytest.mark.parametrize("words", [30, 200])
def test_edited_copies_are_counted_apart_from_exact_ones_and_from_new_texts(script, words):
    join = ("" if script == "thai" else " ").join
    train, new = texts_of(200, words, 0, script), texts_of(100, words, 1, script)
    edited = [[*text[:9], "edited", *text[10:]] for text in train[:20]] + [["fwd", *text] for text in train[20:40]]
    found = checked(list(map(join, train)), list(map(join, [*edited, *train[40:50], *new])))
    assert 38 <= found["near_copies"]["test"]["rows"] <= 40 and found["also_in_train"]["test"] == 10
    assert "rows of test are near-duplicates of a text of train" in describe(found)[-1]
    assert checked(list(map(join, train)), list(map(join, new)))["near_copies"]["test"]["rows"] == 0


def test_short_texts_that_differ_in_a_word_are_no_near_duplicates_and_their_openings_no_headers():
    openings = ["how do you say", "set a timer for", "tell me about"]
    texts = [f"{openings[row % 3]} {' '.join(words)}" for row, words in enumerate(texts_of(400, 2))]
    found = checked(texts[:300], texts[300:])
    assert found["near_copies"]["test"]["rows"] == 0 and not found["giveaways"]


def test_a_sample_that_holds_no_text_finds_nothing():
    found = checked(["tea " * 500] * 3, size=0)
    assert found["near_copies"]["test"] == {"rows": 0, "compared": 0, "with_train": 0} and describe(found)


def test_large_data_is_sampled_evenly_and_the_check_says_so():
    train = [" ".join(words) for words in texts_of(2000, 30)]
    found = checked(train, [f"{text} indeed" for text in train[-200:]], size=sum(map(len, train)) // 4)
    near = found["near_copies"]["test"]
    assert 420 < near["with_train"] < 560 and 30 < near["rows"] < 70 and near["compared"] == 200
    assert "of a text in a sample of 2" in describe(found)[-1]


@pytest.mark.parametrize(
    ("form", "words", "place", "example"),
    [
        ("Intermediate\n{}", 8, "header", "Intermediate"),
        ("Intermediate {}", 60, "header", "Intermediate"),
        ("[bug] {}", 4, "header", "[bug]"),
        ("From: {row}@example.com\r\nNewsgroups: sci.med\r\n\r\n{}", 200, "header", "Newsgroups: sci.med"),
        ("{}\n\nSent from my phone\n", 200, "footer", "Sent from my phone"),
        ("{} via the shop app", 8, "footer", "the shop app"),
    ],
)
@pytest.mark.parametrize("is_multilabel", [False, True])
def test_a_header_or_footer_of_one_class_is_reported(form, words, place, example, is_multilabel):
    texts = [" ".join(text) for text in texts_of(90, words)]
    marked = [form.format(text, row=row) if row % 3 == 1 else text for row, text in enumerate(texts)]
    found = checked(marked, labels=np.eye(3, dtype=np.int8)[np.arange(90) % 3] if is_multilabel else None)
    assert found["giveaways"] == [{"label": "middle", "place": place, "example": example, "share": 1.0}]
    assert example in describe(found, may_quote=True)[-1] and example not in describe(found)[-1]
    assert not checked([form.format(text, row=row) for row, text in enumerate(texts)])["giveaways"]


def test_many_signatures_give_a_class_away_together_unless_the_classes_share_them():
    texts = [" ".join(text) for text in texts_of(300, 40)]
    own, shared = ([f"{text}\n--\nWriter {row % writers}" for row, text in enumerate(texts)] for writers in (30, 31))
    assert {(each["label"], each["place"]) for each in checked(own)["giveaways"]} == {(c, "footer") for c in CLASSES}
    assert not checked(shared)["giveaways"]
