"""Checks an explanation's strongest words against the model, by deleting them from the text.

Gradients judge each word with all the others in place. But words stand in for each other, as under max-pooling, and
deleting one changes the features of its neighbours. So the deletions have a say in how these words share their total.
"""

import collections
import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from lingtext.core.parallel import in_parallel
from lingtext.files.rows import Shard
from lingtext.inference.explanation import Explanation

_WORDS, _ROUNDS, _AT_A_TIME = 10, 2, 400

# Given the rows of some explanations, each with a changed text, returns what becomes of their scores.
Rescore = Callable[[list[tuple[int, str]]], np.ndarray]


def rescorer(
    score: Callable[[np.ndarray, Shard], np.ndarray],
    cells: Shard,
    parts: Sequence[Mapping[str, tuple[int, int]]],
    first: int,
) -> Rescore:
    """Returns the `Rescore` for rows that have these other `cells`, given what scores a shard of such rows.

    The columns from `first` on are the texts' own, and are cut from each changed text at its `parts`.
    """

    def of_shard(changed: list[tuple[int, str]]) -> np.ndarray:
        rows, texts = zip(*changed, strict=True)
        columns = [[column[row] for row in rows] for column in cells]
        for i, (row, text) in enumerate(changed):
            for column, (start, end) in enumerate(parts[row].values(), first):
                columns[column][i] = text[start:end]
        return score(np.array(rows), [list(texts), [], *columns])

    def rescore(changed: list[tuple[int, str]]) -> np.ndarray:
        shards = (changed[start : start + _AT_A_TIME] for start in range(0, len(changed), _AT_A_TIME))
        return np.concatenate(list(in_parallel(of_shard, shards)))

    return rescore


def changes_by_deleting(found: Sequence[Explanation], sides: np.ndarray, rescore: Rescore) -> list[dict[int, float]]:
    """Returns what to add to some of each explanation's spans, by their positions. It sums to 0, and flips no span.

    `sides` [texts] are 1 or -1, for the sign of the words to check. Each round deletes the words one
    after another, strongest first. A word keeps half of its contribution, and the falls divide the rest.
    """
    words = [_strongest(explanation, side) for explanation, side in zip(found, sides.tolist(), strict=True)]
    rows = np.repeat(np.arange(len(words)), list(map(len, words)))
    changes, every = [dict[int, float]() for _ in found], [word for own in words for word in own]
    if not every:
        return changes
    estimates, is_first = np.array([amount for amount, _ in every]), np.diff(rows, prepend=-1) > 0
    falls, scores = np.zeros(len(every)), dict[tuple[int, str], float]()
    for _ in range(_ROUNDS):
        order, steps = np.lexsort([-_ROUNDS * estimates - falls, rows]), list[tuple[tuple[int, str], ...]]()
        for word, row, starts in zip(order.tolist(), rows.tolist(), is_first.tolist(), strict=True):
            before = (row, found[row].text) if starts else steps[-1][1]
            steps.append((before, (row, _blanked(before[1], found[row], every[word][1]))))
        # A later round repeats many of the texts.
        if new := [key for key in dict.fromkeys(itertools.chain(*steps)) if key not in scores]:
            scores |= zip(new, rescore(new), strict=True)
        falls[order] += np.array([scores[before] - scores[after] for before, after in steps]) * sides[rows]
    # Falls have no bounds, so they divide only half of the total. If none bears any word out, nothing changes.
    shares = falls.clip(0) + 1e-6 * estimates
    gains = (shares * np.bincount(rows, estimates)[rows] / np.bincount(rows, shares)[rows] - estimates) / 2
    for row, side, (_, places), gain in zip(rows.tolist(), sides[rows].tolist(), every, gains.tolist(), strict=True):
        amounts = [max(found[row].spans[place].contribution * side, 0.0) for place in places]
        changes[row] |= {at: side * gain * own / sum(amounts) for at, own in zip(places, amounts, strict=True) if own}
    return changes


def _strongest(explanation: Explanation, side: int) -> list[tuple[float, list[int]]]:
    """Returns the distinct words that speak most for one side, each with its amount and the positions of its spans."""
    places, totals = collections.defaultdict[str, list[int]](list), collections.defaultdict[str, float](float)
    for place, (start, end, amount) in enumerate(explanation.spans):
        places[word := explanation.text[start:end].casefold()].append(place)
        totals[word] += amount * side
    # What is left must still be a text.
    ranked = sorted(totals, key=totals.__getitem__, reverse=True)[: min(_WORDS, len(totals) // 2)]
    chosen = [(totals[word], places[word]) for word in ranked if totals[word] > 0]
    return chosen if len(chosen) > 1 else []


def _blanked(text: str, explanation: Explanation, places: Sequence[int]) -> str:
    """Writes spaces over some spans, so that everything else keeps its place."""
    parts, done = list[str](), 0
    for start, end, _ in map(explanation.spans.__getitem__, places):
        parts += text[done:start], " " * (end - start)
        done = end
    return "".join(parts) + text[done:]
