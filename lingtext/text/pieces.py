"""Texts as a pretrained encoder's own subword ids."""

import itertools
import math
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lingtext.core import forks
from lingtext.core.errors import UserError, import_extra
from lingtext.text.places import places_of
from lingtext.text.tokenizers import unescape

if TYPE_CHECKING:
    import tokenizers

_ADDRESS, _USER = re.compile(r"\bhttps?://\S+"), re.compile(r"(?<!\w)@\w+")
# No real text averages this many characters a piece, so a long text can be cut to length before it is tokenised.
_CHARACTERS_PER_PIECE = 25
# Windows are cut by their characters, and are filled to this share on average so that few must be cut again.
_FILL = 0.85
_LONGEST_WORD = 40  # a longer run of characters without a space may be cut anywhere


def parse_tokenizer(text: str, model: str) -> "tokenizers.Tokenizer":
    """Builds an encoder's tokenizer from the text of its tokenizer.json."""
    library = import_extra("tokenizers")
    try:
        return library.Tokenizer.from_str(text)
    except Exception as error:  # the library raises nothing narrower
        raise UserError(f"the tokenizer.json of {model} cannot be read: {error}") from None


def normalised_probe(tokenizer: "tokenizers.Tokenizer") -> str:
    """Returns what a tokenizer makes of `É`, which shows whether it lower-cases and whether it strips accents."""
    return tokenizer.normalizer.normalize_str("É").strip("▁ ") if tokenizer.normalizer else "É"


def encodings_of(tokenizer: "tokenizers.Tokenizer", texts: list[str], markers: bool) -> Iterable["tokenizers.Encoding"]:
    """Tokenises texts, on the library's threads unless this process is a fork that lacks them."""
    if "tokenizers" in forks.without_threads:
        return (tokenizer.encode(text, add_special_tokens=markers) for text in texts)
    return tokenizer.encode_batch_fast(texts, add_special_tokens=markers)


class Omissions(NamedTuple):
    """The windows of one text, each encoded again without a run of its words."""

    ids: np.ndarray  # int32 [runs, max_pieces]
    windows: np.ndarray  # [runs], the window that each run is left out of
    runs: np.ndarray  # [words], the run that each word is in, or -1 if the word is not found


class Pieces:
    """Encodes texts with a Hugging Face tokenizer, in rows of at most `max_pieces`."""

    def __init__(
        self, tokenizer: "tokenizers.Tokenizer", max_pieces: int, prefix: str, placeholders: bool, lower: bool = False
    ) -> None:
        self._tokenizer, self._max_pieces, self._prefix = tokenizer, max_pieces, prefix
        self._placeholders, self._lower = placeholders, lower
        self.is_uncased = lower or normalised_probe(tokenizer).islower()
        tokenizer.no_padding()
        tokenizer.enable_truncation(max_pieces)
        tokenizer.encode_special_tokens = True  # "[SEP]" in a user's text is only text
        self.overhead = int((self.encode([""]) >= 0).sum())  # the pieces of the markers and the prefix

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """Returns the start of each text, int32 [texts, max_pieces], with both markers and padded with -1."""
        return self.encode([self.start_of(text) for text in texts])

    def start_of(self, text: str) -> str:
        """Returns enough of a text to fill one row, cleaned for `encode`."""
        return _cleaned(text[: self._max_pieces * _CHARACTERS_PER_PIECE])

    def windows(self, texts: Sequence[str]) -> list[list[str]]:
        """Cleans each text for `encode`, and cuts it into windows of about equal length that each fit one row."""
        return self._cut([_cleaned(text) for text in texts])

    def encode(self, windows: Sequence[str]) -> np.ndarray:
        """Returns int32 [windows, max_pieces] for cleaned texts, with both markers and padded with -1."""
        ids = np.full((len(windows), self._max_pieces), -1, np.int32)
        for row, encoding in zip(ids, self._encodings(windows), strict=True):
            row[: len(encoding)] = encoding.ids
        return ids

    def sizes(self, ids: np.ndarray) -> np.ndarray:
        """Returns how many of each row's pieces are the text's own, and at least 1."""
        return ((ids >= 0).sum(axis=1) - self.overhead).clip(1)

    def without_each(self, windows: Sequence[str], words: Sequence[str], run_length: int = 1) -> Omissions:
        """Leaves each run of `run_length` words in turn out of one text's windows. No run spans two windows."""
        spans, firsts = places_of("".join(windows), words), np.cumsum([0, *map(len, windows)])
        found, runs = np.flatnonzero(spans[:, 0] < spans[:, 1]), np.full(len(words), -1)
        owners = np.searchsorted(firsts[1:-1], spans[found, 0], side="right")
        _, heads, runs[found], counts = np.unique(
            found // run_length + owners, return_index=True, return_inverse=True, return_counts=True
        )
        owners, shorter = owners[heads], []
        for owner, first, last in zip(owners, found[heads], found[heads + counts - 1], strict=True):
            before = windows[owner][: spans[first, 0] - firsts[owner]]
            shorter.append(" ".join((before + windows[owner][spans[last, 1] - firsts[owner] :]).split()))
        return Omissions(self.encode(shorter), owners, runs)

    def _cut(self, texts: list[str]) -> list[list[str]]:
        parts = {}
        for number, (text, encoding) in enumerate(zip(texts, self._encodings(texts), strict=True)):
            if encoding.overflowing and len(text) > 1:
                pieces = len(encoding) + sum(map(len, encoding.overflowing))
                parts[number] = _equal_parts(text, math.ceil(pieces / (_FILL * self._max_pieces)))
        again = iter(self._cut(list(itertools.chain(*parts.values()))) if parts else ())
        return [
            list(itertools.chain(*itertools.islice(again, len(parts[number])))) if number in parts else [text]
            for number, text in enumerate(texts)
        ]

    def _encodings(self, texts: Sequence[str]) -> Iterable["tokenizers.Encoding"]:
        if self._placeholders:  # an address would take a third of a tweet's pieces
            texts = [_USER.sub("@user", _ADDRESS.sub("http", text)) for text in texts]
        texts = [self._prefix + text.strip() for text in texts]
        return encodings_of(self._tokenizer, [text.lower() for text in texts] if self._lower else texts, markers=True)


def _cleaned(text: str) -> str:
    return " ".join(unescape(text).split())


def _equal_parts(text: str, count: int) -> list[str]:
    """Cuts a text into at most `count` parts of about equal length, after a space, where there is one near."""
    size, cuts = len(text) / count, {0, len(text)}
    for place in (round(size * number) for number in range(1, count)):
        before = text.rfind(" ", max(place - _LONGEST_WORD, 0), place)
        after = text.find(" ", place, min(place + _LONGEST_WORD, len(text) - 1))
        cuts.add(before + 1 or after + 1 or place)
    return [text[start:end] for start, end in itertools.pairwise(sorted(cuts))]
