"""Gives the words of the `prose` tokenizer without building a `Corpus`, whose fixed costs a linear model would feel."""

import numpy as np

from lingtext.kernels.pieces import read_pieces
from lingtext.kernels.prose import find_pieces
from lingtext.text import prose
from lingtext.text.corpus import case_rule
from lingtext.text.patterns import LETTER_FACES, Kind, kind_of
from lingtext.text.spelling import remembering, respelt
from lingtext.text.tokenizers import ProseTokenizer, hard_pieces, spelt_piece, split_prose_piece


def read_words(tokenizer: ProseTokenizer, data: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, ...]:
    """Tokenises the prepared texts `data[bounds[i] : bounds[i + 1]]`, and returns what `read_pieces` does."""
    options = tokenizer.placeholders, tokenizer.lowercase, tokenizer.normalises
    tables = prose.kernel_tables(tokenizer.ignores_case, not (tokenizer.lowercase and tokenizer.placeholders))
    easy, hard, pieces, offsets = find_pieces(data, bounds, *tables, False)
    spelling = b"".join([easy, *[_spelling(piece, *options) for piece in hard_pieces(hard)]])
    return read_pieces(np.frombuffer(spelling, np.uint8), pieces, offsets)


@remembering
def _spelling(piece: str, placeholders: bool, lowercase: bool, normalises: bool) -> bytes:
    tokens = split_prose_piece(piece, lowercase and normalises)
    return spelt_piece([_word(token, placeholders, lowercase, normalises) for token in tokens])


@remembering
def _word(token: str, placeholders: bool, lowercase: bool, normalises: bool) -> str:
    """Returns a token's entry in `Corpus.words`."""
    is_word = token.isalnum() and token not in LETTER_FACES
    kind = Kind.WORD if is_word else kind_of(token, lowercase and normalises)
    return respelt(token, kind, placeholders, case_rule(lowercase, normalises), normalises)
