"""Tags, morphology and dependencies in any language that has a spaCy pipeline. It needs the `syntax` extra."""

import collections
import dataclasses
import functools
import hashlib
import threading
from collections.abc import Iterable
from typing import Any

import numpy as np

from lingtext.core.errors import UserError
from lingtext.features.extractor import EXTRACTORS, Extractor, check_among
from lingtext.text.corpus import Corpus
from lingtext.text.needs import NeedKind, Tools

# By kind, how the names of its columns start.
_KINDS = {"tags": ("tag ",), "morphology": ("morphology ",), "dependencies": ("relation ", "mean ", "share ")}
_MOST_REMEMBERED = 200_000  # texts. Parsing is slow, and fitting and each fold of a study ask for the same ones
_PARSING = threading.Lock()


@EXTRACTORS.register("syntax.v1")
@dataclasses.dataclass
class Syntax(Extractor):
    """From spaCy: each tag, morphological feature and relation in a hundred words, and the shapes of the trees."""

    kind = "dense"
    model: str = "en_core_web_sm"  # an installed pipeline, or its folder
    kinds: tuple[str, ...] = tuple(_KINDS)

    def check(self) -> None:
        check_among("kinds", self.kinds, _KINDS)

    def needs(self) -> list[str]:
        return [NeedKind.RAW_TEXT]

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        starts = tuple(start for kind in self.kinds for start in _KINDS[kind])
        names = {name for corpus in shards for own in self._measured(corpus) for name in own if name.startswith(starts)}
        if not names:
            raise UserError(f"the pipeline {self.model} gives no {' or '.join(self.kinds)}.")
        self.state = {"columns": sorted(names), "version": _pipeline(self.model)[0].meta["version"]}

    def transform(self, corpus: Corpus) -> np.ndarray:
        if (version := _pipeline(self.model)[0].meta["version"]) != self.state["version"]:
            raise UserError(f"it was fitted with {self.model} {self.state['version']}, and {version} is installed.")
        values = [[own.get(name, 0) for name in self.columns] for own in self._measured(corpus)]
        return np.array(values, np.float32).reshape(len(corpus), self.width)

    def _measured(self, corpus: Corpus) -> list[dict[str, float]]:
        assert corpus.texts is not None
        texts = [" ".join(text.split()) for text in corpus.texts.to_pylist()]  # spaCy would make tokens of line breaks
        keys, (pipeline, known) = [hashlib.sha256(text.encode()).digest() for text in texts], _pipeline(self.model)
        with _PARSING:
            if len(known) > _MOST_REMEMBERED:
                known.clear()
            new = {key: text for key, text in zip(keys, texts, strict=True) if key not in known}
            known |= zip(new, map(_measures, pipeline.pipe(new.values(), batch_size=16)), strict=True)
            return [known[key] for key in keys]


@functools.cache
def _pipeline(name: str) -> tuple[Any, dict[bytes, dict[str, float]]]:
    """Returns a pipeline, and the measures of the texts that it has read, by their digests."""
    try:
        import spacy

        return spacy.load(name, exclude=["ner", "lemmatizer"]), {}
    except ImportError:
        raise UserError("it needs spaCy. Install the extra: pip install '.[syntax]'") from None
    except OSError:
        raise UserError(f"spaCy cannot load {name!r}. Install it with: python -m spacy download {name}") from None


def _measures(document: Any) -> dict[str, float]:
    words, counts = [token for token in document if not token.is_punct], collections.Counter[str]()
    for word in words:
        counts.update([f"tag {word.pos_}"] * bool(word.pos_) + [f"morphology {feature}" for feature in word.morph])
        counts.update([f"relation {word.dep_}"] * bool(word.dep_))
    found = {name: 100 * count / len(words) for name, count in counts.items()}
    places = {word.i: place for place, word in enumerate(words)}  # a distance does not count punctuation
    if distances := [
        places[each.head.i] - places[each.i] for each in words if each.head != each and each.head.i in places
    ]:
        depths = [max(len(list(token.ancestors)) for token in sentence) for sentence in document.sents]
        found |= {
            "mean dependency distance": float(np.abs(distances).mean()),
            "mean tree depth": float(np.mean(depths)),
        }
        found["share of words before their head"] = float(np.mean(np.array(distances) > 0))
    return found
