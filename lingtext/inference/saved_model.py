"""A model that lingtext trained: all that lies between a text and its labels, and nothing of how it was learnt."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from lingtext.core.blocks import Block
from lingtext.core.errors import UserError
from lingtext.core.memory import without_collecting
from lingtext.core.model_files import fingerprint
from lingtext.core.once import built_once
from lingtext.core.plugins import import_files
from lingtext.core.settings import Settings, Task, Tree
from lingtext.core.storage import State
from lingtext.evaluation.labels import position_of
from lingtext.evaluation.readout import Decision
from lingtext.features.encoders import FrozenEncoder, Pretrained
from lingtext.features.pipeline import Pipeline
from lingtext.features.values import Features
from lingtext.files.rows import Shard
from lingtext.inference.doubt import Doubt
from lingtext.inference.explanation import Explanation, Feature, Reason, parts_of
from lingtext.inference.networks import HeadScores, Networks
from lingtext.inference.shortcut import Shortcut, find_shortcut
from lingtext.models.running import Embed
from lingtext.text import chunks, patterns, prose
from lingtext.text.corpus import Corpus
from lingtext.text.parts import split_columns
from lingtext.text.tokenizers import ProseTokenizer, Tokenizer

_UNKNOWN = "little of the text is known to the model"


@dataclasses.dataclass(eq=False)
class SavedModel:
    """Its `state` is what model.json and weights.safetensors hold."""

    head: str
    task: Task
    labels: list[str]  # empty in regression
    pipeline: Pipeline
    networks: Networks
    decision: Decision
    config: Tree  # a record of training, which prediction does not need
    plugins: Mapping[str, str]  # the digest of each plug-in file, by its path
    step: int | None = None  # of a Flax head's checkpoint

    def state(self) -> State:
        blocks = {block.name: {"kind": block.kind, "width": block.width} for block in self.networks.blocks}
        features = self.pipeline.state(list(blocks))
        features["blocks"] = {name: blocks[name] | block for name, block in features["blocks"].items()}
        features["tokenizer"]["patterns"] = _patterns(self.pipeline.tokenizer)
        names = {"task": str(self.task), "labels": self.labels, "text_columns": self.config["data"]["text"]}
        names["chunk"] = {"words": self.chunk, "pattern": chunks.WORD} if self.chunk else None
        training = {"head": self.head, "step": self.step, "config": self.config}
        rest = {"doubt": self.doubt and self.doubt.state(), "decision": self.decision._asdict(), "none": self._none}
        rest |= {"plugins": dict(self.plugins), "training": training}
        return names | features | self.networks.state() | rest

    @classmethod
    def from_state(cls, state: State) -> SavedModel:
        task, labels, training = Task(state["task"]), state["labels"], state["training"]
        blocks = {name: Block(name, saved["kind"], saved["width"]) for name, saved in state["blocks"].items()}
        pipeline, networks = Pipeline.from_state(state), Networks.from_state(state, blocks, len(labels), task)
        decision, config = Decision(**state["decision"]), training["config"]
        return cls(
            training["head"], task, labels, pipeline, networks, decision, config, state["plugins"], training["step"]
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the model's state, and says where the classes of any plug-ins are."""
        heads = [part.head for part in self.networks.parts if isinstance(part, HeadScores)]
        parts = [
            self.pipeline.tokenizer,
            *self.pipeline.extractors.values(),
            *self.pipeline.annotators.values(),
            *heads,
        ]
        classes = {type(part) for part in parts}
        modules = {cls.__module__ for cls in classes if cls.__module__.startswith("lingtext_plugin_")}
        files = {module: str(sys.modules[module].__file__) for module in modules}
        importable = [cls for cls in classes if cls.__module__ not in files and "<locals>" not in cls.__qualname__]
        return _unpickled, (files, importable, self.state(), vars(self).get("_shared", {}))

    def for_sharing(self) -> SavedModel:
        """Returns a copy whose pickle also holds its frozen encoders as the CPU runs them.

        Workers that read one pickle from shared memory then need no copy of their own.
        """
        twin, extractors = dataclasses.replace(self), self.pipeline.extractors.items()
        frozen = {
            name: each for name, each in extractors if isinstance(each, FrozenEncoder) and each.dtype != "bfloat16"
        }
        vars(twin)["_shared"] = {name: each.in_kernels() for name, each in frozen.items()}
        return twin

    @built_once
    def settings(self) -> Settings:
        return Settings.from_saved(self.config)

    @built_once
    def chunk(self) -> int:
        """The number of words in the pieces that a text is cut into, or 0 if it is read whole."""
        return self.config["data"].get("chunk", 0)

    @property
    def data_columns(self) -> Sequence[str]:
        return self.pipeline.data_columns

    @property
    def can_explain(self) -> bool:
        return bool(self.networks.passes)

    @property
    def has_encoder(self) -> bool:
        return any(isinstance(extractor, Pretrained) for extractor in self.pipeline.extractors.values())

    @built_once
    def shortcut(self) -> Shortcut | None:
        return find_shortcut(self.pipeline, self.networks.passes, self.doubt)

    @built_once
    def doubt(self) -> Doubt | None:
        return Doubt.of(self.task, self.pipeline, self.networks.blocks, self.decision.offsets, self._none)

    @property
    def _none(self) -> int | None:
        return position_of(self.config["data"].get("none_label", ""), self.labels)

    def _doubted(self, outputs: np.ndarray, features: Features) -> np.ndarray:
        return self.doubt(outputs, self.doubt.known(features)) if self.doubt else outputs

    def fingerprint(self) -> str:
        return fingerprint(self.state())

    def extract(self, shard: Shard) -> tuple[Corpus, Features]:
        texts, _, *cells = shard
        corpus = self.pipeline.read(texts, dict(zip(self.data_columns, cells, strict=False)))
        return corpus, Features.of(self.networks.blocks, self.pipeline.transform(corpus), corpus.lengths)

    def outputs(self, shard: Shard) -> np.ndarray:
        """Returns float32 logits [rows, labels], or values [rows, 1], for one or more rows."""
        if self.chunk:
            pieces, offsets = self._pieces(shard)
            return chunks.mean_by_document(self._outputs(pieces), offsets)
        return self._outputs(shard)

    def _pieces(self, shard: Shard) -> tuple[Shard, np.ndarray]:
        """Returns the pieces of the rows as a shard, and where each row starts among them, [rows + 1]."""
        texts, _, *cells = shard
        pieces = chunks.cut(texts, self.chunk, self.pipeline.tokenizer.normalises)
        repeated = (pa.array(column, pa.string()).take(pieces.documents) for column in cells[: len(self.data_columns)])
        return [pieces.texts, (), *repeated], pieces.offsets

    def _outputs(self, shard: Shard) -> np.ndarray:
        if not self.shortcut:
            features = self.extract(shard)[1]
            return self._doubted(self.networks(features), features)
        texts, _, *cells = shard
        cells = cells[: len(self.data_columns)]  # a group may follow them
        if len(texts) == 1 and isinstance(texts[0], str):
            return self.shortcut.one(texts[0], [column[0] for column in cells])[None]
        return self.shortcut(texts, cells)

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        if self.task == Task.REGRESSION:
            raise UserError("A regression model gives values and not probabilities. Use predict.")
        if self.task == Task.MULTILABEL:
            return np.exp(-np.logaddexp(0, -outputs))  # the logistic function, without the import of SciPy
        powers = np.exp(outputs - outputs.max(axis=1, keepdims=True))  # SciPy's softmax is slow on a single text
        return powers / powers.sum(axis=1, keepdims=True)

    @without_collecting()
    def explain(self, shard: Shard, classes: np.ndarray) -> list[Explanation]:
        """Explains one output of each row, `classes` [rows]. The caller adds its label."""
        from lingtext.inference.deleting import rescorer  # `predict` does not wait for these
        from lingtext.inference.explaining import explanations, ranked_reasons
        from lingtext.inference.tracing import Trace, score_of

        pieces, offsets = self._pieces(shard) if self.chunk else (shard, np.arange(len(classes) + 1))
        corpus, features = self.extract(pieces)
        traces = [Trace(forward, features) for forward in self.networks.passes]
        others, own = split_columns(self.data_columns)
        text_cells = shard[2 + len(others) :][: len(own)]
        parts = [
            parts_of(text, self.config["data"]["text"], cells)
            for text, *cells in zip(shard[0], *text_cells, strict=True)
        ]

        def score(rows: np.ndarray, changed: Shard) -> np.ndarray:
            return score_of(self._outputs(changed).astype(np.float64), classes[rows], self.task)

        # An encoder's words have been left out already, and in a document that is cut up, the cuts would move.
        rescore = None if self.has_encoder or self.chunk else rescorer(score, shard[2:], parts, len(others))
        found = explanations(traces, self.task, classes, shard[0], corpus, self.pipeline, offsets, rescore)
        raw = np.sum([trace.outputs for trace in traces], axis=0)
        before, after = (chunks.mean_by_document(each, offsets) for each in (raw, self._doubted(raw.copy(), features)))
        changes = (score_of(after, classes, self.task) - score_of(before, classes, self.task)).tolist()
        for explanation, amount, own_parts in zip(found, changes, parts, strict=True):
            explanation.parts = own_parts
            if amount:
                explanation.score += amount
                explanation.features.append(Feature("doubt", _UNKNOWN, 1.0, amount))
                explanation.features.sort(key=lambda feature: -abs(feature.contribution))
                explanation.reasons = ranked_reasons([*explanation.reasons, Reason(_UNKNOWN, amount)])
        return found


def _patterns(tokenizer: Tokenizer) -> dict[str, str]:
    """Returns the regular expressions that the tokenizer's name stands for, for runtimes that do not have them."""
    sources = {"unspaced": patterns.UNSPACED, "kind": patterns.TOKEN}
    sources |= {"token": prose.TOKEN} if isinstance(tokenizer, ProseTokenizer) else {}
    return {name: "(?x)" + patterns.for_case(source, tokenizer.ignores_case) for name, source in sources.items()}


def _unpickled(files: dict[str, str], _: list[type], state: State, encoders: dict[str, Embed]) -> SavedModel:
    """The classes are not used. Unpickling them has imported their modules, which registers them."""
    import_files(path for module, path in files.items() if module not in sys.modules)
    model = SavedModel.from_state(state)
    for name, encoder in encoders.items():
        vars(model.pipeline.extractors[name])["_embed"] = encoder
    return model
