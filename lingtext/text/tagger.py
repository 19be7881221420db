"""The base class of part-of-speech taggers, and their registry."""

import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from lingtext.core.errors import UserError
from lingtext.core.registry import Registry
from lingtext.core.storage import State
from lingtext.text.corpus import Corpus


class Tagger:
    """A part-of-speech tagger. A subclass sets `tags` and defines `tag`, or `tag_all` for speed.

    Attributes:
        tags: Every tag that the tagger can give.
    """

    tags: Sequence[str]

    def tag(self, tokens: list[str]) -> Sequence[str]:
        """Tags one text.

        Args:
            tokens: The text's tokens, as written.

        Returns:
            One of `tags` for each token.
        """
        raise NotImplementedError

    def tag_all(self, corpus: Corpus) -> np.ndarray:
        """Tags many texts. By default it calls `tag` on each.

        Args:
            corpus: The tokenised texts.

        Returns:
            Integers [tokens], positions in `tags`.

        Raises:
            UserError: If `tag` returns an unknown tag or the wrong number of tags.
        """
        positions = {tag: i for i, tag in enumerate(self.tags)}
        found = []
        for tokens in corpus.spell(corpus.types).to_pylist():
            tags = self.tag(tokens)
            if len(tags) != len(tokens) or not positions.keys() >= set(tags):
                raise UserError(f"{type(self).__name__} must give one of its `tags` for each token, not {tags[:9]}.")
            found += [positions[tag] for tag in tags]
        return np.array(found, np.int32)

    def annotate(self, corpus: Corpus) -> Corpus:
        """Returns a corpus of the same texts whose tokens are the tags.

        Args:
            corpus: The tokenised texts.
        """
        return Corpus.verbatim(_as_array(tuple(self.tags)), self.tag_all(corpus), corpus.offsets)

    def state(self) -> State:
        """Returns what to save with a model. That is empty for a plug-in, which is found again by its name."""
        return {}


@functools.lru_cache
def _as_array(tags: tuple[str, ...]) -> pa.Array:
    return pa.array(tags, pa.string())


TAGGERS: Registry[Tagger] = Registry("tagger")
