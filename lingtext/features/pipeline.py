"""A tokenizer, tools and extractors together: all that lies between a text and its blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lingtext.features.extractor import EXTRACTORS, Extractor
from lingtext.storage import load_state, read_json, save_state, write_json
from lingtext.text.corpus import Corpus
from lingtext.text.lexicon import Lexicon
from lingtext.text.negation import negated
from lingtext.text.tagger import Tagger
from lingtext.text.tokenizers import tokenizer_for

# The tools that annotate texts, and so are saved with a model: how each comes back from its state.
_ANNOTATORS: dict[str, Callable[[Any], Any]] = {"lexicon": Lexicon, "tags": lambda state: Tagger(**state)}


class Pipeline:
    def __init__(self, text: Mapping[str, Any], features: Mapping[str, Mapping[str, Any]]) -> None:
        """From a config's `text` and `features` groups."""
        self.settings = {"text": dict(text), "features": {name: dict(block) for name, block in features.items()}}
        self.tokenizer = tokenizer_for(text)
        self.extractors: dict[str, Extractor] = {}
        for name in sorted(features):
            options = dict(features[name])
            self.extractors[name] = EXTRACTORS[options.pop("extractor")](**options)
        self.needs = list(dict.fromkeys(need for each in self.extractors.values() for need in each.needs()))
        self.annotators: dict[str, Any] = {}

    def fit(self, shards: Iterable[Corpus], tools: Mapping[str, Any]) -> None:
        self.annotators = {need: tools[need] for need in self.needs if need.partition(":")[0] in _ANNOTATORS}
        for extractor in self.extractors.values():
            extractor.fit(shards, tools)

    def transform(self, corpus: Corpus) -> dict[str, np.ndarray]:
        """Every block, by name."""
        corpus.annotations = {need: tool.annotate(corpus) for need, tool in self.annotators.items()}
        if "negation" in self.needs:
            corpus.annotations["negation"] = negated(corpus)
        return {name: extractor.transform(corpus) for name, extractor in self.extractors.items()}

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        write_json(folder / "pipeline.json", self.settings | {"tools": list(self.annotators)})
        for number, tool in enumerate(self.annotators.values()):
            save_state(folder / "tools" / str(number), tool.state())
        for name, extractor in self.extractors.items():
            save_state(folder / "extractors" / name, extractor.state)

    @classmethod
    def load(cls, folder: Path) -> Pipeline:
        saved = read_json(folder / "pipeline.json")
        pipeline = cls(saved["text"], saved["features"])
        for number, need in enumerate(saved["tools"]):
            pipeline.annotators[need] = _ANNOTATORS[need.partition(":")[0]](load_state(folder / "tools" / str(number)))
        for name, extractor in pipeline.extractors.items():
            extractor.state = load_state(folder / "extractors" / name)
        return pipeline
