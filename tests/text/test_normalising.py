import random
import unicodedata

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from lingtext.text.characters import every_character
from lingtext.text.normalising import caseless, fold_case, nearly_caseless, normalise, normalised

PARTS = [*"aIij .é한ßΣςάᾳΐİıǅ…™´ｶﾞＡﬁน้ำ東😡🏽❤🏴‼", "the quick brown fox jumps over the lazy dog", "\U0002f800"]
PARTS += [*"\u0301\u0307\u0316\u0328\u0345\u1112\u1161\u11ab\u200b\u200d\u200d\xad\ufe0f\U000e0067"]


def drawn(count):
    chance = random.Random(0)
    return ["".join(chance.choices(PARTS, k=chance.randrange(12))) for _ in range(count)]


@pytest.mark.parametrize(
    "text, expected",
    [
        ("Ｒｅｆｕｎｄ\u3000ﬁle ｶﾞ", "Refund file ガ"),
        ("cafe\u0301 \u1112\u1161\u11ab", "café 한"),
        ("\ufeffre\xadfund\u200b \u202bnow\u202c a\u200db\U000e0041", "refund now ab"),
        ("e\u200b\u0301", "é"),
        ("❤\ufe0f 😀\u200d!", "❤ 😀!"),
        ("👩🏽\u200d🍳 🏳\ufe0f\u200d🌈", "👩🏽\u200d🍳 🏳\u200d🌈"),
        ("🏴\U000e0067\U000e0062\U000e007f", "🏴\U000e0067\U000e0062\U000e007f"),
        pytest.param("x" + "\u0301\u0316" * 200_000, "x" + "\u0316" * 15 + "\u0301" * 15, id="heaped marks"),
    ],
)
def test_the_normal_form(text, expected):
    assert normalise(text) == expected


@pytest.mark.parametrize(
    "spellings",
    [
        "strasse Straße STRASSE STRAẞE",
        "οδοσ οδός Οδός ΟΔΟΣ ΟΔΌΣ",
        "μαιοσ Μάιος ΜΑΪΟΣ",
        "giriş GİRİŞ GIRIŞ gi\u0307ri\u0307ş",
        "sikinti sıkıntı SIKINTI",
        "džep ǆep ǅep ǄEP DŽEP",
        "ì Ì i\u0307\u0300",
        "ёлка ЁЛКА",
        "ꮳꮃꭹ ᏣᎳᎩ",
    ],
)
def test_capitals_of_any_language_share_a_key(spellings):
    words = spellings.split()
    assert caseless(pa.array(words)).to_pylist() == [words[0]] * len(words)


def test_other_letters_stay_apart():
    words = ["schon", "schön", "cote", "côte", "côté", "мои", "мой", "か", "が"]
    assert caseless(pa.array(words)).to_pylist() == words


def test_the_rules_ignore_form_and_case():
    for text in drawn(2000):
        forms = [unicodedata.normalize(form, text) for form in ("NFC", "NFD", "NFKC", "NFKD")]
        assert {normalise(each) for each in [*forms, normalise(text)]} == {normalise(text)}, ascii(text)
        text = normalise(text)
        assert {fold_case(each) for each in (text.upper(), text.lower(), text.title())} == {fold_case(text)}


@pytest.mark.slow
def test_the_quick_forms_follow_the_rules():
    known = [each for each in every_character() if unicodedata.category(each) not in ("Cn", "Co")]
    texts = drawn(3000) + [f"a{each}" for each in known]
    for kind in (pa.string(), pa.large_string()):
        array = pa.array(["é", *texts, None], kind)[1:]
        assert normalised(array).equals(pa.array([*map(normalise, texts), None], kind))
    assert caseless(pa.chunked_array([texts[:9], texts[9:]])).to_pylist() == list(map(fold_case, texts))
    for text in texts[:3000]:
        assert normalised.utf8(text).decode() == normalise(text)
    nearly = pa.array([nearly_caseless.utf8(text).decode() for text in texts[:3000]])
    assert pc.utf8_lower(nearly).to_pylist() == list(map(fold_case, texts[:3000]))
