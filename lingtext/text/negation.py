"""Negation scope, after Christopher Potts: from a negation word to the next punctuation."""

import numpy as np

from lingtext.core.storage import State
from lingtext.kernels.sentiment import find_negated
from lingtext.text.corpus import Corpus, marks_of


class Negation:
    """The tool for the need `negation`."""

    def annotate(self, corpus: Corpus) -> np.ndarray:
        """Returns bool [tokens], true inside a negation's scope.

        An emoticon or emoji ends the scope as a full stop does, so the `:(` of `no seats :(` is not negated.
        """
        return find_negated(marks_of(corpus), corpus.kinds, corpus.ids, corpus.offsets)

    def state(self) -> State:
        return {}
