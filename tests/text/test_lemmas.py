import pyarrow as pa
import pytest
from simplemma.strategies.dictionaries.dictionary_factory import SUPPORTED_LANGUAGES

from lingtext import UserError
from lingtext.text.lemmas import check_language, lemmatize


def test_lemmas():
    words = pa.array(["mice", "were", "kettles", "", "<user>", "?"])
    assert lemmatize(words, "eng").to_pylist() == ["mouse", "be", "kettle", "", "<user>", "?"]
    assert lemmatize(pa.array(["chevaux"]), "fr").to_pylist() == ["cheval"]
    assert lemmatize(words[:0], "en") == words[:0]


def test_three_letter_codes():
    assert [check_language(code) for code in ("EN", "deu", "ger", "fra", "fre")] == ["en", "de", "de", "fr", "fr"]


def test_an_unknown_language_lists_only_real_ones():
    with pytest.raises(UserError, match="'klingon'. Known: .*de, el, en") as error:
        check_language("klingon")
    assert set(str(error.value).partition("Known: ")[2].rstrip(".").split(", ")) <= SUPPORTED_LANGUAGES
