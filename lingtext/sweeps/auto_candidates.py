"""What `auto` tries on some data, and in which order."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import Self

from lingtext.core.settings import Settings, Task, Tree
from lingtext.data.sources import Source
from lingtext.features.english import is_other_language
from lingtext.features.pipeline import Pipeline
from lingtext.files.rows import Row, rows_of
from lingtext.text.corpus import Corpus

# Below this many characters `default` ends before `fast`, which has to import JAX and compile a step.
_SMALL = 4_000_000
_ENGLISH_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


@dataclasses.dataclass(frozen=True)
class Candidate:
    """A shipped config with some keys changed."""

    name: str
    config: str
    changes: Tree = dataclasses.field(default_factory=dict)
    extends: str = ""  # a candidate that this one only adds to, and so cannot beat in speed

    def varied(self, name: str, changes: Tree) -> Self:
        return dataclasses.replace(self, name=f"{self.name}, {name}", changes=self.changes | changes, extends=self.name)


@dataclasses.dataclass
class Glance:
    """What the first few megabytes of the training data show."""

    rows: list[Row]
    is_small: bool
    is_english: bool
    may_be_english: bool  # mostly ASCII. Titles and queries lack the function words by which English is recognised.
    is_paired: bool = False

    @classmethod
    def at(cls, settings: Settings) -> Self:
        columns = Pipeline(settings.text, settings.features).data_columns
        rows, characters = [], 0
        for row in rows_of(Source.under(settings, settings.data.train, columns).tables()):
            rows.append(row)
            if (characters := characters + len(row[0])) > _SMALL:
                break
        words = re.findall(r"\w+", " ".join(row[0] for row in rows[:: 1 + characters // 200_000]).lower())
        may_be_english = sum(map(str.isascii, words)) > 0.8 * len(words)
        is_english = may_be_english and not is_other_language(Corpus.from_tokens([words]))
        return cls(rows, characters <= _SMALL, is_english, may_be_english, bool(settings.data.pair))


def configs_for(data: Glance, min_speed: float) -> Iterator[Candidate]:
    """Yields the configs that suit the data, cheapest first."""
    default, fast = Candidate("default", "default"), Candidate("fast", "fast")
    # On small data `fast` is neither the first to end nor likely to win, so it waits unless speed matters.
    order = (fast, default) if not data.is_small else (default, fast) if min_speed else (default,)
    yield from order
    if min_speed and not data.is_paired:
        yield Candidate("default, words only", "default", {"heads.stack.blocks": ("words",)})
    if data.may_be_english:
        yield Candidate("balanced", "balanced", extends="default")
    if not data.is_english:
        yield default.varied("multilingual vectors", {"features.static_vectors": {"model": _MULTILINGUAL_ENCODER}})
        yield default.varied("multilingual encoder", {"features.encoder": {"model": _MULTILINGUAL_ENCODER}})
    if data.may_be_english:
        yield Candidate("accurate", "accurate", extends="default")
    if fast not in order:
        yield fast


def variations(config: str, data: Glance, task: Task, classes: Mapping[str, int]) -> Iterator[tuple[str, Tree]]:
    """Yields the name and the keys of each change that may improve a config. `classes` has each one's training rows."""
    if task == Task.CLASSIFICATION and max(classes.values()) > 1.5 * min(classes.values()):
        yield "class weights", {"train.class_weights": "balanced"}
    if config == "fast":
        yield "single words", {"features.words.orders": (1,)}
        yield "word trigrams", {"features.words.orders": (1, 2, 3)}
        return
    if data.is_english:
        if config != "balanced":
            block = {"extractor": "sentence_sentiment.v2", "lexicons": ("vader",), "tagger": ""}
            yield "sentiment lexicon", {"features.sentiment": block}
        yield "MiniLM", {"features.minilm": {"extractor": "encoder", "model": _ENGLISH_ENCODER}}
    yield "word trigrams", {"features.words.orders": (1, 2, 3)}
    yield "more character n-grams", {"features.characters.orders": (2, 3, 4, 5, 6)}
