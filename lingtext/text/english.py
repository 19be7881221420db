"""Tells English from other languages, so that a tool that knows only English is not run on them unnoticed."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.text.corpus import Corpus
from lingtext.text.lexicon import MEAN_PREFIX

# The published taggers and lexicons, by the kind of need that names them. All of them are for English.
_PUBLISHED = {
    "tags": ("ark", "penn", "universal"),
    "lexicon": ("mpqa", "opinion", "nrc_emotion", "sentiment140", "hashtag", "afinn", "vader"),
}
# These make up a tenth or more of English, and are seldom words of other languages.
_FUNCTION_WORDS = "the and of to you that it with this are my what how be have not from they at but can when your his"
_FEWEST_WORDS, _LEAST_SHARE = 100, 0.04
# An encoder's vocabulary for one other language lacks most of these, and one for many languages is larger than this.
_PLAIN_WORDS, _MOST_PIECES = "although because between should through yesterday kitchen beautiful", 60_000


def is_other_language(corpus: Corpus) -> bool:
    """Returns whether there are enough words to judge, and too few of English's commonest among them."""
    words = pc.utf8_ltrim(pc.utf8_lower(corpus.types), "▁")
    counts = np.bincount(corpus.ids, minlength=len(words))
    total = counts[corpus.matches(r"^▁?[\pL\pM]+$")].sum()
    english = counts[pc.is_in(words, pa.array(_FUNCTION_WORDS.split())).to_numpy(zero_copy_only=False)].sum()
    return bool(total >= _FEWEST_WORDS and english < _LEAST_SHARE * total)


def is_english_need(need: str) -> bool:
    """Returns whether a need, such as `tags:penn` or `lexicon:mean:vader`, names a built-in tool for English."""
    kind, _, name = need.partition(":")
    return kind == "negation" or name.removeprefix(MEAN_PREFIX) in _PUBLISHED.get(kind, ())


def is_english_vocabulary(pieces: Collection[str]) -> bool:
    """Returns whether an encoder's pieces were made for English alone."""
    return len(pieces) <= _MOST_PIECES and {piece.lstrip(" ▁Ġ") for piece in pieces} >= set(_PLAIN_WORDS.split())
