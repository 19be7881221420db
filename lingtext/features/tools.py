"""The types of the tools that extractors are fitted with. `lingtext.extraction.tools` builds them.

An extractor lists its *needs*, which are strings such as "lexicon:mpqa", and `fit` gets a tool for each.
"""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import TypeVar

from lingtext.core.storage import State
from lingtext.models.transformer import Usage
from lingtext.text.corpus import Corpus
from lingtext.text.english import is_english_need, is_english_vocabulary
from lingtext.text.lexicon import MEAN_PREFIX, Lexicon
from lingtext.text.negation import Negation
from lingtext.text.piece_vectors import ComposedVectors, PieceVectors
from lingtext.text.pieces import parse_tokenizer
from lingtext.text.scorer import Scorer
from lingtext.text.tagger import Tagger
from lingtext.text.vectors import Vectors


@dataclasses.dataclass(frozen=True)
class PretrainedEncoder:
    """The tool for an `encoder` need."""

    tokenizer: str  # the content of tokenizer.json
    architecture: State
    weights: State
    digest: str  # of the model's files


@dataclasses.dataclass(frozen=True)
class OutsideTexts:
    """The tool for a `texts` need: unlabelled texts from outside the training data."""

    shards: Iterable[Corpus]


# None stands for random word vectors, and for a need that takes no tool, such as "raw_text".
Tool = Lexicon | Negation | Tagger | Vectors | PieceVectors | Scorer | PretrainedEncoder | Usage | OutsideTexts | None
Tools = Mapping[str, Tool]  # by need

T = TypeVar("T", bound=Tool)


def get_tool(tools: Tools, need: str, kind: type[T]) -> T:
    """Returns `tools[need]`, after checking that it is an instance of `kind`."""
    tool = tools[need]
    if not isinstance(tool, kind):
        raise TypeError(f"The tool for {need!r} is a {type(tool).__name__}, not a {kind.__name__}.")
    return tool


def english_only(need: str, tool: Tool) -> str:
    """Returns a name for a tool that is known to be for English alone, and otherwise an empty string."""
    if isinstance(tool, PretrainedEncoder):
        pieces = list(parse_tokenizer(tool.tokenizer, need.partition(":")[2]).get_vocab())
    elif isinstance(tool, PieceVectors | ComposedVectors):
        pieces = tool.pieces.to_pylist() if isinstance(tool, PieceVectors) else tool.words
    else:
        return need.replace(MEAN_PREFIX, "", 1) if is_english_need(need) else ""
    return need.partition(":{")[0] if is_english_vocabulary(pieces) else ""
