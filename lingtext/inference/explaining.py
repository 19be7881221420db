"""Gathers what a model's blocks add to each text's score into explanations, and puts that into plain words."""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Sequence

import numpy as np
import scipy

from lingtext.core.settings import Task
from lingtext.core.wording import quoted
from lingtext.features.extractor import Extractor, Finding
from lingtext.features.ngrams import NgramBag
from lingtext.features.pipeline import Pipeline
from lingtext.inference.explanation import Explanation, Feature, Reason, Word
from lingtext.inference.spans import TypedText
from lingtext.inference.tracing import Cells, Shares, Trace, score_of, score_slopes
from lingtext.models.linear import entries_at
from lingtext.text.chunks import documents_of
from lingtext.text.corpus import Corpus
from lingtext.text.parts import TextColumn
from lingtext.text.patterns import UNSPACED

ABSENT, LACKS = "(absent)", "what a typical text has, and this one lacks"
_MOST_DESCRIBED = 16  # of one block's features in one text. The smaller ones are summed
_SMALLER = "many small features together"
_ROUNDING = 1e-5  # a remainder that is under this share of a block's contributions is only rounding


def explanations(
    traces: Sequence[Trace],
    task: Task,
    classes: np.ndarray,
    texts: Sequence[str],
    corpus: Corpus,
    pipeline: Pipeline,
    offsets: np.ndarray,
) -> list[Explanation]:
    """Explains one output of each text, `classes` [texts], by the traces of a model's networks. It adds no labels.

    The traces and the corpus are of the texts' pieces, and `offsets` [texts + 1] say where each text's start.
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


def ranked_reasons(reasons: Iterable[Reason]) -> list[Reason]:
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
        self._features: list[tuple[np.ndarray, ...]] = []  # by block: the texts, and then the fields of Feature
        self._missing: list[list[tuple[float, str]]] = [[] for _ in texts]
        self._reasons: list[list[Reason]] = [[] for _ in texts]
        self._inside: list[dict[int, list[tuple[str, float]]]] = [collections.defaultdict(list) for _ in texts]
        self._amounts, self._of_wording = np.zeros((2, len(self._tokens)))
        self._starts_a_column = np.zeros(len(self._tokens), bool)
        for part in (part for part in corpus.annotations.values() if part.positions is not None):
            self._starts_a_column[part.positions[part.offsets[:-1][part.lengths > 0]]] = True

    def explanation(self, row: int, score: float, baseline: float) -> Explanation:
        typed, own = self._typed[row], self._own(row)
        amounts = self._amounts[own].tolist()
        spans, reasons = typed.spans(amounts, self._of_wording[own].tolist(), self._inside[row])
        words, breaks = list(map(Word, self._tokens[own], amounts)), np.flatnonzero(self._starts_a_column[own][1:]) + 1
        reasons, features = ranked_reasons([*self._reasons[row], *reasons]), self._ranked_features[row]
        for place, (meaning, amount) in enumerate(reasons):
            if meaning == LACKS and (examples := [each for each in self._missing[row] if each[0] * amount > 0]):
                reasons[place] = Reason(f"{LACKS}, such as {quoted((max if amount > 0 else min)(examples)[1])}", amount)
        return Explanation(typed.text, None, None, score, baseline, words, features, breaks.tolist(), spans, reasons)

    @functools.cached_property
    def _ranked_features(self) -> list[list[Feature]]:
        rows, *fields = map(np.concatenate, zip(*self._features, strict=True))
        order = np.lexsort([-np.abs(fields[-1]), rows])
        # A text has hundreds of features, and calling their class would take most of an explanation's time.
        features = map(
            functools.partial(tuple.__new__, Feature), zip(*(each[order].tolist() for each in fields), strict=True)
        )
        return [
            list(itertools.islice(features, size)) for size in np.bincount(rows, minlength=len(self._typed)).tolist()
        ]

    def add(self, shares: Shares, extractor: Extractor, corpus: Corpus) -> None:
        """Adds one block. `corpus` is of the column that it reads."""
        name, count, (pieces, columns, amounts) = shares.block.name, len(self._typed), shares.by_column
        cells = Cells(self._text_of[pieces], columns, amounts * self._weights[pieces]).summed()
        tokens = shares.by_token._replace(
            amounts=shares.by_token.amounts * self._weights[corpus.rows[shares.by_token.rows]]
        )
        used, places = np.unique(np.append(cells.columns, tokens.columns), return_inverse=True)
        places, of_tokens = np.split(places, [len(cells.columns)])
        names = np.array(extractor.name_columns(used, corpus), object)
        is_wording = np.array(extractor.is_wording(names.tolist()), bool)
        values = shares.values if len(self._weights) == count else self.means @ shares.values
        values = entries_at(values, cells.rows, cells.columns)
        self._features.append((cells.rows, np.full(len(values), name, object), names[places], values, cells.amounts))

        positions = tokens.rows if corpus.positions is None else corpus.positions[tokens.rows]
        texts, spelt = self._text_of[corpus.rows[tokens.rows]], is_wording[of_tokens]
        self._amounts += np.bincount(positions, tokens.amounts, len(self._tokens))
        self._of_wording += np.bincount(positions, tokens.amounts * spelt, len(self._tokens))
        if isinstance(extractor, NgramBag) and extractor.is_of_characters:
            for i in np.flatnonzero(corpus.matches(f"{UNSPACED}.*{UNSPACED}")[corpus.ids[tokens.rows]]).tolist():
                token = positions[i] - self._starts[texts[i]]
                self._inside[texts[i]][token].append((names[of_tokens[i]], tokens.amounts[i]))

        # Each of a token block's values is a reason. In other blocks, a reason is a column, with its strongest token.
        if shares.block.kind == "token":
            named, behind = Cells(texts, tokens.columns, tokens.amounts), tokens.rows
            own = extractor.transform(corpus)[tokens.rows, tokens.columns]
        else:
            named, own = cells.take(~is_wording[places]), values[~is_wording[places]]
            behind = _strongest_tokens(named, tokens.take(~spelt), texts[~spelt])
        largest, usual = _largest_of_each_row(named), shares.usual(named.columns)
        fields = (named.columns, names[used.searchsorted(named.columns)], own, usual, behind)
        where = in_column(extractor)
        for row, amount, *found in zip(*(each[largest].tolist() for each in (*named[::2], *fields)), strict=True):
            finding = Finding(*found, corpus=corpus, quote=functools.partial(self._quote, row, corpus))  # type: ignore[misc]
            self._reasons[row].append(Reason(extractor.describe(finding) + where, amount))

        def by_text(rows: np.ndarray, amounts: np.ndarray) -> np.ndarray:
            return np.bincount(rows, amounts, count)

        absent = self.means @ shares.absent
        whole = by_text(cells.rows, cells.amounts * is_wording[places]) - by_text(texts, tokens.amounts * spelt)
        smaller = by_text(named.rows, named.amounts) - by_text(named.rows[largest], named.amounts[largest])
        if shares.block.kind == "token":  # a linear head also reads how far their mean is from the usual one
            whole = by_text(cells.rows, cells.amounts) - by_text(texts, tokens.amounts)
        least = _ROUNDING * by_text(cells.rows, np.abs(cells.amounts))
        for meaning, amounts in ((LACKS, absent), (as_a_whole(name, extractor), whole), (_SMALLER, smaller)):
            for row in np.flatnonzero(np.abs(amounts) > least).tolist():
                self._reasons[row].append(Reason(meaning, float(amounts[row])))
        rows = np.flatnonzero(np.abs(absent) > least)
        self._features.append((rows, *np.full((len(rows), 2), [name, ABSENT], object).T, 0.0 * rows, absent[rows]))
        if isinstance(extractor, NgramBag) and extractor.of == "words" and not extractor.is_of_characters:
            self._note_missing(shares, extractor, corpus)

    def _note_missing(self, shares: Shares, extractor: Extractor, corpus: Corpus) -> None:
        """Finds the columns whose absence counts most for each text, and most against it."""
        if "names" in extractor.state and len(self._weights) == len(self._typed):
            rows, columns, amounts = shares.most_missed()
            for row, name, amount in zip(rows.tolist(), extractor.name_columns(columns, corpus), amounts, strict=True):
                self._missing[row].append((amount, name))

    def _own(self, row: int) -> slice:
        return slice(self._starts[row], self._starts[row + 1])

    def _quote(self, row: int, corpus: Corpus, first: int, stop: int) -> str:
        at = (first if corpus.positions is None else corpus.positions[first]) - self._starts[row]
        return self._typed[row].between(at, at + stop - first)


def _strongest_tokens(features: Cells, tokens: Cells, texts: np.ndarray) -> np.ndarray:
    """Returns for each feature the first of the tokens that have most of it, or -1. `texts` are those of `tokens`."""
    width = max(features.columns.max(initial=0), tokens.columns.max(initial=0)) + 1
    keys, wanted = texts * width + tokens.columns, features.rows * width + features.columns
    order = np.lexsort([tokens.rows, -np.abs(tokens.amounts).astype(np.float32), keys])
    places = keys[order].searchsorted(wanted)
    return np.where(np.append(keys[order], -1)[places] == wanted, np.append(tokens.rows[order], -1)[places], -1)


def _largest_of_each_row(cells: Cells) -> np.ndarray:
    order = np.lexsort([-np.abs(cells.amounts), cells.rows])
    ranks = np.arange(len(order)) - cells.rows[order].searchsorted(cells.rows[order])
    return order[(ranks < _MOST_DESCRIBED) & (cells.amounts[order] != 0)]
