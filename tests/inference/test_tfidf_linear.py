"""The quick ways of the `default` config give what the general ways do."""

import collections
import dataclasses
import itertools
import math
import os
import random
import sys

import numpy as np
import pyarrow as pa
import pytest

import lingtext
from lingtext.data.sources import Source
from lingtext.features.ngrams import CharacterNgramBag, NgramBag
from lingtext.inference import shortcut as shortcuts
from lingtext.kernels.prose import find_pieces
from lingtext.text.hashing import utf8_of
from lingtext.text.piece_words import read_words
from lingtext.text.prose import kernel_tables
from lingtext.text.tokenizers import ProseTokenizer, hard_pieces

PARTS = [
    *("word", "Word", "CANNOT", "gonna", "n't", "’s", "l'", "Mr", "XD", "xD", ":D", ":-)", "<3", "@Ann", "#Tag", "3"),
    *(
        "http://a.org/B",
        "a@b.com",
        "<user>",
        "&amp;",
        "&#32;",
        "&lt;",
        "!",
        "?",
        "…",
        ".",
        ",",
        "-",
        "_",
        "'",
        "(",
        "$",
    ),
    *("İ", "ΟΔΟΣ", "ǅ", "ẞ", "e\u0301", "好吃", "ไทย", "हिन्दी", "😀", "❤\ufe0f", "\ufe0e", "ℹ", "²", "\u200d", "\x00"),
]
# What the kernel's rules are made of, and what the patterns make faces, addresses and abbreviations of.
NEARLY_EASY = [
    *"..,,!?…''’--@#_:;/()\"$%\\=“—oOxXDdnNtsuTeBPa0183éÞß",
    *(
        "n't",
        "'s",
        "'LL",
        "'re",
        "word",
        "Mr",
        "www",
        "com",
        "co",
        "COM",
        "xd",
        "ά",
        "pdf",
        "gonna",
        "XD",
        "http://",
        "1.5",
        "555",
        "qu",
    ),
]
HARD = ["", " \n", "love " * 5000, "a\xa0b\u2028c\x1cd\x85e", " ".join(PARTS), "".join(PARTS)]


def assert_same_words(tokenizer, texts):
    data, bounds, _, ids, offsets = read_words(tokenizer, *utf8_of(tokenizer.prepared(texts)))
    words = [data[start:stop].tobytes().decode() for start, stop in itertools.pairwise(bounds)]
    corpus = tokenizer(texts)
    for text, start, stop, expected in zip(
        texts, offsets, offsets[1:], corpus.spell(corpus.words).to_pylist(), strict=False
    ):
        assert [words[i] for i in ids[start:stop]] == expected, text


@pytest.mark.parametrize(
    "settings", [{}, {"lowercase": False}, {"placeholders": False}, {"tokenizer": "prose.v1"}], ids=str
)
def test_the_words_of_a_text_are_those_of_a_corpus(settings):
    choose = random.Random(0)
    texts = ["".join(choose.choices(PARTS, k=choose.randrange(4))) for _ in range(3000)]
    assert_same_words(ProseTokenizer(settings), texts + HARD + [f"a{chr(code)}" for code in range(0x80, 0x3200, 7)])


def test_the_kernel_reads_a_piece_as_the_patterns_do_or_leaves_it_to_them():
    choose, rounds = random.Random(0), int(os.environ.get("FUZZ_ROUNDS", 400))
    pieces = ["".join(choose.choices(NEARLY_EASY, k=choose.randrange(1, 7))) for _ in range(50 * rounds)]
    pieces += [f"{chr(code)}s{chr(code)}'s." for code in range(0x540)]
    assert_same_words(tokenizer := ProseTokenizer(), pieces)
    corpus = tokenizer(pieces)
    by_patterns = list(map(tokenizer.split, tokenizer.prepared(pieces).to_pylist()))
    assert corpus.spell(corpus.types).to_pylist() == by_patterns


def test_ordinary_prose_needs_no_pattern():
    text = '@ann_b "Don’t," (they said): well-known #Höhe costs $1,000.50?! Привет... Οδός https://a.org/B'
    _, hard, *_ = find_pieces(*utf8_of(pa.array([text])), *kernel_tables(True), False)
    assert hard_pieces(hard) == ["said):"]


def test_python_and_arrow_cut_at_the_same_white_space():
    text = "x".join(chr(code) for code in range(sys.maxunicode // 16) if not 0xD800 <= code < 0xE000)
    assert ProseTokenizer().pieces(pa.array([text]))[0].as_py() == text.split()


@pytest.mark.parametrize(
    "bag", [NgramBag(orders=(3, 1), limit=400), CharacterNgramBag(limit=900)], ids=["words", "characters"]
)
@pytest.mark.parametrize("count_unknown", [False, True])
def test_tfidf_equals_a_plain_count(bag, count_unknown):
    bag = dataclasses.replace(bag, count_unknown=count_unknown)
    texts = [row[0] for row in Source("demo:train").rows()][:100] + HARD
    corpus = ProseTokenizer()(texts)
    bag.fit([corpus], {})
    columns, expected = {name: i for i, name in enumerate(bag.columns)}, np.zeros((len(texts), bag.width))
    unknown = np.zeros((len(texts), 1))
    for row, words in enumerate(corpus.spell(corpus.words).to_pylist()):
        runs, join = (
            ([f" {word} " for word in words], "".join) if type(bag) is CharacterNgramBag else ([words], " ".join)
        )
        ngrams = [join(run[at : at + n]) for run in runs for n in bag.orders for at in range(len(run) - n + 1)]
        unknown[row] = count_unknown * sum(name not in columns for name in ngrams)
        for name, count in collections.Counter(filter(columns.__contains__, ngrams)).items():
            expected[row, columns[name]] = 1 + math.log(count)
    expected *= np.log((1 + len(texts)) / (1 + np.count_nonzero(expected, axis=0))) + 1
    squares = (expected**2).sum(axis=1, keepdims=True) + unknown * (math.log((1 + len(texts)) / 2) + 1) ** 2
    np.testing.assert_allclose(bag.transform(corpus).toarray(), expected / np.sqrt(squares).clip(1e-9), atol=1e-6)


@pytest.mark.parametrize(
    ("texts", "orders"), [(["中文没有空格", "ok"], [1, 2, 3]), (["中文", "mostly has spaces"], [1, 2])]
)
def test_further_orders_are_for_a_train_that_is_mostly_without_spaces(texts, orders):
    (bag := NgramBag(unspaced_orders=(2, 3))).fit([ProseTokenizer()([text]) for text in texts], {})
    assert sorted({len(name.split()) for name in bag.columns}) == orders
    bag.extend([ProseTokenizer()(["新的句子 and three more words, or five"])])
    assert sorted({len(name.split()) for name in bag.columns}) == orders and "新 的" in bag.columns


def test_the_shortcut_equals_the_pipeline(linear, monkeypatch):
    monkeypatch.setattr(shortcuts, "_TOKENS_AT_A_TIME", 300)
    monkeypatch.setattr(shortcuts, "_BYTES_WORTH_A_THREAD", 300)
    model = lingtext.load(linear, head="stack")
    texts, shortcut = (
        [*HARD, *(row[0] for row in Source("demo:test").rows()), ""],
        model._model.shortcut,
    )
    assert isinstance(shortcut, shortcuts.TfidfLinear)
    features = model._model.extract([texts, texts])[1]
    general = model._model.doubt(model._model.networks(features), model._model.doubt.known(features))
    for found in (shortcut(texts), shortcut(pa.array(["x", *texts])[1:]), [shortcut.one(text) for text in texts]):
        np.testing.assert_allclose(found, general, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(shortcut(pa.array(HARD)), general[: len(HARD)], rtol=1e-5, atol=1e-5)
