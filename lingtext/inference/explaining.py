"""Gathers what a model's blocks add to each text's score into explanations, and puts that into plain words."""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import scipy

from lingtext.core.dealing import sorted_stably
from lingtext.core.settings import Task
from lingtext.core.wording import quoted
from lingtext.features.extractor import Extractor, Finding
from lingtext.features.ngrams import NgramBag
from lingtext.features.pipeline import Pipeline
from lingtext.inference.deleting import Rescore, changes_by_deleting
from lingtext.inference.explanation import Explanation, Feature, Reason, Span, Word
from lingtext.inference.spans import TypedText
from lingtext.inference.tracing import Cells, Shares, Trace, distinct, score_of, score_slopes
from lingtext.models.linear import entries_at
from lingtext.text.chunks import documents_of
from lingtext.text.corpus import Corpus
from lingtext.text.hashing import among
from lingtext.text.parts import TextColumn
from lingtext.text.patterns import UNSPACED

ABSENT, LACKS = "(absent)", "what a typical text has, and this one lacks"
_MOST_DESCRIBED = 16  # of one block's features in one text. The smaller ones are summed
_SMALLER = "many small features together"
_ROUNDING = 1e-5  # a remainder that is under this share of a block's contributions is only rounding
# A block's name, and an array for each further field of some of its features in one text.
_Features = tuple[str, list[np.ndarray]]


def explanations(
    traces: Sequence[Trace],
    task: Task,
    classes: np.ndarray,
    texts: Sequence[str],
    corpus: Corpus,
    pipeline: Pipeline,
    offsets: np.ndarray,
    rescore: Rescore | None = None,
) -> list[Explanation]:
    """Explains one output of each text, `classes` [texts], by the traces of a model's networks. It adds no labels.

    The traces and the corpus are of the texts' pieces, and `offsets` [texts + 1] say where each text's start. With
    `rescore`, the strongest words are checked by deleting them.
    """
    gathered, by_block = _Gathered(texts, corpus, offsets), collections.defaultdict[str, list[Shares]](list)
    typical, outputs = (gathered.means @ each for each in np.sum([(t.typical, t.outputs) for t in traces], axis=0))
    for trace in traces:
        trace.attribute(score_slopes(typical, outputs, classes, task)[documents_of(offsets)])
    for shares in itertools.chain.from_iterable(trace.shares(pipeline, corpus) for trace in traces):
        by_block[shares.block.name].append(shares)
    for name, each in by_block.items():
        extractor = pipeline.extractors[name]
        gathered.add(joined_shares(each), extractor, pipeline.view(corpus, extractor.text))
    scores, baselines = (score_of(each, classes, task).tolist() for each in (outputs, typical))
    found = list(map(gathered.explanation, range(len(texts)), scores, baselines))
    for explanation in found:
        explanation.has_typical = all(trace.forward.has_typical for trace in traces)
    if rescore:
        # The words to check are those that pull the way the model went, whichever label is being explained.
        leans = {Task.CLASSIFICATION: outputs.argmax(axis=1) == classes, Task.MULTILABEL: np.greater(scores, 0)}
        sides = np.where(leans.get(task, np.greater(scores, baselines)), 1, -1)
        for row, changes in enumerate(changes_by_deleting(found, sides, rescore)):
            gathered.change(row, found[row], changes)
    return found


def joined_shares(each: Sequence[Shares]) -> Shares:
    """Adds up what one block contributes through several networks."""
    by_column, by_token = (
        Cells(*map(np.concatenate, zip(*cells, strict=True)))
        for cells in zip(*((shares.by_column, shares.by_token) for shares in each), strict=True)
    )
    absent = np.sum([shares.absent for shares in each], axis=0)
    return dataclasses.replace(each[0], by_column=by_column, by_token=by_token, absent=absent)


def in_column(extractor: Extractor) -> str:
    """Returns the end of a reason that says which column a block reads, if that is not the text."""
    return f", in {TextColumn.parse(extractor.text) or extractor.text}" if extractor.text else ""


def as_a_whole(block: str, extractor: Extractor) -> str:
    """Names what a block makes of a text's wording that belongs to no one word."""
    return f"the wording as a whole{in_column(extractor) or f', as the block {quoted(block)} reads it'}"


def ranked_reasons(reasons: Iterable[tuple[str, float]]) -> list[Reason]:
    """Adds up the reasons that say the same, whatever their case, and puts the largest first."""
    totals, spellings = collections.defaultdict[str, float](float), dict[str, str]()
    for meaning, amount in reasons:
        totals[spellings.setdefault(meaning.casefold(), meaning)] += amount
    return sorted(itertools.starmap(Reason, totals.items()), key=lambda reason: -abs(reason.contribution))


class _Gathered:
    """The features, the reasons and the tokens' contributions of some texts, to which each block adds its own."""

    def __init__(self, texts: Sequence[str], corpus: Corpus, offsets: np.ndarray) -> None:
        sizes, self._starts = np.diff(offsets), corpus.offsets[offsets].tolist()
        self._text_of, self._weights = np.repeat(np.arange(len(texts)), sizes), np.repeat(1 / sizes, sizes)  # by piece
        self.means = scipy.sparse.csr_array((self._weights, np.arange(offsets[-1]), offsets))  # [texts, pieces]
        self._tokens = corpus.types.take(corpus.ids).to_pylist()
        self._typed = [TypedText(text, self._tokens[self._own(row)]) for row, text in enumerate(texts)]
        self._features: list[list[_Features]] = [[] for _ in texts]
        self._missing: list[list[tuple[float, str]]] = [[] for _ in texts]
        self._reasons: list[list[tuple[str, float]]] = [[] for _ in texts]
        self._inside: list[dict[int, list[tuple[str, float]]]] = [collections.defaultdict(list) for _ in texts]
        self._amounts, self._of_wording = np.zeros((2, len(self._tokens)))
        self._starts_a_column = np.zeros(len(self._tokens), bool)
        for part in (part for part in corpus.annotations.values() if part.positions is not None):
            self._starts_a_column[part.positions[part.offsets[:-1][part.lengths > 0]]] = True

    def explanation(self, row: int, score: float, baseline: float) -> Explanation:
        typed, own = self._typed[row], self._own(row)
        amounts = self._amounts[own].tolist()
        spans, by_span = typed.spans(amounts, self._of_wording[own].tolist(), self._inside[row])
        words, breaks = list(map(Word, self._tokens[own], amounts)), np.flatnonzero(self._starts_a_column[own][1:]) + 1
        reasons = ranked_reasons([*self._reasons[row], *by_span])
        features: Any = functools.partial(_ranked_features, self._features[row])
        for place, (meaning, amount) in enumerate(reasons):
            if meaning == LACKS and (examples := [each for each in self._missing[row] if each[0] * amount > 0]):
                reasons[place] = Reason(f"{LACKS}, such as {(max if amount > 0 else min)(examples)[1]}", amount)
        return Explanation(typed.text, None, None, score, baseline, words, features, breaks.tolist(), spans, reasons)

    def change(self, row: int, explanation: Explanation, changes: dict[int, float]) -> None:
        """Adds amounts to some spans of an explanation, by their positions, and to the tokens that they start in."""
        spans, words = explanation.spans, explanation.words
        for place, change in changes.items():
            start, end, amount = spans[place]
            spans[place], token = Span(start, end, amount + change), self._typed[row].token_at(start)
            words[token] = Word(words[token].word, words[token].contribution + change)

    def _add_features(self, block: str, rows: np.ndarray, *fields: np.ndarray) -> None:
        edges = rows.searchsorted(np.arange(len(self._typed) + 1)).tolist()
        for own, part in zip(self._features, map(slice, edges, edges[1:]), strict=True):
            own.append((block, [each[part] for each in fields]))

    def add(self, shares: Shares, extractor: Extractor, corpus: Corpus) -> None:
        """Adds one block. `corpus` is of the column that it reads."""
        name, count, (pieces, columns, amounts) = shares.block.name, len(self._typed), shares.by_column
        cells = Cells(self._text_of[pieces], columns, amounts * self._weights[pieces]).summed()
        owners = corpus.rows[shares.by_token.rows]
        tokens = shares.by_token._replace(amounts=shares.by_token.amounts * self._weights[owners])
        used, places = distinct(np.append(cells.columns, tokens.columns))
        places, of_tokens = np.split(places, [len(cells.columns)])
        names = np.array(extractor.name_columns(used, corpus), object)
        is_wording = np.array(extractor.is_wording(names.tolist()), bool)
        values = shares.values if len(self._weights) == count else self.means @ shares.values
        values = entries_at(values, cells.rows, cells.columns)
        self._add_features(name, cells.rows, names[places], values, cells.amounts)

        positions = tokens.rows if corpus.positions is None else corpus.positions[tokens.rows]
        texts, spelt = self._text_of[owners], is_wording[of_tokens]
        self._amounts += np.bincount(positions, tokens.amounts, len(self._tokens))
        self._of_wording += np.bincount(positions, tokens.amounts * spelt, len(self._tokens))
        if isinstance(extractor, NgramBag) and extractor.is_of_characters:
            for i in np.flatnonzero(corpus.matches(f"{UNSPACED}.*{UNSPACED}")[corpus.ids[tokens.rows]]).tolist():
                token = positions[i] - self._starts[texts[i]]
                self._inside[texts[i]][token].append((names[of_tokens[i]], tokens.amounts[i]))

        # Each of a token block's values is a reason. In other blocks, a reason is a column, with its strongest token.
        is_token = shares.block.kind == "token"
        named = Cells(texts, tokens.columns, tokens.amounts) if is_token else cells.take(~is_wording[places])
        largest = named.take(chosen := _largest_of_each_row(named))
        if is_token:
            own = shares.of_tokens[(behind := tokens.rows[chosen]), largest.columns]
        else:
            own = values[~is_wording[places]][chosen]
            behind = _strongest_tokens(largest, tokens.take(~spelt), texts[~spelt])
        fields = largest.columns, names[used.searchsorted(largest.columns)], own, shares.usual(largest.columns), behind
        where = in_column(extractor)
        for row, amount, *found in zip(*(each.tolist() for each in (*largest[::2], *fields)), strict=True):
            finding = Finding(*found, corpus=corpus, quote=functools.partial(self._quote, row, corpus))  # type: ignore[misc]
            self._reasons[row].append((extractor.describe(finding) + where, amount))

        def by_text(rows: np.ndarray, amounts: np.ndarray) -> np.ndarray:
            return np.bincount(rows, amounts, count)

        absent = self.means @ shares.absent
        # Of a token block all values count, since a linear head also reads how far their mean is from the usual one.
        of_cells, of_words = cells.amounts * (is_wording[places] | is_token), tokens.amounts * (spelt | is_token)
        whole = by_text(cells.rows, of_cells) - by_text(texts, of_words)
        smaller = by_text(named.rows, named.amounts) - by_text(largest.rows, largest.amounts)
        least = _ROUNDING * by_text(cells.rows, np.abs(cells.amounts))
        for meaning, amounts in ((LACKS, absent), (as_a_whole(name, extractor), whole), (_SMALLER, smaller)):
            for row in np.flatnonzero(np.abs(amounts) > least).tolist():
                self._reasons[row].append((meaning, float(amounts[row])))
        rows = np.flatnonzero(np.abs(absent) > least)
        self._add_features(name, rows, np.full(len(rows), ABSENT), 0.0 * rows, absent[rows])
        if isinstance(extractor, NgramBag) and extractor.of == "words" and not extractor.is_of_characters:
            self._note_missing(shares, extractor, corpus)

    def _note_missing(self, shares: Shares, extractor: Extractor, corpus: Corpus) -> None:
        """Finds the columns whose absence counts most for each text, and most against it."""
        if "names" in extractor.state:
            missed = shares.most_missed()
            pieces, columns, amounts = missed.take(self._weights[missed.rows] == 1)  # another piece may have the word
            names = [quoted(name) + in_column(extractor) for name in extractor.name_columns(columns, corpus)]
            for row, name, amount in zip(self._text_of[pieces].tolist(), names, amounts, strict=True):
                self._missing[row].append((amount, name))

    def _own(self, row: int) -> slice:
        return slice(self._starts[row], self._starts[row + 1])

    def _quote(self, row: int, corpus: Corpus, first: int, stop: int) -> str:
        at = (first if corpus.positions is None else corpus.positions[first]) - self._starts[row]
        return self._typed[row].between(at, at + stop - first)


def _ranked_features(parts: Sequence[_Features]) -> list[Feature]:
    found = (map(Feature, itertools.repeat(block), *(each.tolist() for each in fields)) for block, fields in parts)
    return sorted(itertools.chain(*found), key=lambda feature: -abs(feature.contribution))


def _strongest_tokens(features: Cells, tokens: Cells, texts: np.ndarray) -> np.ndarray:
    """Returns for each feature the first of the tokens that have most of it, or -1. `texts` are those of `tokens`.

    The features must be in order. A token that speaks the same way as the feature comes before any other.
    """
    width = max(features.columns.max(initial=0), tokens.columns.max(initial=0)) + 1
    keys, wanted = texts * width + tokens.columns, features.rows * width + features.columns
    tokens, keys = tokens.take(is_wanted := among(keys, wanted)), keys[is_wanted]
    is_contrary = tokens.amounts * features.amounts[wanted.searchsorted(keys)] < 0
    order = np.lexsort([tokens.rows, -np.abs(tokens.amounts).astype(np.float32), is_contrary, keys])
    places = keys[order].searchsorted(wanted)
    return np.where(np.append(keys[order], -1)[places] == wanted, np.append(tokens.rows[order], -1)[places], -1)


def _largest_of_each_row(cells: Cells) -> np.ndarray:
    sizes = ~np.abs(cells.amounts).astype(np.float32).view(np.uint32)  # the bits of a positive float sort as it does
    order = sorted_stably(sizes.astype(np.uint64) << 32)[0]
    order = order[np.argsort(cells.rows[order].astype(np.min_scalar_type(cells.rows.max(initial=0))), kind="stable")]
    ranks = np.arange(len(order)) - cells.rows[order].searchsorted(cells.rows[order])
    return np.sort(order[(ranks < _MOST_DESCRIBED) & (cells.amounts[order] != 0)])
