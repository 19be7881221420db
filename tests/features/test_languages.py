"""Tools that know only English, or only some tag sets, say so when they are given anything else."""

import pyarrow as pa
import pytest

from lingtext.core.errors import given_notices
from lingtext.core.settings import TextSettings
from lingtext.data.sources import Source
from lingtext.data.tool_files import LEXICONS
from lingtext.features.english import english_only
from lingtext.features.pipeline import Pipeline
from lingtext.text.needs import Need
from lingtext.text.perceptron import Perceptron
from lingtext.text.piece_vectors import PieceVectors

GERMAN = ["Die Lieferung war in Ordnung, also will ich sie an der Tür annehmen."] * 20
THAI = ["อาหารอร่อยมาก แต่รอนานไปหน่อย"] * 20
ENGLISH = list(Source("demo:train").texts())


@pytest.fixture
def notices_of(caplog):
    def notices_of(block, texts, tools=None, **columns):
        given_notices.clear()
        caplog.clear()
        pipeline = Pipeline(TextSettings(tokenizer="prose"), {"it": block})
        pipeline.add_taggers(lambda need: tools[need])
        pipeline.fit([pipeline.read(texts, columns)], tools or {})
        return caplog.text

    return notices_of


def test_an_english_tagger_is_named_when_it_reads_another_language(notices_of):
    tagger = Perceptron.train([[("a", "DET"), ("tea", "NOUN")]], epochs=1)
    tools, block = {"tags:universal": tagger}, {"extractor": "ngrams", "of": "tags:universal"}
    for texts in (GERMAN, THAI):
        assert "know only English: tags:universal" in notices_of(block, texts, tools)
    assert not notices_of(block, ENGLISH, tools) and not notices_of(block, GERMAN[:1], tools)
    assert not notices_of(block | {"of": "tags:german.conllu"}, GERMAN, {"tags:german.conllu": tagger})
    assert "The texts in 'title'" in notices_of(block | {"text": "title"}, ENGLISH[:20], tools, title=GERMAN)


def test_which_other_tools_are_for_english():
    assert all(english_only(Need(f"lexicon:mean:{name}"), None) for name in {*LEXICONS, "vader"} - {"sentistrength"})
    assert english_only(Need("negation"), None) and not english_only(Need("lexicon:mine.tsv"), None)
    words = "although because between should through yesterday kitchen beautiful"
    english = [f" {word}" for word in words.split()]
    for pieces, expected in ((english, True), (english[:3], False), ([*english, *map(str, range(60_000))], False)):
        assert (
            bool(english_only(Need("static_vectors:a"), PieceVectors(pa.array(pieces), None, True, True))) == expected
        )


def test_lexical_names_the_list_that_is_for_another_tag_set(notices_of):
    block, german = {"extractor": "lexical", "of": "column:tags"}, ["ART NN VAFIN APPR NN $."]
    found = notices_of(block, ["a"], tags=german)
    assert "function_tags" in found and "content_tags" in found
    assert not notices_of(block | {"function_tags": ["ART"], "content_tags": ["NN"]}, ["a"], tags=german)
    assert "content_tags" in notices_of(block | {"function_tags": ["ART"], "content_tags": ["N"]}, ["a"], tags=german)
    assert not notices_of(block, ["a", "b"], tags=["DT NN VBZ CD .", "DET NOUN NUM"])
