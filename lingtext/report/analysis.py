"""What a model relies on, measured on a sample of held-out rows."""

import collections
from collections.abc import Callable
from typing import Any

import numpy as np

from lingtext.core.settings import Task
from lingtext.extraction.store import Store
from lingtext.inference.explaining import Trace
from lingtext.inference.forward import Convolution, Wiring

# Every run pays for this, so the sample is small where a convolution or an encoder has to be traced.
_MOST_ROWS, _MOST_TOKENS = 3000, 12_000
_SHOWN = 10


def analyse(
    wiring: Wiring, store: Store, split: str, task: Task, score: Callable[[np.ndarray, np.ndarray], float | None]
) -> dict[str, Any]:
    """`score` gives the run's metric from gold labels and outputs."""
    held_out = store.splits[split]
    order = np.random.default_rng(0).permutation(len(held_out.labels))[:_MOST_ROWS]
    if wiring.convolution or wiring.encoders:
        order = order[: 1 + np.searchsorted(np.cumsum(held_out.lengths[order]), _MOST_TOKENS)]
    features, pipeline = held_out.take(np.isin(np.arange(len(held_out.labels)), order)), store.pipeline()
    text, *cells = store.cells(split, np.sort(order))
    corpus = pipeline.read(text, dict(zip(pipeline.data_columns, cells, strict=True)))
    trace = Trace(wiring, features, task)
    features, predicted = trace.features, trace.outputs.argmax(axis=1)
    trace.follow(predicted)

    # A class's features are those that add most to it, over the texts that are given it. Values go up or down.
    groups = dict(enumerate(store.labels)) or {0: "higher values", 1: "lower values"}
    strongest, without = collections.defaultdict[str, list](list), {}
    for block, contributions, _ in trace.by_feature():
        extractor = pipeline.extractors[block]
        for number, group in groups.items():
            rows = np.flatnonzero(predicted == number) if store.labels else np.arange(len(predicted))
            if len(rows):
                own = contributions[rows]
                used, places = np.unique(own.indices, return_inverse=True)
                means = np.bincount(places, own.data) / len(rows) * (1 if store.labels else 1 - 2 * number)
                best = [i for i in np.argsort(-means)[:_SHOWN] if means[i] > 0]
                names = extractor.name_columns(used[best], corpus.view(extractor.text))
                strongest[group] += [(float(means[i]), block, name) for i, name in zip(best, names, strict=True)]
        pooled = trace.pooled
        if wiring.convolution and block in features.per_token:
            pooled = wiring.convolution.pool(features, without=block)
        without[block] = score(features.labels, wiring.outputs(wiring.injections(features, pooled, without=block)))

    found = {
        "split": split,
        "rows": len(order),
        "score": score(features.labels, trace.outputs),
        "without": without,
        "strongest": {group: sorted(its, reverse=True)[:_SHOWN] for group, its in strongest.items()},
    }
    if wiring.convolution:
        tokens = corpus.spell(corpus.words).to_pylist()
        found["filters"] = _filters(wiring.convolution, trace, predicted, store.labels, tokens)
    return found


def _filters(
    convolution: Convolution, trace: Trace, predicted: np.ndarray, labels: list[str], tokens: list[list[str]]
) -> list[dict[str, Any]]:
    """The filters that add most to predictions, each with the n-grams that it responds to most."""
    assert trace.pooled
    responses, starts = trace.pooled
    widths = np.concatenate([np.full(kernel.shape[2], len(kernel)) for kernel in convolution.kernels])
    added, found = responses * trace.by_unit[0], []
    for number in np.argsort(-np.abs(added).sum(axis=0))[: 2 * _SHOWN].tolist():
        rows = np.argsort(-responses[:, number])[:30]
        spans = [(row, starts[row, number]) for row in rows]
        ngrams = dict.fromkeys(" ".join(tokens[row][max(at, 0) : at + widths[number]]) for row, at in spans)
        if labels:
            favours = labels[np.bincount(predicted, added[:, number]).argmax()]
        else:
            favours = "higher values" if added[:, number].sum() > 0 else "lower values"
        found.append(
            {"filter": number + 1, "width": int(widths[number]), "favours": favours, "ngrams": list(ngrams)[:5]}
        )
    return found
