"""The kernels that read a token's spelling give what the plain rules give."""

import random

import pyarrow as pa
import pytest
import regex

from lingtext.kernels import spelling as kernel
from lingtext.text import spelling
from lingtext.text.hashing import as_array, utf8_of
from lingtext.text.patterns import Kind, kind_of

PARTS = [
    *"aZnNtT019'’`!?.…,:;@#_-/()<3éÉßẞİıǅΣςЖж好ไ😀\ufe0f\u0301²Ⅷ",
    *("not", "NO", "don", "isnt", "XD", "xd", ":D", "http://", "www.", "a.org", "ooo", "<user>"),
]
CHOOSE = random.Random(0)
TOKENS = ["".join(CHOOSE.choices(PARTS, k=CHOOSE.randrange(1, 5))) for _ in range(8000)]
TOKENS += [chr(code) * 2 for code in range(0x21, 0x3200, 3) if not chr(code).isspace()]
STRINGS = utf8_of(pa.array(TOKENS))


def test_a_common_kind_is_the_patterns_kind():
    kinds, others = kernel.common_kinds(STRINGS, spelling.character_table(), spelling.FACES)
    found = {token: kind for token, kind in zip(TOKENS, kinds.tolist(), strict=True) if kind >= 0}
    assert found == {token: kind_of(token, False) for token in found} and len(others) < len(TOKENS) - 2000


@pytest.mark.parametrize("case", [kernel.KEEP_CASE, kernel.FOLD, kernel.FOLD_BUT_EMOTICONS])
@pytest.mark.parametrize(("placeholders", "normalises"), [(True, True), (False, False)])
def test_tokens_are_respelt_by_the_rule_for_one(case, placeholders, normalises):
    kinds, options = spelling.kinds_of(STRINGS, False), (placeholders, case, normalises)
    expected = [spelling.respelt(token, kind, *options) for token, kind in zip(TOKENS, kinds.tolist(), strict=True)]
    assert as_array(*spelling.all_respelt(STRINGS, kinds, *options)).to_pylist() == expected


def test_marks_follow_their_patterns():
    kinds = spelling.kinds_of(STRINGS, False)
    for token, kind, marks in zip(TOKENS, kinds.tolist(), spelling.marks_of(STRINGS, kinds).tolist(), strict=True):
        is_sign, is_word = kind == Kind.PUNCTUATION, kind in (Kind.WORD, Kind.HASHTAG)
        is_stop = kind in (Kind.EMOTICON, Kind.EMOJI) or (is_sign and regex.search("[.,:;!?…]", token))
        expected = {
            kernel.RUN: is_sign and regex.search("..|…", token),
            kernel.STOP: is_stop,
            kernel.CUE: not is_stop and regex.fullmatch("no|not|isnt|dont|.*n['’`]t", token.lower()),
        }
        if token.isascii():
            expected[kernel.CAPITALS] = is_word and token.isupper() and regex.search("[A-Z].*[A-Z]", token)
            expected[kernel.STRETCHED] = is_word and regex.search(r"([a-z])\1\1", token.lower())
        assert {bit: bool(marks & bit) for bit in expected} == {bit: bool(is_so) for bit, is_so in expected.items()}, (
            token
        )


def test_only_short_tokens_are_remembered():
    rule = spelling.remembering(len)
    assert [rule("好" * 20), rule("a" * 20)] == [20, 20] and spelling.remembered.pop().cache_info().currsize == 1
