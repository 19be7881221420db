"""Sorts a model's mistakes on held-out rows into kinds, and picks varied examples of the commonest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lingtext.core.names import some_of
from lingtext.core.settings import Task
from lingtext.core.wording import percent, quoted, readable
from lingtext.evaluation.scored import ScoredSplit
from lingtext.extraction.store import Store

_KINDS, _KINDS_SHOWN, _EXAMPLES, _CANDIDATES = 10, 5, 3, 24
_MOST_ALIKE = 0.5  # the share of its character 4-grams that an example may have in common with an earlier one


class Confusion(NamedTuple):
    """One kind of mistake."""

    title: str
    note: str
    rows: np.ndarray  # the worst first
    output: int  # the one whose score is to be explained


class Example(NamedTuple):
    row: int
    cells: list[str]  # the text, and then the model's `data_columns`


def confusions_in(scored: ScoredSplit) -> list[Confusion]:
    """Returns the commonest kinds of mistake, or in regression the tenth of the rows with the largest errors."""
    if scored.task == Task.REGRESSION:
        errors = scored.answers.astype(np.float64) - scored.gold
        worst = np.argsort(-np.abs(errors), kind="stable")[: max(len(errors) // 10, 6)]
        sides = {
            "Values that are far too high": worst[errors[worst] > 0],
            "Values that are far too low": worst[errors[worst] < 0],
        }
        return [
            Confusion(title, f"by {readable(np.abs(errors[rows]).mean())} on average", rows, 0)
            for title, rows in sides.items()
            if len(rows)
        ]
    return (_of_labels if scored.task == Task.MULTILABEL else _of_classes)(scored)


def _of_classes(scored: ScoredSplit) -> list[Confusion]:
    gold, given, names, found = scored.gold.astype(np.int64), scored.answers, scored.labels, []
    pairs, counts = np.unique((gold * len(names) + given)[gold != given], return_counts=True)
    for true, taken in zip(*np.divmod(pairs[np.argsort(-counts, kind="stable")[:_KINDS]], len(names)), strict=True):
        rows = np.flatnonzero((gold == true) & (given == taken))
        rows = rows[np.argsort(scored.outputs[rows].mean(axis=1) - scored.outputs[rows, taken], kind="stable")]
        note = f"{percent(len(rows) / (gold == true).sum())} of {quoted(names[true])}"
        found.append(Confusion(f"{quoted(names[true])} taken for {quoted(names[taken])}", note, rows, int(taken)))
    return found


def _of_labels(scored: ScoredSplit) -> list[Confusion]:
    known, found = scored.outputs.shape[1], []
    gold, given = scored.gold[:, :known] > 0, scored.answers[:, :known] > 0
    kinds = np.stack([gold & ~given, given & ~gold])  # [2, rows, labels]
    counts = kinds.sum(axis=1).ravel()
    for is_extra, label in (divmod(int(i), known) for i in np.argsort(-counts, kind="stable")[:_KINDS] if counts[i]):
        rows = np.flatnonzero(kinds[is_extra, :, label])
        rows = rows[np.argsort(scored.outputs[rows, label] * (-1 if is_extra else 1), kind="stable")]
        share = percent(len(rows) / (given if is_extra else gold)[:, label].sum())
        note = f"{share} of the rows that {'get' if is_extra else 'have'} it"
        if (opposite := kinds[1 - is_extra, rows].sum(axis=0)).max() > max(len(rows) / 10, 1):
            other = quoted(scored.labels[opposite.argmax()])
            note += f", often in place of {other}" if is_extra else f", which often get {other}"
        title = f"{quoted(scored.labels[label])} {'wrongly given' if is_extra else 'missed'}"
        found.append(Confusion(title, note, rows, label))
    return found


def examples_of(confusions: Sequence[Confusion], store: Store, split: str) -> list[tuple[Confusion, list[Example]]]:
    """Picks a few rows of each of the commonest kinds, from the worst to the middling, and no two that are alike."""
    picked, seen = [], list[set[str]]()
    for confusion in confusions[:_KINDS_SHOWN]:
        # Every eighth candidate comes first, so that those taken are spread over the list.
        places = np.unique(np.linspace(0, len(confusion.rows) - 1, _CANDIDATES).astype(int))
        places = places[np.argsort(np.arange(len(places)) % -(-len(places) // _EXAMPLES), kind="stable")]
        columns, examples = store.cells(split, store.firsts(split)[rows := confusion.rows[places]]), list[Example]()
        for row, *cells in zip(rows.tolist(), *(column.to_pylist() for column in columns), strict=True):
            spelling = " ".join(" ".join(cells).casefold()[:1000].split())
            grams = {spelling[at : at + 4] for at in range(max(len(spelling) - 3, 1))}
            is_new = all(len(grams & other) <= _MOST_ALIKE * len(grams | other) for other in seen)
            if len(examples) < _EXAMPLES and (is_new or not examples):
                examples.append(Example(row, cells))
                seen.append(grams)
        picked.append((confusion, examples))
    return picked


def verdict_on(scored: ScoredSplit, row: int, output: int) -> str:
    """Says what one row should have got, and what it got."""
    if scored.task == Task.REGRESSION:
        true, given = (
            readable(value, np.abs(scored.gold).max(), digits=4) for value in (scored.gold[row], scored.answers[row])
        )
        return f"It is {true}, and got {given}."
    logits = scored.outputs[row].astype(np.float64)
    if scored.task == Task.CLASSIFICATION:
        probability = np.exp(logits[output] - np.logaddexp.reduce(logits))
        return f"It got {quoted(scored.labels[output])} at {percent(probability)}."
    true, given = (
        some_of([quoted(scored.labels[i]) for i in np.flatnonzero(each[row])]) or "no label"
        for each in (scored.gold, scored.answers)
    )
    probability = percent(np.exp(-np.logaddexp(0, -logits[output])))
    return f"It has {true}, and got {given}. {quoted(scored.labels[output])} was at {probability}."
