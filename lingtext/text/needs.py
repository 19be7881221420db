"""Needs, by which extractors ask for tools and annotations. This is the only module that parses their spelling.

A need is spelt `KIND`, `KIND:NAME` or `KIND:OPTIONS`, as in `negation`, `tags:penn` and `vectors:{"size": 50}`.
Plug-ins, saved models and the digests of a run's inputs all use that spelling, so it must not change.
"""

import enum
import json
from collections.abc import Mapping, Sequence
from typing import Any, Self

from lingtext.core.errors import UserError
from lingtext.text.lemmas import check_language

# The tool that was built for each need. `NeedKind` says what type it has.
Tools = Mapping[str, Any]

_MEAN = "mean:"


class NeedKind(enum.StrEnum):
    """What an extractor can ask for. A comment gives the type of the tool, if the kind has one."""

    LEXICON = enum.auto()  # Lexicon
    NEGATION = enum.auto()  # Negation
    VECTORS = enum.auto()  # Vectors, or None if they are random
    STATIC_VECTORS = enum.auto()  # PieceVectors
    LANGUAGE_MODEL = enum.auto()  # Scorer
    TEXTS = enum.auto()  # Iterable[Corpus], the shards of unlabelled texts from outside the data
    ENCODER = enum.auto()  # PretrainedEncoder
    USAGE = enum.auto()  # Usage, which holds an encoder's pooling and prompts
    RAW_TEXT = enum.auto()
    SENTENCES = enum.auto()  # Splitter
    # The rest are the streams of `lingtext.text.streams`.
    TAGS = enum.auto()  # Tagger
    MIXED = enum.auto()
    LEMMAS = enum.auto()
    COLUMN = enum.auto()


class Need(str):
    """A parsed need. It is equal to its spelling, so a plug-in can use a plain string to look up a tool or annotation.

    Attributes:
        kind: What is asked for.
        name: Which one, such as a lexicon, a tagger, a language or a column.
        averages: For `lexicon:mean:NAME`. A word in several n-grams gets their mean score, and not their sum.
    """

    def __init__(self, spelling: str) -> None:
        kind, _, name = spelling.partition(":")
        if kind not in list(NeedKind):
            raise UserError(f"An extractor needs {spelling!r}, which is none of words, {', '.join(NeedKind)}.")
        self.kind = NeedKind(kind)
        self.averages = self.kind == NeedKind.LEXICON and name.startswith(_MEAN)
        self.name = name.removeprefix(_MEAN) if self.averages else name

    @classmethod
    def of(cls, kind: NeedKind, name: str = "", averages: bool = False) -> Self:
        return cls(f"{kind}:{_MEAN * averages}{name}" if name else kind.value)

    @classmethod
    def with_options(cls, kind: NeedKind, **options: str | int | Sequence[str]) -> Self:
        """Returns a need whose name is its options. Extractors that give the same options share one tool."""
        return cls.of(kind, json.dumps(options, sort_keys=True))

    @property
    def options(self) -> dict[str, Any]:
        """What `with_options` was given, for a need of vectors, texts or a language model."""
        return json.loads(self.name or "{}")

    @property
    def is_stream(self) -> bool:
        return self.kind in (NeedKind.TAGS, NeedKind.MIXED, NeedKind.LEMMAS, NeedKind.COLUMN)


AS_WRITTEN = Need.of(NeedKind.RAW_TEXT, "written")  # asks for `corpus.written`


def parse_needs(spelling: str, streams_only: bool = False) -> list[Need]:
    """Checks a need, and returns it after any that it is computed from. The stream `words` needs nothing."""
    if spelling == "words":
        return []
    need = Need(spelling)
    if not need.name if need.is_stream else streams_only:
        raise UserError(f"{spelling!r} is none of words, tags:TAGGER, mixed:TAGGER, lemmas:LANGUAGE and column:NAME.")
    if need.kind == NeedKind.LEMMAS:
        check_language(need.name)
    if need.kind == NeedKind.SENTENCES:
        return [Need.of(NeedKind.RAW_TEXT), need]
    return [Need.of(NeedKind.TAGS, need.name), need] if need.kind == NeedKind.MIXED else [need]
