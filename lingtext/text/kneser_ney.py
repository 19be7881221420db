"""Interpolated modified Kneser-Ney estimation (Chen and Goodman 1998; Heafield et al. 2013).

Each shard is counted alone and the counts are merged, so memory follows the distinct n-grams and not the corpus.
"""

import logging
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.core.errors import UserError
from lingtext.text.corpus import Corpus
from lingtext.text.language_model import END, MARKERS, START, LanguageModel, Level, Vocabulary, pack, unpack

log = logging.getLogger(__name__)

# The discounts for a count of 0, 1, 2, and 3 or more.
_FALLBACK_DISCOUNTS = np.array([0.0, 0.5, 1.0, 1.5])


class _Counts(NamedTuple):
    """The n-grams of one order."""

    keys: np.ndarray  # int64 [n-grams], as in Level
    counts: np.ndarray  # int64 [n-grams]
    suffixes: np.ndarray  # int32 [n-grams]: the position, one order down, of all the words but the first


def estimate(shards: Iterable[Corpus], order: int, min_count: int = 1, quiet: bool = False) -> LanguageModel:
    """Estimates the same model as KenLM's `lmplz --discount_fallback`.

    Words rarer than `min_count` become `<unk>`. `shards` is iterated twice. `quiet` drops the note on fallback
    discounts.
    """
    if order < 1:
        raise UserError(f"The order of a language model must be at least 1, not {order}.")
    vocabulary = Vocabulary(MARKERS + _frequent_words(shards, min_count))
    size = len(vocabulary.words)
    parts: list[list[_Counts]] = []
    for corpus in shards:
        parts.append(_count(vocabulary.marked_ids(corpus), size, order))
        # Waiting until the new counts outgrow the merged ones keeps the total work near linear.
        sizes = [sum(len(table.keys) for table in part) for part in parts]
        if sum(sizes[1:]) > 3 * sizes[0]:
            parts = [_merge(parts)]
    levels, fell_back = _smooth(_merge(parts) if parts else _count(np.zeros(0, np.int32), size, order))
    if fell_back and not quiet:
        log.info(
            "The text is too small or too regular to estimate Kneser-Ney discounts for %s. Using 0.5, 1 and 1.5.",
            ", ".join(f"{n}-grams" for n in fell_back),
        )
    return LanguageModel.from_levels(vocabulary.words, levels)


def _frequent_words(shards: Iterable[Corpus], min_count: int) -> list[str]:
    """Returns the vocabulary in order of first occurrence, as lmplz does, whatever the sharding."""
    words, totals = pa.array([], pa.string()), np.zeros(0, np.int64)
    for corpus in shards:
        used = pc.value_counts(corpus.ids)
        found = corpus.words.take(used.field("values")).cast(pa.string())
        encoded = pa.concat_arrays([words, found]).dictionary_encode()
        words, totals = encoded.dictionary, np.bincount(encoded.indices, np.append(totals, used.field("counts")))
    words = words.filter(totals >= min_count)
    # An ARPA file could not spell a word that is empty or holds a separator.
    words = words.filter(pc.match_substring_regex(words, r"^[^ \t\r\n]+$"))
    return words.filter(pc.invert(pc.is_in(words, pa.array(MARKERS)))).to_pylist()


def _count(ids: np.ndarray, size: int, order: int) -> list[_Counts]:
    """Counts orders 1 to `order` in ids from `marked_ids`. Unigrams cover all `size` words, seen or not."""
    tables = [_Counts(np.arange(size), np.bincount(ids, minlength=size), np.zeros(size, np.int32))]
    ends = np.arange(len(ids))
    found = ids.copy()  # at each of `ends`, the position in the last table of the n-gram that ends there
    for _ in range(1, order):
        ends = ends[ids[ends] != END] + 1
        keys, positions = np.unique(pack(found[ends - 1], ids[ends]), return_inverse=True)
        suffixes = np.empty(len(keys), np.int32)
        suffixes[positions] = found[ends]
        tables.append(_Counts(keys, np.bincount(positions), suffixes))
        found[ends] = positions
    return tables


def _merge(parts: list[list[_Counts]]) -> list[_Counts]:
    """Adds up the counts of several shards."""
    if len(parts) == 1:
        return parts[0]
    unigrams, *higher = zip(*parts, strict=True)
    merged = [unigrams[0]._replace(counts=np.sum([table.counts for table in unigrams], axis=0))]
    moves = [table.keys for table in unigrams]  # for each shard, the merged position of its shorter n-grams
    for tables in higher:
        moved_keys, moved_suffixes = [], []
        for table, move in zip(tables, moves, strict=True):
            contexts, words = unpack(table.keys)
            moved_keys.append(pack(move[contexts], words))
            moved_suffixes.append(move[table.suffixes])
        # Asking for the first occurrences makes the sort a stable one, which is quick on ascending runs.
        keys, first, positions = np.unique(np.concatenate(moved_keys), return_index=True, return_inverse=True)
        counts = np.bincount(positions, np.concatenate([table.counts for table in tables])).astype(np.int64)
        merged.append(_Counts(keys, counts, np.concatenate(moved_suffixes, dtype=np.int32)[first]))
        moves = np.split(positions, np.cumsum([len(table.keys) for table in tables[:-1]]))
    return merged


def _smooth(tables: list[_Counts]) -> tuple[list[Level], list[int]]:
    """Returns the model's levels, and the orders that needed the fallback discounts."""
    scores, backoffs, fell_back = [], [], []
    # Below the unigrams is one empty context, in which all words but START are equally likely.
    probabilities = np.array([1 / (len(tables[0].keys) - 1)])
    last = _last_ngrams(tables)
    for n, table in enumerate(tables, 1):
        counts = table.counts.copy()
        if n < len(tables):
            # Lower orders use continuation counts: the number of distinct words before an n-gram. One that starts a
            # text has none, and keeps its plain count.
            before = np.bincount(tables[n].suffixes, minlength=len(counts))
            counts = np.where(before > 0, before, counts)
        if n == 1:
            counts[START] = 0
        sample = counts.copy()
        if n <= len(last):
            sample[last[n - 1]] = table.counts[last[n - 1]]
        discounts = _discounts(sample)
        if discounts is None:
            discounts = _FALLBACK_DISCOUNTS
            fell_back.append(n)

        contexts, _ = unpack(table.keys)
        taken = discounts[np.minimum(counts, 3)]
        totals = np.bincount(contexts, counts, len(probabilities))
        freed = np.bincount(contexts, taken, len(probabilities))
        weights = np.divide(freed, totals, out=np.ones(len(totals)), where=totals > 0)
        kept = (counts - taken) / np.maximum(totals, 1)[contexts]
        probabilities = kept + weights[contexts] * probabilities[table.suffixes]
        scores.append(np.log10(probabilities).clip(max=0).astype(np.float32))
        backoffs.append(np.log10(weights).astype(np.float32))

    scores[0][START] = 0  # never predicted; KenLM writes 0 too
    # The weights found at one order belong to its contexts, one order down.
    backoffs = [*backoffs[1:], np.zeros_like(scores[-1])]
    return list(map(Level, [table.keys for table in tables], scores, backoffs)), fell_back


def _last_ngrams(tables: list[_Counts]) -> list[int]:
    """Returns, by order, the position of the n-gram that sorts last when read backwards, until one starts a text.

    When lmplz estimates discounts, it takes the plain count of these in place of the continuation count.
    Doing the same matters where n-grams are few: it changes the score of a sentence of tags by up to 0.002.
    """
    last = [len(tables[0].keys) - 1]
    for n, table in enumerate(tables[1:], 1):
        longer = first_words = np.flatnonzero(table.suffixes == last[-1])
        if len(longer) == 0:
            break
        for level in tables[n:0:-1]:
            first_words, _ = unpack(level.keys[first_words])
        last.append(longer[first_words.argmax()])
    return last


def _discounts(counts: np.ndarray) -> np.ndarray | None:
    """Estimates the discounts for counts of 0, 1, 2, and 3 or more. Returns None if the counts give no estimate."""
    counts_of_counts = np.bincount(np.minimum(counts, 5), minlength=6)[1:5]
    if not counts_of_counts[:3].all():
        return None
    times = np.arange(1, 4)
    discounts = times - (times + 1) * counts_of_counts[0] * counts_of_counts[1:] / (
        (counts_of_counts[0] + 2 * counts_of_counts[1]) * counts_of_counts[:3]
    )
    # KenLM accepts a discount of 0, but that can leave a context nothing for unseen words.
    return np.append(0.0, discounts) if (discounts > 0).all() else None
