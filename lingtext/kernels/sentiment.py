"""The loops of lingCNN's sentiment features: finding negated words, and summing marks and scores by text."""

import numpy as np

from lingtext.kernels.compiling import compiled, inlined
from lingtext.kernels.counting import longest_span
from lingtext.kernels.lanes import LANES, copy_rows, empty_rows, prefetch, prefetch_row, splat, store
from lingtext.kernels.lexicons import LISTED, OF_WORD, UNIGRAM
from lingtext.kernels.spelling import CAPITALS, CUE, HASHTAG, PUNCTUATION, RUN, STOP, STRETCHED

_AHEAD = 96  # how many tokens ahead to prefetch


@compiled()
def find_negated(marks: np.ndarray, kinds: np.ndarray, ids: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Returns bool [tokens], true for those between a CUE and the next STOP that are not punctuation."""
    negated = np.empty(len(ids), np.bool_)
    for text in range(len(offsets) - 1):
        is_inside = False
        for token in range(np.uint64(offsets[text]), np.uint64(offsets[text + 1])):
            own = marks[np.uint32(ids[token])]
            is_inside &= own & STOP == 0
            negated[token] = is_inside & (kinds[np.uint32(ids[token])] != PUNCTUATION)
            is_inside |= own & CUE > 0
    return negated


@compiled()
def count_marks(
    marks: np.ndarray, is_emoticon: np.ndarray, negated: np.ndarray, ids: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """Counts each text's words in capitals, stretched words, emoticons, runs and negated words, float32 [texts, 5]."""
    counts = np.zeros((len(offsets) - 1, 5), np.float32)
    for text in range(len(counts)):
        for token in range(np.uint64(offsets[text]), np.uint64(offsets[text + 1])):
            own, is_face = marks[np.uint32(ids[token])], is_emoticon[np.uint32(ids[token])]
            flags = own & CAPITALS > 0, own & STRETCHED > 0, is_face, own & RUN > 0, negated[token]
            for i in range(len(flags)):
                counts[text, i] += np.float32(flags[i])
    return counts


@compiled()
def summarise(
    out: np.ndarray,
    by_type: np.ndarray,
    kinds: np.ndarray,
    marks: np.ndarray,
    tags: np.ndarray,
    ids: np.ndarray,
    offsets: np.ndarray,
    by_polarity: bool,
) -> None:
    """Fills `out` [texts, lexicons, groups, 4] with the count, sum, maximum and last score of the tokens in a lexicon.

    The groups are all tokens, hashtags, words in capitals, and each tag, unless `tags` [tokens] is empty. With
    `by_polarity`, the last two are the positive and the negative words. `by_type` is from `look_up_words`.
    """
    texts, lexicons, groups, _ = out.shape
    flat, listed = out.reshape(texts, lexicons * groups * 4), np.empty(longest_span(offsets), np.uint64)
    row = empty_rows(1, flat.shape[1])  # a text is summed here, since its part of `out` is not yet in the cache
    cells = row.reshape(-1, 4)
    for text in range(texts):
        for column in range(0, row.shape[1], LANES):
            store(row, 0, column, splat(0))
            prefetch(flat, text, column)
        for token in range(offsets[text], offsets[text + 1]):
            prefetch_row(by_type, ids[min(token + _AHEAD, len(ids) - 1)])
        for lexicon in range(lexicons):
            first, count = lexicon * groups, np.uint64(0)
            for token in range(np.uint64(offsets[text]), np.uint64(offsets[text + 1])):
                listed[count] = token  # a branch-free append
                count += np.uint64(by_type[np.uint32(ids[token]), np.uint64(lexicon * OF_WORD + LISTED)] > 0)
            for i in range(count):
                own = np.uint32(ids[listed[i]])
                score = by_type[own, np.uint64(lexicon * OF_WORD + UNIGRAM)]
                _add_score(cells, first, score)
                if kinds[own] == HASHTAG:
                    _add_score(cells, first + 1, score)
                if marks[own] & CAPITALS:
                    _add_score(cells, first + 2, score)
                if len(tags):
                    _add_score(cells, first + 3 + tags[listed[i]], score)
                if by_polarity and score != 0:
                    _add_score(cells, first + groups - 1 - (score > 0), abs(score))
        copy_rows(row, flat[text:])


@inlined
def _add_score(cells: np.ndarray, cell: int, score: float) -> None:
    row = np.uint64(cell)
    count, total, highest = cells[row, 0], cells[row, 1], cells[row, 2]
    cells[row, 0], cells[row, 1] = count + np.float32(1), total + score
    cells[row, 2], cells[row, 3] = max(score, highest if count else score), score
