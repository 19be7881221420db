"""A need is a typed value that stays equal to its spelling, which plug-ins and saved models use."""

import json
import pickle

import pytest

from lingtext import UserError
from lingtext.text.needs import Need, NeedKind, parse_needs


@pytest.mark.parametrize(
    ("spelling", "fields"),
    [
        ("negation", (NeedKind.NEGATION, "", False)),
        ("lexicon:vader", (NeedKind.LEXICON, "vader", False)),
        ("lexicon:mean:opinion:C:/lists", (NeedKind.LEXICON, "opinion:C:/lists", True)),
        ("column:mean:age", (NeedKind.COLUMN, "mean:age", False)),
    ],
)
def test_a_need_has_the_fields_of_its_spelling_and_is_equal_to_it(spelling, fields):
    for need in (Need(spelling), Need.of(*fields), pickle.loads(pickle.dumps(Need(spelling)))):
        assert (need.kind, need.name, need.averages) == fields
        assert {need: 1}[spelling] == 1 and json.dumps({need: 1}) == json.dumps({spelling: 1})


def test_options_are_spelt_in_one_order():
    need = Need.with_options(NeedKind.TEXTS, texts=("a.txt",), of="words")
    assert need == 'texts:{"of": "words", "texts": ["a.txt"]}' and need.options == {"of": "words", "texts": ["a.txt"]}


def test_a_stream_brings_the_stream_that_it_is_made_from():
    assert parse_needs("mixed:penn") == ["tags:penn", "mixed:penn"] and parse_needs("words") == []


@pytest.mark.parametrize("spelling", ["verbs", "tags", "column:", "words:all", "negation"])
def test_what_is_not_a_stream_is_refused(spelling):
    with pytest.raises(UserError, match="is none of words"):
        parse_needs(spelling, streams_only=True)
