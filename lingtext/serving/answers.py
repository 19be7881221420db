"""Runs the model on a batch of queries, and writes each query's response body."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import msgspec
import numpy as np

from lingtext.core.parallel import in_parallel
from lingtext.evaluation.readout import Prediction
from lingtext.inference.classifier import Classifier
from lingtext.serving.bodies import Query

# Large requests are spread over the cores in shards. These are too small for a convolution to wait for JAX's compiler.
_SHARD_ROWS = 256


def predicted(model: Classifier, queries: Sequence[Query]) -> list[bytes]:
    """Answers each query with the lines that `lingtext predict` would write."""
    return _bodies(queries, _predictions(model, queries))


def explained(model: Classifier, queries: Sequence[Query]) -> list[bytes]:
    """Answers each query with the same lines, each joined with the fields of its text's Explanation."""
    explanations = itertools.chain.from_iterable(
        model.explain_rows([row for query in alike for row in query.rows], label)
        for label, alike in itertools.groupby(queries, lambda query: query.label)
    )
    lines = []
    for explanation, prediction in zip(explanations, _predictions(model, queries), strict=True):
        fields = explanation.to_dict()
        lines.append({**prediction, "explained_label": fields.pop("label"), **fields})
    return _bodies(queries, iter(lines))


def _predictions(model: Classifier, queries: Sequence[Query]) -> Iterator[Prediction]:
    rows = [row for query in queries for row in query.rows]
    shards = [list(zip(*rows[at : at + _SHARD_ROWS], strict=True)) for at in range(0, len(rows), _SHARD_ROWS)]
    outputs = np.concatenate([np.zeros((0, len(model.labels) or 1)), *in_parallel(model.shard_outputs, shards)])
    values = model.probabilities(outputs) if model.labels else outputs
    for _, group in itertools.groupby(queries, lambda query: (query.readout.top_k, query.readout.threshold)):
        alike = list(group)
        count = sum(len(query.rows) for query in alike)
        yield from alike[0].readout.lines(values[:count])
        values = values[count:]


def _bodies(queries: Sequence[Query], lines: Iterator[Mapping[str, object]]) -> list[bytes]:
    return [msgspec.json.encode({"predictions": list(itertools.islice(lines, len(query.rows)))}) for query in queries]
