"""Streams: the sequences of a text that extractors can count or score. Each is a Corpus of the same texts.

words         the tokens themselves
tags:TAGGER   their parts of speech
mixed:TAGGER  tags for nouns, verbs, adjectives and adverbs, and words for the rest
lemmas:LANG   their lemmas
column:NAME   another column of the data, split at white space
"""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa

from lingtext.core.errors import UserError
from lingtext.text.corpus import Corpus
from lingtext.text.lemmas import check_language, lemmatize
from lingtext.text.tagger import Tagger
from lingtext.text.tokenizers import as_written

KINDS = ("tags", "mixed", "lemmas", "column")


def needs_of(stream: str) -> list[str]:
    """Returns the needs behind a stream: any stream that it is made from, and then the stream itself."""
    kind, _, name = stream.partition(":")
    if stream == "words":
        return []
    if kind not in KINDS or not name:
        raise UserError(f"{stream!r} is none of words, tags:TAGGER, mixed:TAGGER, lemmas:LANGUAGE and column:NAME.")
    if kind == "lemmas":
        check_language(name)
    return [f"tags:{name}", stream] if kind == "mixed" else [stream]


def add_streams(corpus: Corpus, needs: Iterable[str], taggers: Mapping[str, Tagger]) -> Corpus:
    """Computes the streams among `needs`, adds them to the corpus's annotations, and returns the corpus."""
    for need in needs:
        kind, _, name = need.partition(":")
        if kind == "tags":
            corpus.annotations[need] = taggers[need].annotate(corpus)
        elif kind == "mixed":
            corpus.annotations[need] = _mixed(corpus, corpus.stream(f"tags:{name}"))
        elif kind == "lemmas":
            lemmas = lemmatize(corpus.words, name, corpus.ignores_case)
            corpus.annotations[need] = Corpus.verbatim(lemmas, corpus.ids, corpus.offsets)
        elif kind == "column":
            corpus.annotations[need] = as_written(corpus.is_normalised)(corpus.columns[name])
    return corpus


def _mixed(corpus: Corpus, tags: Corpus) -> Corpus:
    # Penn's content tags are known by their first letter. Universal tags that break this rule are listed.
    is_content = tags.matches("^(?:[JNVR]|(?:ADJ|ADV|PROPN)$)") & ~tags.matches("^NUM$")
    ids = np.where(is_content[tags.ids], len(corpus.types) + tags.ids, corpus.ids)
    return Corpus.verbatim(pa.concat_arrays([corpus.words, tags.types]), ids, corpus.offsets)
