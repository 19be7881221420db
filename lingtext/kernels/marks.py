"""Parts words from the sentence marks after them, so that the tweet tokenizer's slow pattern sees far fewer pieces."""

import numba
import numpy as np

_SPACE, _STOP, _AT, _HASH = b" .@#"
_IS_ALPHANUMERIC = np.array([bytes([byte]).isalnum() for byte in range(256)])
_IS_MARK = np.isin(np.arange(256), list(b".!?,"))
# A shorter word before a full stop may be an abbreviation such as `Mrs.`, which is one token.
_SHORTEST_BEFORE_STOP = 4


@numba.njit(cache=True, nogil=True)
def detach_marks(data: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Puts a space in each piece like `word?!` or `#tag,`, and returns the texts' new bytes and their int64 offsets."""
    out, starts, count = np.empty(2 * (offsets[-1] - offsets[0]), np.uint8), np.zeros_like(offsets), 0
    for text in range(len(offsets) - 1):
        chars, length = data[offsets[text] : offsets[text + 1]], 0  # of the plain word so far, or -1 if it is none
        for at in range(len(chars)):
            byte = chars[at]
            if _IS_MARK[byte] and length >= (_SHORTEST_BEFORE_STOP if byte == _STOP else 2):
                end = at + 1
                while end < len(chars) and _IS_MARK[chars[end]]:
                    end += 1
                out[count] = _SPACE
                count += end == len(chars) or chars[end] == _SPACE
            is_plain = (length >= 0) & _IS_ALPHANUMERIC[byte] | (length == 0) & ((byte == _AT) | (byte == _HASH))
            length = length + 1 if is_plain else 0 if byte == _SPACE else -1
            out[np.uint64(count)] = byte
            count += 1
        starts[text + 1] = count
    return out[:count], starts
