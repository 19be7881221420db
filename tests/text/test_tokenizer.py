import collections
import json
import random

import numpy as np
import pyarrow as pa
import pytest

from lingtext.core.settings import TextSettings
from lingtext.kernels.hashing import hash_runs
from lingtext.text.corpus import Corpus
from lingtext.text.hashing import hash_strings
from lingtext.text.patterns import TOKEN, Kind, compiled
from lingtext.text.tokenizers import Tokenizer, TweetTokenizer, tokenizer_for

CHEF = "\U0001f469\U0001f3fd\u200d\U0001f373"


def tokens(text, column="forms", **settings):
    corpus = TweetTokenizer(settings)([text])
    return corpus.spell(getattr(corpus, column)).to_pylist()[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("@cafe_42: see https://example.org/a?b=1&copy=2.", "<user> : see <web> ."),
        ("(www.example.org/x), example.com or desk@example.org!", "( <web> ) , <web> or <web> !"),
        ("what!?!? what?! wait... wait… one!", "what [!?] what [!?] wait [.] wait [.] one !"),
        ("#happydays#again ##twice", "#happydays #again # #twice"),
        (f"chef{CHEF}rocks", f"chef {CHEF} rocks"),
        ("delayed😡😡", "delayed 😡 😡"),
        ("🇮🇸🇮🇪 1️⃣ ❤️❤️", "🇮🇸 🇮🇪 1\u20e3 ❤ ❤"),
        ("don´t ¯\\_(ツ)_/¯ ：） ＠ａｎｎ", "don ´ t ¯\\_(ツ)_/¯ :) <user>"),
        ("verdict:Delightful", "verdict : Delightful"),
        ("batch 7000000000000012", "batch 7000000000000012"),
        ("bus left ): bus came (:", "bus left ): bus came (:"),
        ("(see below): thanks!:) ok:D", "( see below ) : thanks ! :) ok :D"),
        (":-) ;P :'( >:( </3 -_- (^_^) o.O XD 8)", ":-) ;P :'( >:( </3 -_- (^_^) o.O XD 8)"),
        ("can't won’t well-lit $3.50 10:30 45% p.m. w/ b/c", "can't won’t well-lit $3.50 10:30 45% p.m. w/ b/c"),
        ("tea &amp; cake &lt;3 &amp;lt;3", "tea & cake <3 <3"),
        ("<user> at <web>", "<user> at <web>"),
        ("größer नमस्ते привет", "größer नमस्ते привет"),
        (" a\u00a0b\tc\u2028d\u200b ", "a b c d"),
    ],
)
def test_cuts(text, expected):
    assert tokens(text) == expected.split(" ")


def test_placeholders_and_case_can_be_kept():
    text = "@Desk Wow!?! :D Don’t"
    assert tokens(text, "words") == ["<user>", "wow", "[!?]", ":d", "don't"]
    assert tokens(text, "words", tokenizer="tweet.v1") == ["<user>", "wow", "[!?]", ":D", "don't"]
    assert tokens(text, "words", placeholders=False, lowercase=False) == ["@Desk", "Wow", "!?!", ":D", "Don’t"]


def test_a_colon_before_a_word_is_no_smiley():
    assert Kind.EMOTICON not in TweetTokenizer()(["verdict:Delightful note:Please ratio:300"]).kinds


def test_long_runs_stay_whole():
    assert tokens("menu at http://example.org/x" + "?" * 5000) == ["menu", "at", "<web>", "[?]"]
    assert tokens("#" + "yum" * 2000) == ["#" + "yum" * 2000]


@pytest.mark.slow
@pytest.mark.parametrize(
    "unit", ["a.", "a-", "-=", "<", "(", "_", "a@", ":-", "www.", "1,", "o_", "a*", "🇮", "^_", "<-"]
)
def test_repeats_do_not_hang_the_patterns(unit):
    # A guard against hanging and not a timing: a quadratic pattern would need hours here.
    text = unit * 100_000 + "!"
    assert "".join(match[0] for match in compiled(TOKEN, True).finditer(text, timeout=120)) == text


def test_no_visible_character_is_lost_and_batching_changes_nothing():
    chance = random.Random(0)
    parts = [*"abXDo038 :;()[]<>-_=.,!?@#'/\\*^$é日😡", "  ", "http://", ".com", "XD"]
    texts = ["".join(chance.choices(parts, k=chance.randrange(25))) for _ in range(2000)]
    tokenizer = TweetTokenizer()
    corpus = tokenizer(texts)
    for text, found in zip(texts, corpus.spell(corpus.types).to_pylist(), strict=True):
        assert "".join(found) == text.replace(" ", "")
        assert found == [token for piece in text.split() for token in tokenizer.split(piece)]


def test_empty_texts_keep_their_rows():
    assert TweetTokenizer()(["", "   ", "ok", ""]).lengths.tolist() == [0, 0, 1, 0]
    assert len(TweetTokenizer()([])) == 0


def test_whitespace_pieces_stay_as_they_are():
    corpus = tokenizer_for(TextSettings(tokenizer="whitespace", lowercase=False))([" Don't\tstop, &amp; 日本 ", ""])
    assert corpus.spell(corpus.words).to_pylist() == [["Don't", "stop,", "&amp;", "日本"], []]


def test_a_plug_in_needs_only_split():
    class Slashes(Tokenizer):
        def split(self, piece):
            return piece.split("/")

    tokenizer, texts = Slashes(), iter([" a/b c ", ""])
    tokenizer.fit(texts)
    corpus = tokenizer(list(texts))
    assert corpus.spell(corpus.types).to_pylist() == [["a", "b", "c"], []]
    assert tokenizer.state == {}


def test_hashes_never_change():
    hashes = hash_strings(pa.array(["skipped", "tea", "", "日本"])[1:])
    assert hashes.tolist() == [9026959170325319398, 6781553955199576356, 9353682015409527296]
    assert hash_runs(hashes, np.array([0, 1, 3])).tolist() == [9026959170325319398, 11017487343169255414]


def test_select_keeps_whole_texts():
    corpus = Corpus.from_tokens([["a", "b"], [], ["c"], ["b", "d"]]).select(np.array([False, True, False, True]))
    assert corpus.spell(corpus.types).to_pylist() == [[], ["b", "d"]]


def token_f1(path):
    rows = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    corpus = TweetTokenizer()([row["text"] for row in rows])
    shared = total = 0
    for row, found in zip(rows, corpus.spell(corpus.types).to_pylist(), strict=True):
        shared += (collections.Counter(row["tokens"]) & collections.Counter(found)).total()
        total += len(row["tokens"]) + len(found)
    return 2 * shared / total


@pytest.mark.parametrize("name", ["oct27", "daily547"])
def test_agrees_with_the_ark_gold_tokens(real_data, name):
    f1 = token_f1(real_data / f"pos/ark-twpos/{name}.raw-and-tokens.jsonl")
    print(f"token F1 on {name}: {100 * f1:.1f}")
    assert f1 >= 0.97
