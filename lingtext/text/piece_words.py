"""Gives the words of the `prose` tokenizer without building a `Corpus`, which takes a millisecond even for one text.

A *piece* is a string between spaces. A kernel tokenises the pieces of common shapes. Python tokenises each of the
others once, and remembers the result.
"""

import string
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.kernels import prose as kernel
from lingtext.kernels.tfidf import END_OF_PIECE, END_OF_WORD, read_pieces
from lingtext.text import prose
from lingtext.text.normalising import fold_case
from lingtext.text.patterns import LETTER_FACES, Kind, kind_of
from lingtext.text.tokenizers import ProseTokenizer

# With these limits the memo stays under about 40 MB.
_MOST_PIECES, _LONGEST_PIECE = 200_000, 40
_END_OF_WORD, _END_OF_PIECE = bytes([END_OF_WORD]), bytes([END_OF_PIECE])
_FOLDED = str.maketrans({"’": "'", "\ufe0f": "", "\ufe0e": ""})
# The words that the kernel must leave to the patterns, in the form that `find_pieces` takes.
EXCEPTIONS = np.array(
    [(kernel.word_key(word.lower()), 0) for word in (*prose.FUSED, *LETTER_FACES)]
    + [(kernel.word_key(word), ord(after)) for after, words in prose.SPECIAL_BEFORE.items() for word in words]
)


class _ByCharacter(dict[int, str | None]):
    """A table for `str.translate` that follows Arrow's Unicode data and not Python's. It is filled in on demand."""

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
    """Maps a piece of a text to its words, in the form that `read_pieces` takes, and remembers them."""

    def __init__(self, tokenizer: ProseTokenizer) -> None:
        self._tokenizer, self._lowercase, self._placeholders = tokenizer, tokenizer.lowercase, tokenizer.placeholders
        self._words: dict[str, bytes] = {}  # by token
        self._ignores_case = tokenizer.ignores_case
        self._characters = character_table(not (self._lowercase and self._placeholders), self._ignores_case)

    def read(self, data: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, ...]:
        """Tokenises the prepared texts `data[bounds[i] : bounds[i + 1]]`, and returns what `read_pieces` does."""
        easy, hard, pieces, offsets = kernel.find_pieces(data, bounds, self._characters, EXCEPTIONS)
        spelling = easy.tobytes()
        if len(hard):
            spelling += b"".join(map(self.__getitem__, hard[:-1].tobytes().decode().split(" ")))
        return read_pieces(np.frombuffer(spelling, np.uint8), pieces, offsets)

    def __missing__(self, piece: str) -> bytes:
        if len(self) > _MOST_PIECES or len(self._words) > _MOST_PIECES:
            self.clear()
            self._words.clear()
        words = []
        for part in piece.split():  # the kernel does not cut at the spaces beyond ASCII
            is_word = part.isalnum() if part.isascii() else not part.translate(_WITHOUT_WORD)
            if is_word and part.casefold() not in prose.FUSED:
                words.append(self._word(part))
            else:
                words += [self._words.get(token) or self._new(token) for token in self._tokenizer.split(part)]
        spelling = b"".join(words) + _END_OF_PIECE
        if len(piece) <= _LONGEST_PIECE:
            self[piece] = spelling
        return spelling

    def _new(self, token: str) -> bytes:
        word = self._word(token)
        if len(token) <= _LONGEST_PIECE:
            self._words[token] = word
        return word

    def _word(self, token: str) -> bytes:
        """Returns a token's entry in `Corpus.words`, as UTF-8 followed by END_OF_WORD."""
        if token.isascii() and token.isalnum() and token not in LETTER_FACES:  # the commonest case
            return (token.lower() if self._lowercase else token).encode() + _END_OF_WORD
        is_word = token not in LETTER_FACES and not token.translate(_WITHOUT_ALPHANUMERIC)
        kind = Kind.WORD if is_word else kind_of(token, self._ignores_case)
        if self._placeholders:
            if kind == Kind.PUNCTUATION and (len(token) > 1 or token == "…"):
                token = f"[{''.join(sorted(set(token.replace('…', '.'))))}]"
            token = "<user>" if kind == Kind.USER else "<web>" if kind == Kind.WEB else token
        if self._ignores_case:
            token = fold_case(token).translate(_LOWER).translate(_FOLDED)
        elif self._lowercase:
            token = (token if kind == Kind.EMOTICON else token.translate(_LOWER)).translate(_FOLDED)
        return token.encode() + _END_OF_WORD


def character_table(only_spaces: bool = False, ignores_case: bool = False) -> np.ndarray:
    """Returns the table that `find_pieces` reads. With `only_spaces`, it leaves every piece to the patterns."""
    roles = {kernel.SPACE: "".join(filter(str.isspace, map(chr, range(128))))}
    if not only_spaces:
        # The Latin, Greek and Cyrillic alphabets, less the letters that a pattern without case could take for ASCII.
        letters = "".join(letter for letter in map(chr, range(0x530)) if letter.isalpha() and letter not in "İıſ")
        roles |= {kernel.LETTER: letters, kernel.DIGIT: string.digits, kernel.STOP: ".!?…"}
        roles |= {kernel.SIGN: ',")$%\\“”–—', kernel.JOINER: "'’-@#_:;/(="}
    table = np.zeros(kernel.CODES, np.uint32)
    for role, members in roles.items():
        for member in members:
            # A letter that folds to two, such as ß, is left to the patterns.
            if len(folded := fold_case(member) if ignores_case else member) == 1:
                table[ord(member)] = ord(folded.translate(_LOWER).translate(_FOLDED)) << 8 | role
    return table
