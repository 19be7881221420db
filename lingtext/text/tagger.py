"""What a part-of-speech tagger is."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from lingtext.core.errors import UserError
from lingtext.core.registry import Registry
from lingtext.core.storage import State
from lingtext.text.corpus import Corpus


class Tagger:
    """A plug-in lists its `tags` and defines `tag`, or for speed `tag_all`."""

    tags: Sequence[str]

    def tag(self, tokens: list[str]) -> Sequence[str]:
        """A tag for each token of one text, as written."""
        raise NotImplementedError

    def tag_all(self, corpus: Corpus) -> np.ndarray:
        """[tokens]: positions in `self.tags`."""
        positions = {tag: i for i, tag in enumerate(self.tags)}
        found = []
        for tokens in corpus.spell(corpus.types).to_pylist():
            tags = self.tag(tokens)
            if len(tags) != len(tokens) or not positions.keys() >= set(tags):
                raise UserError(f"{type(self).__name__} must give one of its `tags` for each token, not {tags[:9]}.")
            found += [positions[tag] for tag in tags]
        return np.array(found, np.int32)

    def annotate(self, corpus: Corpus) -> Corpus:
        """The same texts with tags for tokens."""
        return Corpus.verbatim(pa.array(self.tags, pa.string()), self.tag_all(corpus), corpus.offsets)

    def state(self) -> State:
        """Empty for a plug-in, which a saved model finds again by its name."""
        return {}


TAGGERS: Registry[Tagger] = Registry("tagger")
