"""Negation scope, after Christopher Potts: from a negation word to the next punctuation."""

import numpy as np
import pyarrow.compute as pc

from lingtext.core.storage import State
from lingtext.text.corpus import Corpus
from lingtext.text.patterns import Kind

_CUE = (
    r"^(?:never|no|nothing|nowhere|noone|nobody|none|not|cannot|.*n['’`]t"
    r"|(?:have|has|had|ca|could|should|wo|would|do|does|did|is|are|was|were|ai)nt)$"
)


class Negation:
    """The tool for the need `negation`."""

    def annotate(self, corpus: Corpus) -> np.ndarray:
        return negated(corpus)

    def state(self) -> State:
        return {}


def negated(corpus: Corpus) -> np.ndarray:
    """Returns bool [tokens], true inside a negation's scope.

    An emoticon or emoji ends the scope as a full stop does, so the `:(` of `no seats :(` is not negated.
    """
    is_cue = pc.match_substring_regex(corpus.types, _CUE, ignore_case=True).to_numpy(zero_copy_only=False)
    is_stop = (corpus.kinds == Kind.PUNCTUATION) & corpus.matches("[.,:;!?…]")
    is_stop |= np.isin(corpus.kinds, (Kind.EMOTICON, Kind.EMOJI))

    position = np.arange(len(corpus.ids))
    last_cue = np.maximum.accumulate(np.where(is_cue[corpus.ids], position, -1))
    last_stop = np.maximum.accumulate(np.where(is_stop[corpus.ids], position, -1))
    cue_before = np.concatenate([[-1], last_cue])[:-1]
    in_scope = (cue_before > last_stop) & (cue_before >= corpus.offsets[corpus.rows])
    return in_scope & (corpus.kinds != Kind.PUNCTUATION)[corpus.ids]
