"""Each token's place in the text as it was typed."""

import random
import unicodedata

import pytest

from lingtext.core.settings import TextSettings
from lingtext.text.normalising import fold_case
from lingtext.text.patterns import unescape
from lingtext.text.places import places_of
from lingtext.text.tokenizers import fit_tokenizer, tokenizer_for


def typed(text, tokenizer):
    corpus = tokenizer([text])
    tokens = corpus.types.take(corpus.ids).to_pylist()
    return [text[start:end] for start, end in places_of(text, tokens)], tokens


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don't  go,\r\nplease", ["Do", "n't", "go", ",", "please"]),
        ("ＦＵＬＬ ﬁsh", ["ＦＵＬＬ", "ﬁsh"]),
        ("I &lt;3 you &amp;amp; tea", ["I", "&lt;3", "you", "&amp;amp;", "tea"]),
        ("cafe\u0301 so\u00adft\u200b a a", ["cafe\u0301", "so\u00adft", "a", "a"]),
        ("½ 😡😡", ["½", "", "", "😡", "😡"]),
        (unicodedata.normalize("NFD", "안녕 하세요"), unicodedata.normalize("NFD", "안녕 하세요").split()),
        ("น้ำดี", ["น้ำ", "", "ดี"]),
    ],
)
def test_places(text, expected):
    assert typed(text, tokenizer_for(TextSettings("prose")))[0] == expected


@pytest.mark.parametrize("name", ["prose", "prose.v1", "tweet", "simple", "whitespace", "sentencepiece"])
def test_every_tokenizers_tokens_are_found_in_order(name):
    chance = random.Random(0)
    parts = [*"abAßİΣςéＡ日本ก😡  \n.,'’-<>@#:)", "e\u0301", "\u200b", "&lt;", "n't", "http://a.b/c"]
    texts = ["".join(chance.choices(parts, k=chance.randrange(25))) for _ in range(400)]
    tokenizer = tokenizer_for(TextSettings(name, sentencepiece_size=60))
    fit_tokenizer(tokenizer, texts)

    def plain(parts):
        return "".join(fold_case(unescape("".join(parts))).replace("▁", " ").split())

    for text in texts:
        found, tokens = typed(text, tokenizer)
        assert plain(found) == plain([text])
        if name not in ("sentencepiece", "prose.v1") and "&" not in text:  # those may cut a letter from its mark
            assert [plain([each]) for each in found] == [plain([each]) for each in tokens]


def test_a_token_that_is_not_in_the_text_loses_no_other():
    assert places_of("one two", ["<s>", "one", "NUMBER", "two"]).tolist() == [[0, 0], [0, 3], [3, 3], [4, 7]]
