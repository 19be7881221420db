"""Runs a model2vec model: a text's vector is the mean of a table's rows for its subwords."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import scipy

from lingtext.core.errors import notice
from lingtext.core.storage import State
from lingtext.text.pieces import encodings_of, parse_tokenizer
from lingtext.text.places import places_of

if TYPE_CHECKING:
    import tokenizers


class Model2Vec:
    """Gives the vectors that model2vec gives, in float32.

    The state has the "table" [rows, size] in any number type, and for each piece its row in "mapping" and its factor in
    "weights". It also has the "tokenizer", "unit_length", and "max_pieces", which is 0 for no limit.
    """

    def __init__(self, state: State, name: str) -> None:
        self._state, text = state, state["tokenizer"][0].as_py()
        self._tokenizer = tokenizer = parse_tokenizer(text, name)
        tokenizer.no_padding()
        tokenizer.no_truncation()
        model = json.loads(text)["model"]
        self._unknown = tokenizer.token_to_id(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")
        self._most_pieces = state["max_pieces"] or None
        # model2vec first cuts a text at the length that so many pieces of median length would have.
        median = int(np.median(list(map(len, tokenizer.get_vocab()))))
        self._most_characters = self._most_pieces and self._most_pieces * median

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """Returns float32 [texts, size]. A text with no known piece gets zeros."""
        starts = [text[: self._most_characters] for text in texts]
        encodings = list(encodings_of(self._tokenizer, starts, markers=False))
        ids = [self._known(encoding)[0] for encoding in encodings]
        counts = np.array(list(map(len, ids)), np.int64)
        if starts != list(texts) or max(map(len, encodings), default=0) > (self._most_pieces or np.inf):
            notice(f"The model2vec model reads at most {self._most_pieces} pieces of a longer text (see max_pieces).")
        owners = np.repeat(np.arange(len(texts)), counts)
        sums = self._sums(np.concatenate([owners[:0], *ids]), owners, len(texts))
        return sums / self._divisors(sums, counts)

    def by_word(self, text: str, words: Sequence[str]) -> np.ndarray:
        """Divides a text's vector among its words, [words, size]. A piece goes to the word that it ends in."""
        encoding = self._tokenizer.encode(text[: self._most_characters], add_special_tokens=False)
        (ids, places), (starts, stops) = self._known(encoding), places_of(text, words).T
        if not words:
            return self._sums(ids[:0], ids[:0], 0)
        found = np.flatnonzero((starts < stops) | (np.arange(len(words)) == 0))
        ends = np.array(encoding.offsets).reshape(-1, 2)[places, 1]
        parts = self._sums(ids, found[np.searchsorted(starts[found[1:]], ends)], len(words))
        return parts / self._divisors(parts.sum(axis=0, keepdims=True), np.array([len(ids)]))

    def _known(self, encoding: "tokenizers.Encoding") -> tuple[np.ndarray, np.ndarray]:
        """Returns the ids of the pieces that count, and their positions in the encoding."""
        ids = np.array(encoding.ids[: self._most_pieces], np.int64)
        places = np.flatnonzero(ids != self._unknown)
        return ids[places], places

    def _sums(self, ids: np.ndarray, owners: np.ndarray, count: int) -> np.ndarray:
        """Returns the sum of the weighted vectors of each owner's pieces, float32 [count, size]."""
        rows, columns = np.unique(self._state["mapping"][ids], return_inverse=True)
        factors = scipy.sparse.csr_array((self._state["weights"][ids], (owners, columns)), (count, len(rows)))
        return factors @ self._state["table"][rows].astype(np.float32)

    def _divisors(self, sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
        divisors = np.linalg.norm(sums, axis=1) if self._state["unit_length"] else counts.astype(np.float32)
        return np.where(divisors > 0, divisors, 1)[:, None]
