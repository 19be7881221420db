"""The words of one piece of prose at a time, in plain Python.

A `Corpus` finds the same words for many pieces at once with Arrow, whose fixed costs come to milliseconds.
"""

from collections.abc import Callable, Iterable

import pyarrow as pa
import pyarrow.compute as pc

from lingtext.kernels.vocabulary import END_OF_PIECE, END_OF_WORD
from lingtext.text import prose
from lingtext.text.patterns import LETTER_FACES, Kind, kind_of
from lingtext.text.tokenizers import ProseTokenizer

# With these limits the memo stays under about 40 MB.
_MOST_PIECES, _LONGEST_PIECE = 200_000, 40
_END_OF_WORD, _END_OF_PIECE = bytes([END_OF_WORD]), bytes([END_OF_PIECE])
_FOLDED = str.maketrans({"’": "'", "\ufe0f": "", "\ufe0e": ""})


class _ByCharacter(dict[int, str | None]):
    """A table for `str.translate` that follows Arrow's Unicode data and not Python's. It fills in pages on demand."""

    def __init__(self, function: Callable[[pa.Array], pa.Array]) -> None:
        self._function = function

    def __missing__(self, code: int) -> str | None:
        page = range(code & ~255, (code | 255) + 1)
        self.update(dict(zip(page, self._function(pa.array(map(chr, page))).to_pylist(), strict=True)))
        return self[code]


_LOWER = _ByCharacter(pc.utf8_lower)
# Each of these deletes the characters of one kind.
_WITHOUT_ALPHANUMERIC = _ByCharacter(lambda page: pc.if_else(pc.utf8_is_alnum(page), None, page))
_WITHOUT_WORD = _ByCharacter(lambda page: pc.if_else(prose.is_word(page), None, page))


class PieceWords(dict[str, bytes]):
    """Maps a string without white space to its words, in the form that `read_pieces` takes, and remembers them."""

    def __init__(self, tokenizer: ProseTokenizer) -> None:
        self._tokenizer, self._lowercase, self._placeholders = tokenizer, tokenizer.lowercase, tokenizer.placeholders
        self._words: dict[str, bytes] = {}  # by token

    def spell(self, pieces: Iterable[str]) -> bytes:
        """Returns the words of all the pieces."""
        return b"".join(map(self.__getitem__, pieces))

    def __missing__(self, piece: str) -> bytes:
        if len(self) > _MOST_PIECES or len(self._words) > _MOST_PIECES:
            self.clear()
            self._words.clear()
        is_word = piece.isalnum() if piece.isascii() else not piece.translate(_WITHOUT_WORD)
        if is_word and piece.lower() not in prose.FUSED:
            words = self._word(piece) + _END_OF_PIECE
        else:
            known = self._words.get
            words = (
                b"".join([known(token) or self._new(token) for token in self._tokenizer.split(piece)]) + _END_OF_PIECE
            )
        if len(piece) <= _LONGEST_PIECE:
            self[piece] = words
        return words

    def _new(self, token: str) -> bytes:
        word = self._word(token)
        if len(token) <= _LONGEST_PIECE:
            self._words[token] = word
        return word

    def _word(self, token: str) -> bytes:
        """Does for one token what `Corpus.words` does."""
        if token.isascii() and token.isalnum() and token not in LETTER_FACES:  # the commonest case
            return (token.lower() if self._lowercase else token).encode() + _END_OF_WORD
        kind = kind_of(token) if token in LETTER_FACES or token.translate(_WITHOUT_ALPHANUMERIC) else Kind.WORD
        if self._placeholders:
            if kind == Kind.PUNCTUATION and (len(token) > 1 or token == "…"):
                token = f"[{''.join(sorted(set(token.replace('…', '.'))))}]"
            token = "<user>" if kind == Kind.USER else "<web>" if kind == Kind.WEB else token
        if self._lowercase:
            token = (token if kind == Kind.EMOTICON else token.translate(_LOWER)).translate(_FOLDED)
        return token.encode() + _END_OF_WORD
