"""What a model relies on, measured on a sample of held-out rows."""

import collections
import dataclasses
from collections.abc import Callable, Iterator
from typing import NotRequired, TypedDict

import numpy as np

from lingtext.core.settings import Task
from lingtext.core.wording import natural_order
from lingtext.evaluation.scored import ScoredSplit
from lingtext.extraction.store import Store
from lingtext.features.encoders import Pretrained
from lingtext.features.extractor import Extractor, Finding
from lingtext.features.values import Features
from lingtext.inference.explaining import as_a_whole, explanations, in_column
from lingtext.inference.explanation import Reason, Span
from lingtext.inference.forward import Convolution, ForwardPass
from lingtext.inference.tracing import Shares, Trace, score_slopes
from lingtext.models.linear import entries_at
from lingtext.report.mistakes import confusions_in, examples_of
from lingtext.text.corpus import Corpus

# Every run pays for this, so the sample is small where there is a convolution, an encoder or very many labels.
_MOST_ROWS, _MOST_TOKENS, _MOST_CELLS = 3000, 12_000, 3_000_000
_SHOWN, _MOST_CLASSES = 8, 24
_MOST_OF_CHARACTERS = 2  # a word has many character n-grams, which would crowd out all else


class FilterSummary(TypedDict):
    filter: int  # from 1
    width: int
    favours: str  # the class that it adds most to
    ngrams: list[str]  # that it responds to most


class Analysis(TypedDict):
    split: str
    rows: int
    score: float | None
    without: dict[str, float | None]  # by block: the score when that block is a typical text's
    strongest: dict[str, list[tuple[float, str, str]]]  # by class: mean contribution, block and meaning
    filters: NotRequired[list[FilterSummary]]
    mistakes: NotRequired[dict[str, tuple[list[Span], list[Reason]]]]  # by `ROW OUTPUT`, for the report's examples


def analyse(
    forward: ForwardPass,
    store: Store,
    split: str,
    scored: ScoredSplit,
    score: Callable[[np.ndarray, np.ndarray], float | None],
) -> Analysis:
    """Analyses a model on a sample of one split. `score` computes the run's metric from gold labels and outputs."""
    held_out, task = store.splits[split], scored.task
    order = np.random.default_rng(0).permutation(len(held_out.labels))
    order = order[: min(_MOST_ROWS, 1 + _MOST_CELLS // max(len(store.labels), 1))]
    if forward.convolution or forward.encoders:
        order = order[: 1 + np.searchsorted(np.cumsum(held_out.lengths[order]), _MOST_TOKENS)]
    features, pipeline = (
        forward.encoded(held_out.take(np.isin(np.arange(len(held_out.labels)), order))),
        store.pipeline(),
    )
    text, *cells = store.cells(split, np.sort(order))
    corpus = pipeline.read(text, dict(zip(pipeline.data_columns, cells, strict=True)))
    documents = store.firsts(split).searchsorted(np.sort(order), "right") - 1
    outputs, groups = _groups_of(scored, documents)
    trace = Trace(forward, features)
    trace.attribute(score_slopes(trace.typical, trace.outputs, outputs, task))

    strongest, without = {name: list[tuple[float, str, str]]() for name in groups}, {}
    for shares in trace.shares(pipeline):
        block, pooled = shares.block.name, trace.pooled
        for name, means in _strongest(shares, pipeline.extractors[block], corpus, groups):
            strongest[name] += [(amount, block, meaning) for meaning, amount in means]
        if forward.convolution and block in features.per_token:
            pooled = forward.convolution.pool(features, without=block)
        without[block] = score(features.labels, forward.outputs(forward.block_terms(features, pooled, without=block)))

    found: Analysis = {
        "split": split,
        "rows": len(order),
        "score": score(features.labels, trace.outputs),
        "without": without,
        "strongest": {name: _merged(top) for name, top in strongest.items()},
    }
    if forward.convolution:
        tokens = corpus.spell(corpus.words).to_pylist()
        found["filters"] = _filters(forward.convolution, trace, outputs, task, store.labels, tokens)
    # An encoder would run again for each word of each example.
    if not any(isinstance(pipeline.extractors[block.name], Pretrained) for block in forward.blocks):
        found["mistakes"] = _explained_mistakes(forward, store, split, scored)
    return found


def _groups_of(scored: ScoredSplit, rows: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Returns the output to trace for each row, and by class each row's weight in that class's mean."""
    given = scored.answers[rows]
    if scored.task == Task.REGRESSION:
        is_high = given > given.mean()
        sides = {"higher values": 1.0 * is_high, "lower values": -1.0 * ~is_high}
        return np.zeros(len(rows), int), {name: own / np.abs(own).sum() for name, own in sides.items() if own.any()}
    outputs, has_label = given, np.ones(len(rows), bool)
    if scored.task == Task.MULTILABEL:  # a row stands for its rarest label, since the common ones have rows to spare
        outputs, has_label = (given / given.sum(axis=0).clip(1)).argmax(axis=1), given.any(axis=1)
    sizes = np.bincount(outputs[has_label])
    commonest = [label for label in np.argsort(-sizes, kind="stable")[:_MOST_CLASSES] if sizes[label]]
    commonest.sort(key=lambda label: natural_order(scored.labels[label]))
    return outputs, {scored.labels[label]: (has_label & (outputs == label)) / sizes[label] for label in commonest}


def _strongest(
    shares: Shares, extractor: Extractor, corpus: Corpus, groups: dict[str, np.ndarray]
) -> Iterator[tuple[str, list[Reason]]]:
    """Yields for each class the columns of one block that add most to it, on average over its rows."""
    rows, columns, amounts = shares.by_column.summed()
    # Over a class's rows, every column is measured from its mean, and the rows that lack it are below that.
    shares = dataclasses.replace(shares, least=0)
    values, lacking = entries_at(shares.values, rows, columns), np.zeros(len(rows))
    if shares.reader and shares.slopes is not None:
        slopes = entries_at(shares.slopes, rows, columns)
        lacking = -slopes * shares.reader.usual(columns)
        amounts = slopes * values + lacking
    tops = {}
    for name, weights in groups.items():
        own = np.flatnonzero(weights[rows])
        used, places = np.unique(columns[own], return_inverse=True)
        share = np.bincount(places, np.abs(weights[rows[own]]))
        means = np.bincount(places, weights[rows[own]] * (amounts[own] + lacking[own] * (1 / share[places] - 1)))
        if extractor.is_opaque and shares.block.kind != "ids":
            yield name, [Reason(as_a_whole(shares.block.name, extractor), float(means.sum()))]
            continue
        best = np.argsort(-means)[: _MOST_OF_CHARACTERS if getattr(extractor, "is_of_characters", False) else _SHOWN]
        tops[name] = used[best], np.bincount(places, np.abs(weights[rows[own]]) * values[own])[best], means[best]
    wanted = np.unique(np.concatenate([columns[:0], *(top[0] for top in tops.values())]))
    names = dict(zip(wanted.tolist(), extractor.name_columns(wanted, corpus.view(extractor.text)), strict=True))
    for name, (best, own, means) in tops.items():
        findings = map(
            Finding, best.tolist(), [names[i] for i in best.tolist()], own.tolist(), shares.usual(best).tolist()
        )
        yield (
            name,
            list(map(Reason, (extractor.describe(each) + in_column(extractor) for each in findings), means.tolist())),
        )


def _merged(features: list[tuple[float, str, str]]) -> list[tuple[float, str, str]]:
    """Adds up the features that mean the same, and returns the strongest."""
    totals, blocks = collections.Counter[str](), {meaning: block for _, block, meaning in features}
    for amount, _, meaning in features:
        totals.update({meaning: amount})
    return [(amount, blocks[meaning], meaning) for meaning, amount in totals.most_common(_SHOWN) if amount > 0]


def _explained_mistakes(
    forward: ForwardPass, store: Store, split: str, scored: ScoredSplit
) -> dict[str, tuple[list[Span], list[Reason]]]:
    """Explains the report's examples now, since a model that goes on to learn from dev will not repeat them."""
    picked = [(each, kind.output) for kind, own in examples_of(confusions_in(scored), store, split) for each in own]
    if not picked:
        return {}
    pipeline, (texts, *cells) = store.pipeline(), zip(*(each.cells for each, _ in picked), strict=True)
    corpus = pipeline.read(texts, dict(zip(pipeline.data_columns, cells, strict=True)))
    features = Features.of(forward.blocks, pipeline.transform(corpus), corpus.lengths)
    traces, outputs = [Trace(forward, features)], np.array([output for _, output in picked])
    found = explanations(traces, scored.task, outputs, texts, corpus, pipeline, np.arange(len(texts) + 1))
    return {
        f"{each.row} {output}": (why.spans, why.reasons[:3]) for (each, output), why in zip(picked, found, strict=True)
    }


def _filters(
    convolution: Convolution,
    trace: Trace,
    predicted: np.ndarray,
    task: Task,
    labels: list[str],
    tokens: list[list[str]],
) -> list[FilterSummary]:
    """Describes the filters that add most to the predictions."""
    assert trace.pooled
    responses, starts = trace.pooled
    widths = np.concatenate([np.full(kernel.shape[2], len(kernel)) for kernel in convolution.kernels])
    added = responses * trace.by_unit[0]
    found: list[FilterSummary] = []
    for number in np.argsort(-np.abs(added).sum(axis=0))[: 2 * _SHOWN].tolist():
        rows = np.argsort(-responses[:, number])[:30]
        spans = [(row, starts[row, number]) for row in rows]
        ngrams = dict.fromkeys(" ".join(tokens[row][max(at, 0) : at + widths[number]]) for row, at in spans)
        if task != Task.REGRESSION:
            favours = labels[np.bincount(predicted, added[:, number]).argmax()]
        else:
            favours = "higher values" if added[:, number].sum() > 0 else "lower values"
        found.append(
            {"filter": number + 1, "width": int(widths[number]), "favours": favours, "ngrams": list(ngrams)[:5]}
        )
    return found
