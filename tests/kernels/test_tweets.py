import itertools
import os
import random

import pyarrow as pa
import pytest

from lingtext.kernels.tweets import cut_pieces
from lingtext.text import patterns
from lingtext.text.hashing import utf8_of
from lingtext.text.normalising import normalise
from lingtext.text.tokenizers import ProseTokenizer, TweetTokenizer


def assert_tokens_are_the_patterns(pieces):
    texts = [" ".join(pieces[i : i + 7]) for i in range(0, len(pieces), 7)]
    corpus, split = TweetTokenizer()(texts), TweetTokenizer().split
    for text, tokens in zip(texts, corpus.spell(corpus.types).to_pylist(), strict=True):
        assert tokens == [token for piece in normalise(text).split() for token in split(piece)], text
    # Letters alone are a face only in the listed cases: `XD`, but not `xd`.
    assert corpus.kinds.tolist() == [patterns.kind_of(each, not each.isalnum()) for each in corpus.types.to_pylist()]


def test_the_tweet_tokenizers_fast_paths_give_what_its_pattern_gives():
    starts = ["", "@", "#", "(", "http://", "https://t.co/", "www.", "a@", "é", "“", "[", "*", "(@"]
    words = ["", "a", "Mr", "mrs", "SEN", "www", "xD", "XDD", "o", "8", "2016", "word", "a_b", "it's", "XD’s", "x-y"]
    ends = ["", ".", "...", ",", "!?", ".!", ",5", ".com", "._.", ":", ".o", "!)", "'", "):", "…”", ";", "*"]
    assert_tokens_are_the_patterns(list(map("".join, itertools.product(starts, [*words, "Do", "XD-D"], ends))))


def test_random_words_and_marks_are_cut_as_the_pattern_cuts_them():
    choose, rounds = random.Random(0), int(os.environ.get("FUZZ_ROUNDS", 400))
    parts = [
        *"\"'([*“‘)].!?,”’…:;@#_-\\/&^oODxXT0839a$%/5",
        *("Mr", "SEN", "co", "12", "www", "com", "XD", "st", "xd", "do", "COM", "amp", "word", "a@b.org"),
    ]
    pieces = ["".join(choose.choices(parts, k=choose.randrange(1, 7))) for _ in range(50 * rounds)]
    assert_tokens_are_the_patterns(pieces)


def test_numbers_are_cut_as_the_pattern_cuts_them():
    parts = [*"-.,:/%$')80oD", "35"]
    assert_tokens_are_the_patterns(list(map("".join, itertools.product(["", *parts], repeat=4))))


def pieces_of(text):
    data, starts, _ = cut_pieces(*utf8_of(pa.array([text])))
    return [data[start:stop].tobytes().decode() for start, stop in itertools.pairwise(starts)]


def test_pieces_are_cut_at_the_white_space_of_python():
    text = "x".join(chr(code) for code in range(0x80, 0x11000) if not 0xD800 <= code < 0xE000) + " \t\x1cx\x00\r\n"
    assert list(map(pieces_of, ["", text, " "])) == [[], text.split(), []]


def test_the_marks_around_a_plain_word_are_pieces_of_their_own():
    pieces = pieces_of("(@ann_b: “Don't…” well-known. Mrs. Do: so...you/me 1,000 (7:30pm) $2.50, 3% 8)")
    expected = "( @ann_b : “ Don't …” well-known . Mrs. Do: so ... you / me 1,000 (7:30pm) $2.50 , 3% 8)"
    assert " ".join(pieces) == expected


@pytest.mark.parametrize("base", [TweetTokenizer, ProseTokenizer])
def test_a_subclass_splits_every_piece_itself(base):
    class Backwards(base):
        def split(self, piece):
            return super().split(piece)[::-1]

    corpus = Backwards()(["(ab) de,f"])
    assert corpus.spell(corpus.types).to_pylist() == [[")", "ab", "(", "f", ",", "de"]]
