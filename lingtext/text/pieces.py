"""Texts as a pretrained encoder's own subword ids."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from lingtext.text.tokenizers import unescape

_ADDRESS, _USER = re.compile(r"\bhttps?://\S+"), re.compile(r"(?<!\w)@\w+")
# More than a piece has on average in any real text. The rest of a long text is not even tokenised.
_CHARACTERS_PER_PIECE = 25


class Pieces:
    def __init__(self, tokenizer: Any, most: int, prefix: str, placeholders: bool) -> None:
        """`tokenizer` is from the `tokenizers` library."""
        self._tokenizer, self._most, self._prefix, self._placeholders = tokenizer, most, prefix, placeholders
        tokenizer.no_padding()
        tokenizer.enable_truncation(most)
        tokenizer.encode_special_tokens = True  # "[SEP]" in a user's text is only text

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """int32 [texts, most], with the start and end markers, padded with -1."""
        return self._encode([self._shown(text) for text in texts])

    def without_each(self, text: str, words: Sequence[str]) -> np.ndarray:
        """int32 [words, most]: the pieces of the text less that word. One that is not found in it leaves it whole."""
        text, end, shorter = self._shown(text), 0, {}
        for number, word in enumerate(words):
            if (start := text.find(word := word.lstrip("▁"), end)) >= 0:
                end = start + len(word)
                is_alone = text[start - 1 : start] == " " and text[end : end + 1] in (" ", "")
                shorter[number] = text[: start - is_alone] + text[end:]
        ids = self._encode([text]).repeat(len(words), axis=0)
        ids[list(shorter)] = self._encode(list(shorter.values()))
        return ids

    def _shown(self, text: str) -> str:
        return " ".join(unescape(text[: self._most * _CHARACTERS_PER_PIECE]).split())

    def _encode(self, texts: list[str]) -> np.ndarray:
        if self._placeholders:  # an address would take a third of a tweet's pieces
            texts = [_USER.sub("@user", _ADDRESS.sub("http", text)) for text in texts]
        ids = np.full((len(texts), self._most), -1, np.int32)
        encodings = self._tokenizer.encode_batch_fast([self._prefix + text for text in texts])
        for row, encoding in zip(ids, encodings, strict=True):
            row[: len(encoding)] = encoding.ids
        return ids
