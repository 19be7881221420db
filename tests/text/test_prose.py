import collections
import gzip
import random

import pytest

from lingtext.text import prose
from lingtext.text.conll import read_tagged
from lingtext.text.normalising import normalise
from lingtext.text.patterns import compiled
from lingtext.text.tokenizers import ProseTokenizer

CHEF = "\U0001f469\U0001f3fd\u200d\U0001f373"


def tokens(texts):
    corpus = ProseTokenizer()(texts)
    return corpus.spell(corpus.types).to_pylist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"Stop," she said (twice).', '" Stop , " she said ( twice ) .'),
        ("don't It's can't WON'T cannot Gonna.", "do n't It 's ca n't WO N'T can not Gon na ."),
        ("don’t we’ll shouldn't've cooks' 'soup'", "do n’t we ’ll should n't 've cooks ' ' soup '"),
        ("O'Brien's o'clock all's do n't", "O'Brien 's o'clock all 's do n't"),
        ("well-lit e-mail non-stop pre- and/or so--so", "well - lit e-mail non-stop pre - and / or so -- so"),
        (
            "$1,200.50, 45% 10:30 3/4 10-12 555-0100 2031-04-09",
            "$ 1,200.50 , 45 % 10:30 3/4 10 - 12 555-0100 2031-04-09",
        ),
        ("Dr. Oak, e.g., R&D at 5 p.m. in menu.pdf.", "Dr. Oak , e.g. , R&D at 5 p.m. in menu.pdf ."),
        ("(https://example.org/a-b?c=1), desk@example.org.", "( https://example.org/a-b?c=1 ) , desk@example.org ."),
        ("@desk #lunch #1 tea&amp;cake", "@desk #lunch # 1 tea & cake"),
        (
            "wait... what?! fine:) ): (page 8) verdict:Delightful",
            "wait ... what ?! fine :) ): ( page 8 ) verdict : Delightful",
        ),
        (f"chef{CHEF}rocks 😡😡 1️⃣", f"chef {CHEF} rocks 😡 😡 1\u20e3"),
        ("«L'homme qu’il aime» aujourd'hui dell'arte", "« L' homme qu’ il aime » aujourd'hui dell' arte"),
        ("cafe\u0301, ¿qué? z.B. привет!", "café , ¿ qué ? z.B. привет !"),
        ("नमस्ते दुनिया। مَرْحَبًا، می\u200cروم 안녕하세요.", "नमस्ते दुनिया । مَرْحَبًا ، میروم 안녕하세요 ."),
        ("日本 我买了2个iPhone。", "日 本 我 买 了 2 个 iPhone 。"),
        ("コーヒーか\u3099 น้ำดี ๑๒", "コ ー ヒ ー が น้ํ า ดี ๑๒"),
        ("看http://example.org/a，很好", "看 http://example.org/a , 很 好"),
        (" a\u00a0b\u200b \ufeffc ", "a b c"),
    ],
)
def test_cuts(text, expected):
    assert tokens([text]) == [expected.split(" ")]


@pytest.mark.slow
@pytest.mark.parametrize(
    "unit",
    ["a.", "a-", "a'", "n't", "l'", "1-", "1,", "e-", "a@", "www.", "(", ":-", "_", "🇮", "日", "\u0e49", "\u0301"],
)
def test_repeats_do_not_hang_the_patterns(unit):
    # A guard against hanging and not a timing: a quadratic pattern would need hours here.
    text = unit * 50_000 + "%"
    assert "".join(compiled(prose.TOKEN, True).findall(text, timeout=120)) == text


def test_short_cuts_agree_with_the_pattern_and_lose_nothing():
    chance = random.Random(0)
    parts = [*"abwnXDo038é    :;()<>-_=.,!?@#'’\"”/*$😡\u0301", "n't", "'s", "Dr", "cannot", "http://", ".com"]
    texts = ["".join(chance.choices(parts, k=chance.randrange(20))) for _ in range(3000)]
    for text, found in zip(map(normalise, texts), tokens(texts), strict=True):
        assert "".join(found) == text.replace(" ", "")
        assert found == [token for piece in text.split() for token in compiled(prose.TOKEN, True).findall(piece)]


def test_agrees_with_the_treebank(real_data):
    path = real_data / "pos/ud-english-ewt/en_ewt-ud-test.conllu.gz"
    with gzip.open(path, "rt", encoding="utf-8") as file:
        texts = [line.removeprefix("# text = ") for line in file if line.startswith("# text = ")]
    shared = total = 0
    for sentence, found in zip(read_tagged(path), tokens(texts), strict=True):
        shared += (collections.Counter(token for token, _ in sentence) & collections.Counter(found)).total()
        total += len(sentence) + len(found)
    print(f"token F1 on EWT: {200 * shared / total:.1f}")
    assert 2 * shared / total >= 0.98
