"""Training and reading SentencePiece models. The library is imported only when one is used."""

import heapq
import io
import random
from collections.abc import Iterable
from typing import TYPE_CHECKING

from lingtext.core.errors import UserError

if TYPE_CHECKING:
    from sentencepiece import SentencePieceProcessor

_SAMPLE_CHARACTERS = 4_000_000
_PASSAGE_CHARACTERS = 1000  # the trainer skips any line of more than 4192 bytes


def train_model(texts: Iterable[str], size: int) -> bytes:
    """Trains a unigram model of at most `size` pieces, and returns the bytes of its `.model` file."""
    import sentencepiece

    passages = sample(texts, _SAMPLE_CHARACTERS)
    if not passages:
        raise UserError("SentencePiece has nothing to learn from: every training text is empty.")
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(passages),
            model_writer=model,
            vocab_size=size,
            hard_vocab_limit=False,
            num_threads=1,  # the result would depend on the number of threads
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        reason = str(error).rpartition("] ")[2].partition(" Increase")[0].strip()
        raise UserError(
            f"SentencePiece cannot train with text.sentencepiece_size={size}, which must be larger than "
            f"the number of distinct characters. {reason}".strip()
        ) from None
    return model.getvalue()


def sample(texts: Iterable[str], characters: int) -> list[str]:
    """Draws passages uniformly from the texts, in one pass, up to a total number of characters."""
    chance = random.Random(0)
    heap: list[tuple[float, str]] = []
    held = 0
    for text in texts:
        for start in range(0, len(text), _PASSAGE_CHARACTERS):
            if passage := text[start : start + _PASSAGE_CHARACTERS].strip():
                heapq.heappush(heap, (chance.random(), passage))
                held += len(passage)
            while held > characters:
                held -= len(heapq.heappop(heap)[1])
    return [passage for _, passage in heap]


def load_model(model: bytes, name: str) -> "SentencePieceProcessor":
    """Loads the bytes of a `.model` file. `name` says in an error where they came from."""
    import sentencepiece

    processor = sentencepiece.SentencePieceProcessor()
    try:
        processor.load_from_serialized_proto(model)
    except (RuntimeError, ValueError):
        raise UserError(
            f"{name} is not a SentencePiece model. Give the `.model` file that its trainer wrote."
        ) from None
    return processor


def works_by_word(processor: "SentencePieceProcessor") -> bool:
    """Returns whether a model splits a word alone as it does within a text. One from a user's file may not."""
    if any("▁" in processor.id_to_piece(i)[1:] for i in range(len(processor))):
        return False
    return processor.normalize(" a  b ") == "▁a▁b" and not processor.is_unknown(processor.piece_to_id("▁"))
