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

from lingtext.text.corpus import Corpus
from lingtext.text.lemmas import lemmatize
from lingtext.text.needs import Need, NeedKind
from lingtext.text.tagger import Tagger
from lingtext.text.tokenizers import as_written


def add_streams(corpus: Corpus, needs: Iterable[Need], taggers: Mapping[str, Tagger]) -> Corpus:
    """Computes the streams among `needs`, adds them to the corpus's annotations, and returns the corpus."""
    for need in needs:
        match need.kind:
            case NeedKind.TAGS:
                corpus.annotations[need] = taggers[need].annotate(corpus)
            case NeedKind.MIXED:
                corpus.annotations[need] = _mixed(corpus, corpus.stream(Need.of(NeedKind.TAGS, need.name)))
            case NeedKind.LEMMAS:
                lemmas = lemmatize(corpus.words, need.name, corpus.ignores_case)
                corpus.annotations[need] = Corpus.verbatim(lemmas, corpus.ids, corpus.offsets)
            case NeedKind.COLUMN:
                corpus.annotations[need] = as_written(corpus.is_normalised)(corpus.columns[need.name])
    return corpus


def _mixed(corpus: Corpus, tags: Corpus) -> Corpus:
    # Penn's content tags are known by their first letter. Universal tags that break this rule are listed.
    is_content = tags.matches("^(?:[JNVR]|(?:ADJ|ADV|PROPN)$)") & ~tags.matches("^NUM$")
    ids = np.where(is_content[tags.ids], len(corpus.types) + tags.ids, corpus.ids)
    return Corpus.verbatim(pa.concat_arrays([corpus.words, tags.types]), ids, corpus.offsets)
