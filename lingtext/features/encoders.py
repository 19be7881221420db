"""A pretrained encoder as a block: frozen, or fine-tuned inside a Flax head."""

import dataclasses
import itertools
import json
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lingtext.core.errors import UserError, import_extra, notice
from lingtext.core.once import built_once
from lingtext.core.storage import State, digest
from lingtext.features.extractor import EXTRACTORS, Embed, Extractor, check_among
from lingtext.features.memo import Memo
from lingtext.models.running import embedder
from lingtext.models.transformer import Architecture, CpuEncoder, Usage
from lingtext.text.corpus import Corpus
from lingtext.text.hashing import hash_strings
from lingtext.text.needs import Need, NeedKind, Tools
from lingtext.text.normalising import caseless
from lingtext.text.pieces import Pieces, parse_tokenizer

DTYPES = ("float32", "bfloat16", "int16", "int8")
# Explaining a text runs the encoder once for each word, so the words of a longer text are left out several at a time.
_MOST_OMISSIONS = 512


class PretrainedEncoder(NamedTuple):
    """The tool for an `encoder` need, and for a `static_vectors` need that names a model2vec model."""

    tokenizer: str  # the content of tokenizer.json
    architecture: State
    weights: State
    digest: str  # of the model's files


@dataclasses.dataclass
class Pretrained(Extractor):
    """The options and the tokenisation that the frozen and the tuned encoder share."""

    is_opaque = True
    model: str = "sentence-transformers/all-MiniLM-L6-v2"  # or a folder
    max_pieces: int = 128  # the most subwords read at a time, counting the start and end markers
    prefix: str = ""  # for a model that expects one before each text
    dtype: str = "float32"  # of its linear layers; or bfloat16, or int16 or int8, which only a CPU predicts in

    def check(self) -> None:
        if self.max_pieces < 4 or not self.model:
            raise UserError("model must name an encoder, and max_pieces be at least 4.")
        check_among("dtype", [self.dtype], DTYPES)
        import_extra("tokenizers")

    def needs(self) -> list[str]:
        return [Need.of(NeedKind.ENCODER, self.model), Need.of(NeedKind.RAW_TEXT)]

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        encoder = self._encoder(tools)
        if self.max_pieces > (positions := encoder.architecture["positions"]):
            raise UserError(f"max_pieces is {self.max_pieces}, but {self.model} has only {positions} positions.")
        self.state = {"architecture": encoder.architecture, "digest": encoder.digest}
        self.state["tokenizer"] = pa.array([encoder.tokenizer])
        self.state["placeholders"] = next(iter(shards)).placeholders

    def pieces(self, corpus: Corpus) -> np.ndarray:
        """Returns the subword ids of the texts' windows, int32 [windows, max_pieces], padded with -1."""
        return self._ids(self._windows(corpus))

    def by_leaving_out(self, corpus: Corpus, encode: Embed | None = None) -> np.ndarray:
        assert encode is not None
        pieces, parts = self._pieces, []
        tokens = corpus.spell(self._case_folded(corpus, corpus.types)).to_pylist()
        for windows, words in zip(self._windows(corpus), tokens, strict=True):
            read = words if self._reads_all else words[: self.max_pieces]
            omissions = pieces.without_each(windows, read, max(-(-len(read) // _MOST_OMISSIONS), 1))
            ids = np.vstack([pieces.encode(windows), omissions.ids])
            distinct, places = np.unique(ids, axis=0, return_inverse=True)
            weighted = self._weighted(encode(distinct)[places], ids)
            whole, shorter = np.split(weighted, [len(windows)])
            total = whole.sum(axis=0, keepdims=True)
            drops = self._means(total) - self._means(total - whole[omissions.windows] + shorter)
            found = np.flatnonzero(omissions.runs >= 0)
            parts.append(np.zeros((len(words), self.width), np.float32))
            parts[-1][found] = (drops / np.bincount(omissions.runs[found])[:, None])[omissions.runs[found]]
        return np.concatenate(parts)

    @property
    def columns(self) -> list[str]:
        return [f"dimension {i + 1}" for i in range(self.state["architecture"]["size"])]

    @property
    def _reads_all(self) -> bool:
        return False

    def _windows(self, corpus: Corpus) -> list[list[str]]:
        texts = self._case_folded(corpus, corpus.texts).to_pylist()
        return self._pieces.windows(texts) if self._reads_all else [[self._pieces.start_of(text)] for text in texts]

    def _ids(self, windows: list[list[str]]) -> np.ndarray:
        ids = self._pieces.encode(list(itertools.chain.from_iterable(windows)))
        if not self._reads_all and (ids[:, -1] >= 0).any():
            notice(f"The encoder reads only the first {self.max_pieces} pieces of a longer text (see max_pieces).")
        return ids

    def _weighted(self, vectors: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """Returns each window's vector times its length, and then that length, float64 [windows, size + 1]."""
        return np.pad(vectors, [(0, 0), (0, 1)], constant_values=1) * self._pieces.sizes(ids)[:, None]

    def _means(self, sums: np.ndarray) -> np.ndarray:
        """Turns sums of `_weighted` windows into the texts' vectors, [texts, size]."""
        means = sums[:, :-1] / sums[:, -1:]
        is_unit = self.state["architecture"].get("unit_length")
        return means / np.linalg.norm(means, axis=1, keepdims=True).clip(1e-12) if is_unit else means

    def _case_folded(self, corpus: Corpus, strings: pa.Array) -> pa.Array:
        """Case-folds strings for an uncased encoder, whose lower-casing would not make `STRASSE` equal `Straße`."""
        return caseless(strings) if corpus.ignores_case and self._pieces.is_uncased else strings

    def _encoder(self, tools: Tools) -> PretrainedEncoder:
        return tools[Need.of(NeedKind.ENCODER, self.model)]

    @built_once
    def _pieces(self) -> Pieces:
        state, tokenizer = self.state, parse_tokenizer(self.state["tokenizer"][0].as_py(), self.model)
        prefix, lowercase = state.get("prefix", self.prefix), state.get("lowercase", False)
        return Pieces(tokenizer, self.max_pieces, prefix, state["placeholders"], lowercase)


@dataclasses.dataclass
class _WithUsage(Pretrained):
    """Applies the pooling, prompt and lower-casing that an encoder's sentence-transformers files specify."""

    prompt: str = ""  # the name of one of the model's prompts; by default it gets its default prompt, if it has one

    def check(self) -> None:
        super().check()
        if self.prompt and self.prefix:
            raise UserError("prompt and prefix both set the text before each input. Give only one of them.")

    def needs(self) -> list[str]:
        # The usage comes first, so that a model with unsupported pooling is refused before its weights are downloaded.
        return [Need.of(NeedKind.USAGE, self.model), *super().needs()]

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        super().fit(shards, tools)
        usage: Usage = tools[Need.of(NeedKind.USAGE, self.model)]
        if self.prompt and self.prompt not in usage.prompts:
            raise UserError(f"{self.model} has no prompt {self.prompt!r}. It has {', '.join(usage.prompts) or 'none'}.")
        prefix = self.prefix or (usage.prompts[self.prompt] if self.prompt else usage.default_prompt)
        self.state |= {"prefix": prefix, "lowercase": usage.lowercase}
        # An empty text has the start marker, the prompt's pieces and the end marker.
        unpooled = self._pieces.overhead - 1 if prefix and not usage.pools_prompt else 0
        pooling = {"pooling": usage.pooling, "unpooled": unpooled, "unit_length": usage.unit_length}
        self.state["architecture"] = self.state["architecture"] | pooling


@EXTRACTORS.register("encoder.v1")
@dataclasses.dataclass
class FrozenEncoder(Pretrained):
    """The mean of the last hidden states of a pretrained encoder. Training caches each text's vector."""

    kind = "dense"
    whole_text: bool = False  # reads a longer text in windows and takes their mean, instead of reading only its start

    def __post_init__(self) -> None:
        super().__post_init__()
        self._memo: Memo | None = None  # only while training: prediction leaves nothing in the cache

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        super().fit(shards, tools)
        if self.whole_text and self._pieces.overhead >= self.max_pieces:
            raise UserError(f"The prefix fills all {self.max_pieces} of max_pieces, and leaves no room for the text.")
        self.state["weights"] = self._encoder(tools).weights
        key = digest([self.state["digest"], self.state["architecture"], self.dtype])
        self._memo = Memo("encodings", key, "Encoding")

    def transform(self, corpus: Corpus) -> np.ndarray:
        ids = self._ids(windows := self._windows(corpus))
        if self._memo and len(ids):
            hashes = hash_strings(pa.array([row[row >= 0].tobytes() for row in ids], pa.binary()))
            vectors = self._memo.rows(hashes, (ids >= 0).sum(axis=1), lambda rows: self._embed(ids[rows]))
        else:
            vectors = self._embed(ids)
        firsts = np.cumsum([0, *map(len, windows)])[:-1]
        by_text = vectors[firsts]
        if (is_long := np.diff(firsts, append=len(ids)) > 1).any():
            by_text[is_long] = self._means(np.add.reduceat(self._weighted(vectors, ids), firsts)[is_long])
        return by_text

    def by_leaving_out(self, corpus: Corpus, encode: Embed | None = None) -> np.ndarray:
        return super().by_leaving_out(corpus, self._embed)

    def in_kernels(self) -> CpuEncoder:
        """Returns the encoder with its weights laid out for the CPU's kernels, whatever devices there are."""
        return CpuEncoder(Architecture(**self.state["architecture"] | {"dtype": self.dtype}), self.state["weights"])

    @property
    def _reads_all(self) -> bool:
        return self.whole_text

    @built_once
    def _embed(self) -> Embed:
        return embedder(self.state["architecture"] | {"dtype": self.dtype}, self.state["weights"])


@EXTRACTORS.register("tuned_encoder.v1")
@dataclasses.dataclass
class TunedEncoder(Pretrained):
    """A pretrained encoder that each Flax head fine-tunes, together with its other blocks."""

    kind = "pieces"
    frozen_layers: int = 0  # how many of the lowest layers to freeze; the embeddings are always frozen
    dropout: float = 0.1

    def check(self) -> None:
        super().check()
        if not 0 <= self.dropout < 1:
            raise UserError("dropout must be at least 0 and below 1.")

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        super().fit(shards, tools)
        if self.frozen_layers >= (layers := self.state["architecture"]["layers"]):
            raise UserError(f"frozen_layers must be below {layers}. To freeze them all, use the extractor `encoder`.")

    def transform(self, corpus: Corpus) -> np.ndarray:
        return self.pieces(corpus)

    def starting_table(self, tools: Tools) -> State:
        return self._encoder(tools).weights

    @property
    def architecture(self) -> str:
        base = self.state["architecture"] | {"dtype": self.dtype}
        return json.dumps(base | {"tuned_layers": base["layers"] - self.frozen_layers, "dropout": self.dropout})


@EXTRACTORS.register("encoder.v2")
@dataclasses.dataclass
class FrozenEncoderV2(FrozenEncoder, _WithUsage):
    """A pretrained encoder's vector, with the pooling, prompt and normalisation of its sentence-transformers files."""


@EXTRACTORS.register("encoder.v3")
@dataclasses.dataclass
class FrozenEncoderV3(FrozenEncoderV2):
    """A pretrained encoder's vector for all of a text, as its sentence-transformers files pool and prompt it."""

    dtype: str = "int16"  # of its linear layers on a CPU; or the coarser int8, the slower float32, or bfloat16
    whole_text: bool = True  # reads a longer text in windows and takes their mean, instead of reading only its start


@EXTRACTORS.register("tuned_encoder.v2")
@dataclasses.dataclass
class TunedEncoderV2(TunedEncoder, _WithUsage):
    """An encoder that each Flax head fine-tunes, with the pooling and prompt of its sentence-transformers files."""

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        super().fit(shards, tools)
        # The next layer's initial weights and learning rate suit values of about 1, which a unit vector lacks.
        self.state["architecture"]["unit_length"] = False
