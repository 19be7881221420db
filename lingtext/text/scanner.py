"""The `simple` tokenizer's rules, as the table of characters that `lingtext.kernels.scanning` reads.

A token is a run of letters and digits, with any apostrophes inside it, or else one character. A letter of a script
without spaces also stands alone. Combining marks stay with what they follow.
"""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.kernels.scanning import ALONE, APOSTROPHE, LETTER, MARK, SPACE, intern_tokens
from lingtext.text.characters import every_character, last_matches
from lingtext.text.hashing import utf8_of
from lingtext.text.patterns import UNSPACED

# The characters that have each role. A later pattern overrides an earlier one, and what none matches stands alone.
_ROLES = {
    LETTER: r"[\p{L}\p{N}_]",
    ALONE: UNSPACED,
    APOSTROPHE: "['’]",
    SPACE: r"[\s\p{Cc}\p{Cf}]",
    MARK: r"[\p{M}\u200c\u200d\xad]",
}


def fold(words: pa.Array) -> pa.Array:
    """Lower-cases words and straightens their apostrophes."""
    return pc.replace_substring(pc.utf8_lower(words), "’", "'")


@functools.cache
def character_table(lowercase: bool) -> np.ndarray:
    """Returns uint32 [CODES]: each character's role in the low byte, and above it its code after any folding."""
    characters, roles = every_character(), np.array([ALONE, *_ROLES], np.uint8)[last_matches(list(_ROLES.values()))]
    if lowercase:
        characters = fold(pa.array([characters]))[0].as_py()
    return np.frombuffer(characters.encode("utf-32-le"), np.uint32) << 8 | roles


def scan(texts: pa.Array) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """Tokenises texts, and returns the `types`, `ids` and `offsets` of their Corpus."""
    spelling, ends, ids, offsets = intern_tokens(*utf8_of(texts), character_table(False))
    # The kernel's arrays have room for a token in every byte, which the copies give back.
    buffers = pa.py_buffer(ends.copy()), pa.py_buffer(spelling.copy())
    return pa.StringArray.from_buffers(len(ends) - 1, *buffers), ids.copy(), offsets
