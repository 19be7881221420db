"""What a model relies on, measured on a sample of held-out rows."""

import collections
from collections.abc import Callable
from typing import NotRequired, TypedDict

import numpy as np

from lingtext.core.settings import Task
from lingtext.extraction.store import Store
from lingtext.inference.explaining import Trace
from lingtext.inference.forward import Convolution, ForwardPass

# Every run pays for this, so the sample is small where a convolution or an encoder has to be traced.
_MOST_ROWS, _MOST_TOKENS = 3000, 12_000
_SHOWN = 10


class FilterSummary(TypedDict):
    filter: int  # from 1
    width: int
    favours: str  # the class that it adds most to
    ngrams: list[str]  # that it responds to most


class Analysis(TypedDict):
    split: str
    rows: int
    score: float | None
    without: dict[str, float | None]  # by block: the score with that block set to zero
    strongest: dict[str, list[tuple[float, str, str]]]  # by class: mean contribution, block and feature
    filters: NotRequired[list[FilterSummary]]


def analyse(
    forward: ForwardPass, store: Store, split: str, task: Task, score: Callable[[np.ndarray, np.ndarray], float | None]
) -> Analysis:
    """Analyses a model on a sample of one split. `score` computes the run's metric from gold labels and outputs."""
    held_out = store.splits[split]
    order = np.random.default_rng(0).permutation(len(held_out.labels))[:_MOST_ROWS]
    if forward.convolution or forward.encoders:
        order = order[: 1 + np.searchsorted(np.cumsum(held_out.lengths[order]), _MOST_TOKENS)]
    features, pipeline = held_out.take(np.isin(np.arange(len(held_out.labels)), order)), store.pipeline()
    text, *cells = store.cells(split, np.sort(order))
    corpus = pipeline.read(text, dict(zip(pipeline.data_columns, cells, strict=True)))
    trace = Trace(forward, features, task)
    features, predicted = trace.features, trace.outputs.argmax(axis=1)
    trace.attribute(predicted)

    # A class's strongest features add most to it, over the texts that are predicted to have it.
    is_regression = task == Task.REGRESSION
    groups = ["higher values", "lower values"] if is_regression else store.labels
    strongest, without = collections.defaultdict[str, list](list), {}
    for block, contributions, _ in trace.by_feature():
        extractor = pipeline.extractors[block]
        for number, group in enumerate(groups):
            rows = np.arange(len(predicted)) if is_regression else np.flatnonzero(predicted == number)
            if len(rows):
                selected = contributions[rows]
                used, places = np.unique(selected.indices, return_inverse=True)
                means = np.bincount(places, selected.data) / len(rows) * (-1 if is_regression and number else 1)
                best = [i for i in np.argsort(-means)[:_SHOWN] if means[i] > 0]
                names = extractor.name_columns(used[best], corpus.view(extractor.text))
                strongest[group] += [(float(means[i]), block, name) for i, name in zip(best, names, strict=True)]
        pooled = trace.pooled
        if forward.convolution and block in features.per_token:
            pooled = forward.convolution.pool(features, without=block)
        without[block] = score(features.labels, forward.outputs(forward.block_terms(features, pooled, without=block)))

    found: Analysis = {
        "split": split,
        "rows": len(order),
        "score": score(features.labels, trace.outputs),
        "without": without,
        "strongest": {group: sorted(top, reverse=True)[:_SHOWN] for group, top in strongest.items()},
    }
    if forward.convolution:
        tokens = corpus.spell(corpus.words).to_pylist()
        found["filters"] = _filters(forward.convolution, trace, predicted, task, store.labels, tokens)
    return found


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
