"""The base class of sentence splitters, their registry, and the one that comes with lingtext."""

import re
from collections.abc import Sequence

import numpy as np

from lingtext.core.errors import UserError
from lingtext.core.registry import Registry
from lingtext.core.storage import State
from lingtext.text.corpus import Corpus
from lingtext.text.places import places_of


class Splitter:
    """Finds the sentences of a text. A subclass defines `split`."""

    def split(self, text: str) -> Sequence[str]:
        """Splits one text.

        Args:
            text: The text, after any normalising.

        Returns:
            Its sentences in order, each as it stands in the text. What lies between them may be left out.
        """
        raise NotImplementedError

    def annotate(self, corpus: Corpus) -> np.ndarray:
        """Returns bool [tokens], true for the first token of each sentence.

        Args:
            corpus: The tokenised texts, with their `texts`.
        """
        assert corpus.texts is not None
        is_first, tokens = np.zeros(len(corpus.ids), bool), corpus.spell(corpus.types).to_pylist()
        for text, own, first in zip(corpus.texts.to_pylist(), tokens, corpus.offsets.tolist(), strict=False):
            starts, end = [0], 0
            for sentence in filter(None, map(str.strip, self.split(text))):
                if (start := text.find(sentence, end)) < 0:
                    raise UserError(f"{type(self).__name__} gave {sentence[:40]!r}, which is not next in the text.")
                starts.append(start)
                end = start + len(sentence)
            firsts = places_of(text, own)[:, 0].searchsorted(starts)
            is_first[first + firsts[firsts < len(own)]] = True
        return is_first

    def state(self) -> State:
        """Returns what to save with a model. That is empty, since a splitter is found again by its name."""
        return {}


class Sentencex(Splitter):
    """Wikimedia's rules for one language, or for the nearest that it has rules for."""

    def __init__(self, language: str) -> None:
        self._language = language

    def split(self, text: str) -> Sequence[str]:
        import sentencex

        return sentencex.segment(self._language, text)


SPLITTERS: Registry[Splitter] = Registry("sentence splitter")


def splitter_for(name: str) -> Splitter:
    """Returns the splitter for a language's code, such as `en`, or the plug-in of that name."""
    return Sentencex(name) if re.fullmatch("[a-z]{2,3}", name) and name not in SPLITTERS else SPLITTERS[name]()
