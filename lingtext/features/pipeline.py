"""A tokenizer, tools and extractors together: all that lies between a text and its blocks."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from lingtext.core.errors import UserError, naming, notice
from lingtext.core.parallel import in_parallel
from lingtext.core.settings import Options, TextSettings
from lingtext.core.storage import State, are_alike, load_state, read_json, save_state, write_json
from lingtext.features.backend import BackedExtractor, BlockBackend
from lingtext.features.extractor import EXTRACTORS, Extractor, Matrix
from lingtext.features.tools import Tool, Tools, english_only
from lingtext.text import streams
from lingtext.text.corpus import Corpus, Reiterable
from lingtext.text.english import is_other_language
from lingtext.text.lexicon import MEAN_PREFIX, Lexicon
from lingtext.text.negation import Negation
from lingtext.text.normalising import normalised
from lingtext.text.perceptron import Perceptron
from lingtext.text.scorer import Scorer
from lingtext.text.tagger import TAGGERS
from lingtext.text.tokenizers import tokenizer_for

# The tools that annotate texts, and so are saved with a model. Each function restores one from its name and state.
_ANNOTATORS: dict[str, Callable[[str, State], Tool]] = {
    "lexicon": lambda name, state: Lexicon(state, name.startswith(MEAN_PREFIX)),
    "negation": lambda name, state: Negation(),
    "language_model": lambda name, state: Scorer(**state),
    "tags": lambda name, state: Perceptron(**state) if state else TAGGERS[name](),
}
_TOKENS_WORTH_THREADS = 20_000


class Pipeline:
    """Turns texts into blocks of features: `read` tokenises them, and `transform` runs the extractors."""

    def __init__(
        self, text: TextSettings, features: Mapping[str, Options], backend: BlockBackend | None = None
    ) -> None:
        """The `backend` is needed to run an encoder, or to fit a block that a network learns."""
        self.text = text
        self.settings = {"text": text.to_dict(), "features": {name: dict(block) for name, block in features.items()}}
        self.tokenizer = tokenizer_for(text)
        self.extractors: dict[str, Extractor] = {}
        # The needs of each text column, where "" is the text itself.
        self._needs: dict[str, dict[str, None]] = {"": {}}
        self.needs_of: dict[str, list[str]] = {}  # by block
        for name in sorted(features):
            self.extractors[name] = extractor = _build_extractor(features[name])
            if backend and isinstance(extractor, BackedExtractor):
                extractor.use(backend)
            with _naming(name, extractor):
                extractor.check()
                if extractor.text and extractor.kind == "token":
                    raise UserError("a token block reads the text itself, so it cannot have the option text.")
                needs = [need for asked in extractor.needs() for need in _with_prerequisites(asked)]
            self.needs_of[name] = needs
            self._needs.setdefault(extractor.text, {}).update(dict.fromkeys(needs))
        self.needs = list(dict.fromkeys(need for needs in self._needs.values() for need in needs))
        self.annotators: dict[str, Any] = {}

        extractors = self.extractors.values()
        columns = [column for extractor in extractors for column in (extractor.text, *extractor.data_columns())]
        columns += [need.removeprefix("column:") for need in self.needs if need.startswith("column:")]
        self.data_columns = tuple(sorted(set(columns) - {""}))

    def equip(self, tools: Tools) -> None:
        """Keeps those of the tools that annotate texts. Any taggers must be given before `read` is called."""
        self.annotators |= {need: tool for need, tool in tools.items() if need.partition(":")[0] in _ANNOTATORS}

    def read(self, texts: Sequence[str], columns: Mapping[str, Sequence[str]] | None = None) -> Corpus:
        """Tokenises texts, and adds the streams and the other columns that the extractors need."""
        cells = {name: pa.array((columns or {})[name], pa.string()) for name in self.data_columns}
        read = {}
        for column, needs in self._needs.items():
            written = cells[column] if column else pa.array(texts, pa.string())
            corpus = self.tokenizer(written).with_(columns=cells)
            if "raw_text" in needs:
                corpus.texts = normalised(written) if corpus.is_normalised else written
            corpus.hashes  # noqa: B018  (computed now, so that every copy shares them)
            read[column] = streams.add_streams(corpus, needs, self.annotators)
        corpus = read.pop("")
        corpus.annotations |= {f"text:{column}": other for column, other in read.items()}
        return corpus

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        """Fits every extractor on shards of training rows from `read`."""
        self.equip(tools)
        self._check_language(shards, tools)

        def fit_one(name: str) -> None:
            extractor = self.extractors[name]
            with _naming(name, extractor):
                extractor.fit(Reiterable(lambda corpus: self.view(corpus, extractor.text), shards), tools)

        list(in_parallel(fit_one, self.extractors))

    def _check_language(self, shards: Iterable[Corpus], tools: Tools) -> None:
        """Gives a notice if tools for English are about to read another language."""
        for column, needs in self._needs.items():
            used = {need: tools[need] for need in needs if tools.get(need) is not None}
            if not (used and is_other_language(next(iter(shards)).view(column))):
                continue
            if names := dict.fromkeys(filter(None, map(english_only, used, used.values()))):
                notice(
                    f"The {f'texts in {column!r}' if column else 'training texts'} do not look like English, but these "
                    f"tools know only English: {', '.join(names)}. Their features will mean little. Name a tagger, "
                    "lexicon or encoder for the language, or use --config=default."
                )

    def extend(self, shards: Iterable[Corpus]) -> None:
        """Lets fitted extractors add columns for new training rows."""
        for extractor in self.extractors.values():
            extractor.extend(Reiterable(functools.partial(self.view, column=extractor.text), shards))

    def transform(self, corpus: Corpus) -> dict[str, Any]:
        """Returns every block, by name, for a corpus from `read`. Each is a NumPy array, or a CSR array if sparse."""
        use_threads = len(corpus.ids) > _TOKENS_WORTH_THREADS and len(self.extractors) > 1
        map_over: Callable[..., Iterable[Matrix]] = in_parallel if use_threads else map
        views = {column: self.view(corpus, column) for column in self._needs}

        def transform_one(name: str) -> Matrix:
            extractor = self.extractors[name]
            with _naming(name, extractor):
                return _checked(extractor, views[extractor.text])

        return dict(zip(self.extractors, map_over(transform_one, self.extractors), strict=True))

    def view(self, corpus: Corpus, column: str = "") -> Corpus:
        """Returns what the extractors of a text column get: its corpus, whose annotations are computed on demand."""
        view = corpus.view(column)
        return view.with_(annotations=_Annotations(view, self.annotators))

    def is_like(self, other: Pipeline) -> bool:
        """Returns whether two loaded pipelines of one config have learnt the same state, apart from rounding."""
        return are_alike(self._states(), other._states())

    def _states(self) -> list[State]:
        return [self.tokenizer.state, *(extractor.state for extractor in self.extractors.values())]

    def save(self, folder: Path) -> None:
        """Writes the settings, the tokenizer, the annotators and the extractors into a new folder."""
        folder.mkdir(parents=True)
        write_json(folder / "pipeline.json", self.settings | {"tools": list(self.annotators)})
        save_state(folder / "tokenizer", self.tokenizer.state)
        for number, tool in enumerate(self.annotators.values()):
            save_state(folder / "tools" / str(number), tool.state())
        for name, extractor in self.extractors.items():
            with _naming(name, extractor):
                save_state(folder / "extractors" / name, extractor.state)

    @classmethod
    def load(cls, folder: Path, blocks: Sequence[str] = (), backend: BlockBackend | None = None) -> Pipeline:
        """Loads a saved pipeline, with only the extractors of `blocks` if any are named."""
        saved = read_json(folder / "pipeline.json")
        features = {name: saved["features"][name] for name in blocks or saved["features"]}
        pipeline = cls(TextSettings(**saved["text"]), features, backend)
        pipeline.tokenizer.state = load_state(folder / "tokenizer")
        for number, need in enumerate(saved["tools"]):
            kind, _, name = need.partition(":")
            if need in pipeline.needs:
                pipeline.annotators[need] = _ANNOTATORS[kind](name, load_state(folder / "tools" / str(number)))
        for name, extractor in pipeline.extractors.items():
            extractor.state = load_state(folder / "extractors" / name)
        return pipeline


class _Annotations(dict):
    """A corpus's annotations, which computes a missing one when it is first looked up.

    A key such as `tool:lexicon:vader` gives the lexicon itself and not its scores for each token, for an extractor
    that needs only some of them.
    """

    def __init__(self, corpus: Corpus, annotators: Mapping[str, Any]) -> None:
        super().__init__(corpus.annotations)
        self._corpus, self._annotators = corpus, annotators
        self._locks = {need: threading.Lock() for need in annotators}  # so that two extractors do not both compute one

    def __missing__(self, need: str) -> np.ndarray | Corpus | Tool:
        if need.startswith("tool:"):
            return self._annotators[need.removeprefix("tool:")]
        if need not in self._annotators:
            raise UserError(f"it reads {need!r}, which is not among its needs.")
        with self._locks[need]:
            if need not in self:
                self[need] = self._annotators[need].annotate(self._corpus)
        return self[need]


def _build_extractor(block: Options) -> Extractor:
    """Builds the extractor that a block's options name. Lists, as JSON has them, become tuples."""
    options: State = {key: tuple(value) if isinstance(value, list) else value for key, value in block.items()}
    return EXTRACTORS[options.pop("extractor")](**options)


def _with_prerequisites(need: str) -> list[str]:
    return streams.needs_of(need) if need.partition(":")[0] in ("words", *streams.KINDS) else [need]


def _naming(name: str, extractor: Extractor) -> AbstractContextManager[None]:
    return naming(f"features.{name} ({EXTRACTORS.name_of(type(extractor))})")


def _checked(extractor: Extractor, corpus: Corpus) -> Matrix:
    """Runs an extractor and checks its block, so that a plug-in's mistake cannot become silently wrong numbers."""
    block = extractor.transform(corpus)
    if extractor.kind == "pieces":
        return block
    if extractor.kind == "sparse":
        block = sparse.csr_array(block, dtype=np.float32)
    else:
        block = sparse.csr_array(block).toarray() if sparse.issparse(block) else np.asarray(block)
    if extractor.kind == "token" and block.shape == corpus.ids.shape and block.dtype.kind in "iu":
        if len(block) and not 0 <= block.min() <= block.max() < extractor.width:
            raise UserError(f"its ids must be from 0 to {extractor.width - 1}.")
        return block.astype(np.int32, copy=False)
    shape = (len(corpus.ids) if extractor.kind == "token" else len(corpus), extractor.width)
    if block.shape != shape:
        raise UserError(f"it gave the shape {block.shape}, not {shape}.")
    block = block.astype(np.float32, copy=False)
    if not np.isfinite(block.data if extractor.kind == "sparse" else block).all():
        raise UserError("it gave a value that is not a finite number.")
    return block
