"""Warns when tools that know only English are about to read another language."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.core.errors import notice
from lingtext.features.encoders import PretrainedEncoder
from lingtext.text.corpus import Corpus
from lingtext.text.needs import Need, NeedKind
from lingtext.text.piece_vectors import ComposedVectors, PieceVectors
from lingtext.text.pieces import parse_tokenizer

# The published taggers and lexicons. All of them are for English.
_PUBLISHED = {
    NeedKind.TAGS: ("ark", "penn", "universal"),
    NeedKind.LEXICON: ("mpqa", "opinion", "nrc_emotion", "sentiment140", "hashtag", "afinn", "vader"),
}
# These make up a tenth or more of English text, and are seldom words of other languages.
_FUNCTION_WORDS = "the and of to you that it with this are my what how be have not from they at but can when your his"
_FEWEST_WORDS, _LEAST_SHARE = 100, 0.04
# An encoder's vocabulary for one other language lacks most of these, and one for many languages is larger than this.
_PLAIN_WORDS, _MOST_PIECES = "although because between should through yesterday kitchen beautiful", 60_000


def check_language(shards: Iterable[Corpus], column: str, tools: Mapping[Need, object], blocks: Sequence[str]) -> None:
    """Gives a notice if the first shard's texts in `column` are not English, and some tools or `blocks` are for it."""
    tools = {need: tool for need, tool in tools.items() if tool is not None}
    if not ((tools or blocks) and is_other_language(next(iter(shards)).view(column))):
        return
    if names := dict.fromkeys([*filter(None, map(english_only, tools, tools.values())), *blocks]):
        notice(
            f"The {f'texts in {column!r}' if column else 'training texts'} do not look like English, but these "
            f"tools know only English: {', '.join(names)}. Their features will mean little. Name a tagger, "
            "lexicon or encoder for the language, or use --config=default."
        )


def is_other_language(corpus: Corpus) -> bool:
    """Returns whether there are enough words to judge, and too few of English's commonest among them."""
    words = pc.utf8_ltrim(pc.utf8_lower(corpus.types), "▁")
    counts = np.bincount(corpus.ids, minlength=len(words))
    total = counts[corpus.matches(r"^▁?[\pL\pM]+$")].sum()
    english = counts[pc.is_in(words, pa.array(_FUNCTION_WORDS.split())).to_numpy(zero_copy_only=False)].sum()
    return bool(total >= _FEWEST_WORDS and english < _LEAST_SHARE * total)


def english_only(need: Need, tool: object) -> str:
    """Returns a name for a tool that is known to be for English alone, and otherwise an empty string."""
    if isinstance(tool, PretrainedEncoder):
        pieces = list(parse_tokenizer(tool.tokenizer, need.name).get_vocab())
    elif isinstance(tool, PieceVectors | ComposedVectors):
        pieces = tool.pieces.to_pylist() if isinstance(tool, PieceVectors) else tool.words
    else:
        is_english = need.kind == NeedKind.NEGATION or need.name in _PUBLISHED.get(need.kind, ())
        return Need.of(need.kind, need.name) if is_english else ""
    if len(pieces) > _MOST_PIECES or not {piece.lstrip(" ▁Ġ") for piece in pieces} >= set(_PLAIN_WORDS.split()):
        return ""
    return need.kind if need.kind == NeedKind.VECTORS else need
