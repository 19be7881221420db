"""Negation scope, after Christopher Potts: from a negation word to the next punctuation."""

import numpy as np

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
        """Returns bool [tokens], true inside a negation's scope.

        An emoticon or emoji ends the scope as a full stop does, so the `:(` of `no seats :(` is not negated.
        """
        is_cue, is_punctuation = corpus.matches(f"(?i){_CUE}"), corpus.kinds == Kind.PUNCTUATION
        is_stop = corpus.matches("[.,:;!?…]", among=is_punctuation) | corpus.is_kind(Kind.EMOTICON, Kind.EMOJI)
        # Each cue adds 1 at the next token and -1 where its scope ends, so the running sum is positive in a scope.
        cues, stops = (np.flatnonzero(flags.take(corpus.ids)) for flags in (is_cue & ~is_stop, is_stop))
        next_stops = np.append(stops, len(corpus.ids))[stops.searchsorted(cues)]
        ends = np.minimum(next_stops, corpus.offsets[corpus.offsets.searchsorted(cues, "right")])
        steps = np.zeros(len(corpus.ids) + 1, np.int32)
        steps[cues + 1] = 1
        np.subtract.at(steps, ends, np.int32(1))
        return (steps[:-1].cumsum(dtype=np.int32) > 0) & (~is_punctuation).take(corpus.ids)

    def state(self) -> State:
        return {}
