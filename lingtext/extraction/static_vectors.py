"""Makes static vectors: passes an encoder's vocabulary through it, and reduces and weights the results."""

import re
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from lingtext.core.progress import progress
from lingtext.data.pretrained import read_encoder, read_model2vec
from lingtext.models.transformer import Architecture, CpuEncoder
from lingtext.text.piece_vectors import PieceVectors
from lingtext.text.pieces import normalised_probe, parse_tokenizer

if TYPE_CHECKING:
    import tokenizers

_MOST_COMPONENTS = 512
_PIECES_AT_A_TIME = 2048
# Pieces that never occur in a word: white space, part of a character's bytes, and BERT's unused entries.
_UNUSABLE = re.compile(r"^\s*$|\ufffd|^ ?\[unused\d+\]$")


def make_static_vectors(model: str) -> PieceVectors:
    """Returns an encoder's pieces, with float16 vectors whose columns are principal components, strongest first."""
    found = read_encoder(model)
    tokenizer, embeddings = parse_tokenizer(found["tokenizer"], model), found["weights"]["embeddings"]["pieces"]
    tokenizer.no_padding()
    pieces = _spellings(tokenizer, len(embeddings))
    ids = np.array(list(pieces.values()), np.int32)

    # An empty text has only the start and end markers, and each piece goes between them.
    markers = np.array(tokenizer.encode("").ids, np.int32)
    texts = np.insert(np.tile(markers, (len(ids), 1)), len(markers) // 2, ids, axis=1)
    encoder, size = CpuEncoder(Architecture(**found["architecture"]), found["weights"]), embeddings.shape[1]
    # The outputs best capture a piece's topic, and the input embeddings its sentiment and grammar, so both are kept.
    both = np.empty((len(ids), 2 * size), np.float32)
    outputs, inputs = np.hsplit(both, 2)
    with progress("Making static vectors", total=len(ids), unit="piece") as bar:
        for start in range(0, len(ids), _PIECES_AT_A_TIME):
            part = slice(start, start + _PIECES_AT_A_TIME)
            outputs[part], inputs[part] = encoder(texts[part]), embeddings[ids[part]]
            bar.update(len(ids[part]))
    del found, encoder, embeddings

    # Pretraining leaves frequent pieces with short embeddings, so the length serves as an inverse document frequency.
    lengths = np.sqrt(np.einsum("ij,ij->i", inputs, inputs))
    weights = (lengths / np.median(lengths)).clip(0.3, 1.3) ** 2
    for half in (outputs, inputs):
        half -= half.mean(axis=0, dtype=np.float64)
        half /= np.sqrt(np.einsum("ij,ij", half, half, dtype=np.float64) / half.size)
    components = np.linalg.eigh((both.T @ both).astype(np.float64))[1][:, ::-1][:, :_MOST_COMPONENTS]
    components *= np.where(components.sum(axis=0) < 0, -1, 1)  # LAPACK may give either sign
    table = both @ components.astype(np.float32)
    table *= weights[:, None]

    probe = normalised_probe(tokenizer)
    return PieceVectors(pa.array(list(pieces)), table.astype(np.float16), probe.islower(), probe.isascii())


def pieces_of_model2vec(model: str) -> PieceVectors:
    """Returns a model2vec model's pieces with their weighted vectors, from which words' vectors can be composed."""
    found = read_model2vec(model)
    tokenizer, arrays = parse_tokenizer(found["tokenizer"], model), found["weights"]
    pieces, probe = _spellings(tokenizer, len(arrays["mapping"])), normalised_probe(tokenizer)
    ids = list(pieces.values())
    table = arrays["table"][arrays["mapping"][ids]] * arrays["weights"][ids, None]
    return PieceVectors(pa.array(list(pieces)), table, probe.islower(), probe.isascii())


def _spellings(tokenizer: "tokenizers.Tokenizer", most: int) -> dict[str, int]:
    """Returns each usable piece's id, by its text. A piece that starts a word has a space in front.

    Each kind of tokenizer marks that in its own way, but all of them decode it to a space after another piece.
    """
    ids = sorted(number for number in tokenizer.get_vocab().values() if number < most)
    # `decode_batch` would use the library's threads, which a forked process lacks.
    first, spelt = next((number, text) for number in ids if (text := tokenizer.decode([number])).isalpha())
    pieces: dict[str, int] = {}
    for number in ids:
        if not _UNUSABLE.search(piece := tokenizer.decode([first, number]).removeprefix(spelt)):
            pieces.setdefault(piece, number)
    return pieces
