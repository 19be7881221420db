"""A tokenizer, tools and extractors together: all that lies between a text and its blocks."""

from __future__ import annotations

import collections
import dataclasses
import functools
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy

from lingtext.core.errors import UserError, naming
from lingtext.core.model_files import FEATURES, read_tree, write_tree
from lingtext.core.parallel import in_parallel
from lingtext.core.settings import Options, TextSettings
from lingtext.core.storage import State, are_alike
from lingtext.features.english import check_language, english_only, is_other_language
from lingtext.features.extractor import EXTRACTORS, Extractor, Matrix
from lingtext.features.learned import Learned, TrainBlock
from lingtext.features.pairs import Paired
from lingtext.text import streams
from lingtext.text.corpus import Corpus, Reiterable
from lingtext.text.hashing import as_strings
from lingtext.text.lexicon import Lexicon
from lingtext.text.needs import AS_WRITTEN, Need, NeedKind, Tools, parse_needs
from lingtext.text.negation import Negation
from lingtext.text.normalising import normalised
from lingtext.text.parts import TextColumn, interleaved, tokens_of, with_whole_texts
from lingtext.text.perceptron import Perceptron
from lingtext.text.scorer import Scorer
from lingtext.text.sentences import splitter_for
from lingtext.text.tagger import TAGGERS
from lingtext.text.tokenizers import tokenizer_for

# The tools that annotate texts, and so are saved with a model. Each function restores one from its need and state.
_ANNOTATORS: dict[NeedKind, Callable[[Need, State], object]] = {
    NeedKind.LEXICON: lambda need, state: Lexicon(state, need.averages),
    NeedKind.NEGATION: lambda need, state: Negation(),
    NeedKind.SENTENCES: lambda need, state: splitter_for(need.name),
    NeedKind.LANGUAGE_MODEL: lambda need, state: Scorer(**state),
    NeedKind.TAGS: lambda need, state: Perceptron(**state) if state else TAGGERS[need.name](),
}
_TOKENS_WORTH_THREADS = 20_000
# The extractors of these modules give finite values of the right type, and a check would take a tenth of their time.
_NEED_NO_CHECK = ("lingtext.features.sentiment", "lingtext.features.words")


class Pipeline:
    """Turns texts into blocks of features: `read` tokenises them, and `transform` runs the extractors."""

    def __init__(self, text: TextSettings, features: Mapping[str, Options]) -> None:
        self.text = text
        self.tokenizer = tokenizer_for(text)
        self.extractors: dict[str, Extractor] = {}
        # The needs of each text column, where "" is the text itself.
        self._needs: dict[str, dict[Need, None]] = {"": {}}
        self.needs_of: dict[str, list[Need]] = {}  # by block
        self.parts: dict[str, TextColumn] = {}  # the text's own columns, by the name under which blocks read them
        self.main_column = 0  # the place of the longest in train. A text that comes without its columns is read as that
        for name in sorted(features):
            options = dict(features[name])
            self.extractors[name] = extractor = EXTRACTORS.build(options.pop("extractor"), options)
            with naming(_title(name, extractor)):
                extractor.check()
                if extractor.text and extractor.kind == "token":
                    raise UserError("a token block reads the text itself, so it cannot have the option text.")
                needs = [need for asked in extractor.needs() for need in parse_needs(asked)]
            self.needs_of[name] = needs
            if isinstance(extractor, Paired):
                self.parts |= {side: TextColumn.at(side, i, 2, True) for i, side in enumerate(extractor.names)}
            elif (part := TextColumn.parse(extractor.text)) is not None:
                self.parts[extractor.text] = part
            for column in extractor.names if isinstance(extractor, Paired) else [extractor.text]:
                self._needs.setdefault(column, {}).update(dict.fromkeys(needs))
        self.needs = list(dict.fromkeys(need for needs in self._needs.values() for need in needs))
        self._streams = {column: [need for need in needs if need.is_stream] for column, needs in self._needs.items()}
        self.annotators: dict[str, Any] = {}

        columns = [column for extractor in self.extractors.values() for column in extractor.data_columns()]
        columns += [need.name for need in self.needs if need.kind == NeedKind.COLUMN]
        self._other_columns = sorted({*columns, *self._needs.keys() - self.parts.keys()} - {""})
        self._text_columns = _all_text_columns(list(self.parts.values()))
        self.data_columns = (*self._other_columns, *self._text_columns)

    def add_taggers(self, build: Callable[[Need], object]) -> None:
        """Builds the taggers that the pipeline lacks. `read` runs them, so they are needed before the other tools."""
        missing = [need for need in self.needs if need.kind == NeedKind.TAGS and need not in self.annotators]
        self.annotators |= {need: build(need) for need in missing}

    def read(self, texts: Sequence[str], columns: Mapping[str, Sequence[str]] | None = None) -> Corpus:
        """Tokenises texts, and adds the streams and the other columns that the extractors need."""
        given, whole = columns or {}, as_strings(texts)
        cells = {name: pa.array(given[name], pa.string()) for name in self._other_columns}
        tokenised = self._tokenise_parts(whole, given) if self.parts else {"": (self.tokenizer(whole), whole)}
        read = {}
        for column, needs in self._needs.items():
            corpus, written = tokenised.get(column) or (self.tokenizer(cells[column]), cells[column])
            corpus = corpus.with_(columns=cells)
            if NeedKind.RAW_TEXT in needs:
                corpus.texts = normalised(written) if corpus.is_normalised else written
            if AS_WRITTEN in needs:
                corpus.written = written
            corpus.hashes  # noqa: B018  (computed now, so that every copy shares them)
            read[column] = streams.add_streams(corpus, self._streams[column], self.annotators)
        corpus = read.pop("")
        corpus.annotations |= {f"text:{column}": other for column, other in read.items()}
        return corpus

    def _tokenise_parts(
        self, texts: pa.Array, given: Mapping[str, Sequence[str]]
    ) -> dict[str, tuple[Corpus, pa.Array]]:
        """Returns the corpus and the written form of the joined texts, under "", and of each of `parts`."""
        blank, columns = pa.repeat("", len(texts)), self._text_columns
        cells = [pa.array(given[name] if name.is_paired else given.get(name, blank), pa.string()) for name in columns]
        cells = cells if columns[0].is_paired else with_whole_texts(texts, cells, self.main_column)
        every = self.tokenizer(interleaved(cells))
        every.hashes  # noqa: B018  (computed now, so that the parts share them)
        found = {"": (every.regrouped(every.ids, every.offsets[:: len(cells)].copy()), texts)}
        for name, part in self.parts.items():
            positions, offsets = tokens_of(part, every.offsets)
            found[name] = every.regrouped(every.ids[positions], offsets).with_(positions=positions), cells[part.place]
        return found

    def fit(self, shards: Iterable[Corpus], tools: Tools, train_block: TrainBlock | None = None) -> None:
        """Fits every extractor on shards of training rows from `read`. Only learned blocks need `train_block`."""
        self.annotators |= {need: tools[need] for need in self.needs if need.kind in _ANNOTATORS}
        for column, needs in self._needs.items():
            own = [name for name, each in self.extractors.items() if each.is_english_only and each.text == column]
            check_language(shards, column, {need: tools.get(need) for need in needs}, own)

        tokens = collections.Counter[str]()
        for corpus in shards if self.parts else ():
            tokens.update({name: len(corpus.view(name).ids) for name in self.parts})
        self.main_column = self.parts[tokens.most_common(1)[0][0]].place if tokens else 0
        # A text column that is blank throughout train has nothing to fit on, so the joined text stands in for it.
        blank = [name for name in self.parts if not tokens[name]]

        def fit_one(name: str) -> None:
            extractor = self.extractors[name]
            if isinstance(extractor, Learned):
                extractor.train_block = train_block
            column = extractor.text if extractor.text not in blank else ""
            with naming(_title(name, extractor)):
                extractor.fit(Reiterable(lambda corpus: self.view(corpus, column), shards), tools)

        list(in_parallel(fit_one, self.extractors))

    def extend(self, shards: Iterable[Corpus]) -> None:
        """Lets fitted extractors add columns for new training rows."""
        for extractor in self.extractors.values():
            extractor.extend(Reiterable(functools.partial(self.view, column=extractor.text), shards))

    def transform(self, corpus: Corpus) -> dict[str, Any]:
        """Returns every block, by name, for a corpus from `read`. Each is a NumPy array, or a CSR array if sparse."""
        views = {column: self.view(corpus, column) for column in self._needs}

        def transform_one(name: str) -> Matrix:
            extractor = self.extractors[name]
            try:
                return _checked(extractor, extractor.transform(view := views[extractor.text]), view)
            except UserError as error:  # `naming` would take a tenth of the time that one text does
                raise UserError(f"{_title(name, extractor)}: {error}") from None

        map_over: Callable[..., Iterable[Matrix]] = in_parallel if len(corpus.ids) > _TOKENS_WORTH_THREADS else map
        return dict(zip(self.extractors, map_over(transform_one, self.extractors), strict=True))

    def view(self, corpus: Corpus, column: str = "") -> Corpus:
        """Returns what the extractors of a text column get: its corpus, whose annotations are computed on demand."""
        view = corpus.view(column)
        return view.with_(annotations=_Annotations(view, self.annotators), tools=self.annotators)

    def english_only(self, texts: pa.Array) -> list[str]:
        """Returns the blocks that know only English, if these texts are in another language."""
        if not is_other_language(self.tokenizer(texts)):
            return []
        tools = {need for need, tool in self.annotators.items() if english_only(Need(need), tool)}
        return [
            name
            for name, each in self.extractors.items()
            if each.is_english_only or tools.intersection(self.needs_of[name]).difference(each.needs_for_english())
        ]

    def is_like(self, other: Pipeline) -> bool:
        """Returns whether two loaded pipelines of one config have learnt the same state, apart from rounding."""
        return are_alike(self._states(), other._states())

    def _states(self) -> list[State]:
        return [self.tokenizer.state, *(extractor.state for extractor in self.extractors.values())]

    def state(self, blocks: Sequence[str] = ()) -> State:
        """Returns the tokenizer, the tools and the extractors as a model's files hold them, for `blocks` or for all."""
        saved, options = {}, self.text.to_dict()
        for name in sorted(blocks or self.extractors):
            extractor = self.extractors[name]
            own = {field.name: getattr(extractor, field.name) for field in dataclasses.fields(extractor)}
            saved[name] = {"extractor": EXTRACTORS.name_of(type(extractor)), "options": own, "state": extractor.state}
        needs = {need for name in saved for need in self.needs_of[name]}
        return {
            "tokenizer": {"name": options.pop("tokenizer"), "options": options, "state": self.tokenizer.state},
            "tools": {need: tool.state() for need, tool in self.annotators.items() if need in needs},
            "blocks": saved,
            **({"main_column": self.main_column} if self.parts else {}),
        }

    @classmethod
    def from_state(cls, state: State) -> Pipeline:
        tokenizer, blocks = state["tokenizer"], state["blocks"]
        features = {name: block["options"] | {"extractor": block["extractor"]} for name, block in blocks.items()}
        pipeline = cls(TextSettings(tokenizer["name"], **tokenizer["options"]), features)
        pipeline.tokenizer.state, pipeline.main_column = tokenizer["state"], state.get("main_column", 0)
        for need in (need for need in pipeline.needs if need in state["tools"]):
            pipeline.annotators[need] = _ANNOTATORS[need.kind](need, state["tools"][need])
        for name, extractor in pipeline.extractors.items():
            extractor.state = blocks[name]["state"]
        return pipeline

    def save(self, folder: Path) -> None:
        write_tree(folder, self.state(), FEATURES)

    @classmethod
    def load(cls, folder: Path) -> Pipeline:
        return cls.from_state(read_tree(folder, FEATURES))


class _Annotations(dict):
    """A corpus's annotations, which computes a missing one when it is first looked up."""

    def __init__(self, corpus: Corpus, annotators: Mapping[str, Any]) -> None:
        super().__init__(corpus.annotations)
        self._corpus, self._annotators = corpus, annotators
        self._locks: dict[str, threading.Lock] = {}  # so that two extractors do not both compute one

    def __missing__(self, need: str) -> np.ndarray | Corpus:
        if need not in self._annotators:
            raise UserError(f"it reads {need!r}, which is not among its needs.")
        with self._locks.setdefault(need, threading.Lock()):
            if need not in self:
                self[need] = self._annotators[need].annotate(self._corpus)
        return self[need]


def _all_text_columns(read: Sequence[TextColumn]) -> list[TextColumn]:
    """Returns every text column if blocks read any, in order. Those that no block reads have no name on record."""
    if len({(column.among, column.is_paired) for column in read}) > 1:
        raise UserError("The blocks in features do not agree on what the text columns are.")
    named, among = {column.place: column for column in read}, read[0].among if read else 0
    return [named.get(place, TextColumn.at(f"text column {place + 1}", place, among)) for place in range(among)]


def _title(name: str, extractor: Extractor) -> str:
    return f"features.{name} ({EXTRACTORS.name_of(type(extractor))})"


def _checked(extractor: Extractor, block: Matrix, corpus: Corpus) -> Matrix:
    """Checks an extractor's block, so that a plug-in's mistake cannot become silently wrong numbers."""
    if extractor.kind == "pieces" or type(extractor).__module__ in _NEED_NO_CHECK:
        return block
    if extractor.kind == "sparse":
        block = scipy.sparse.csr_array(block, dtype=np.float32)
    else:
        block = np.asarray(getattr(block, "toarray", lambda: block)())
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
