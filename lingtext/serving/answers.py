"""Runs the model on a batch of queries, and writes each query's response body."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from lingtext.core.parallel import in_parallel
from lingtext.core.wording import percent
from lingtext.evaluation.readout import Prediction
from lingtext.inference.classifier import Classifier
from lingtext.inference.explanation import as_line
from lingtext.pages.drawing import answer_of
from lingtext.pages.rendering import rendered
from lingtext.serving.bodies import Query

# Large requests are spread over the cores in shards. These are too small for a convolution to wait for JAX's compiler.
_SHARD_ROWS = 256


def predicted(model: Classifier, queries: Sequence[Query]) -> list[bytes]:
    """Answers each query with the lines that `lingtext predict` would write."""
    return _bodies(queries, _predictions(model, queries))


def explained(model: Classifier, queries: Sequence[Query]) -> list[bytes]:
    """Answers each query with the same lines, each joined with the fields of its text's Explanation."""
    groups = itertools.groupby(queries, lambda query: (query.label, query.readout.threshold))
    explanations = itertools.chain.from_iterable(
        model.explain_rows([row for query in alike for row in query.rows], *asked) for asked, alike in groups
    )
    lines = []
    of_rows = (query for query in queries for _ in query.rows)
    for query, explanation, prediction in zip(of_rows, explanations, _predictions(model, queries), strict=True):
        lines.append({**as_line(explanation), **prediction})
        lines[-1] |= {"html": rendered("answer.html", explanation=explanation)} if query.is_for_page else {}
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


def _bodies(queries: Sequence[Query], lines: Iterator[Any]) -> list[bytes]:
    bodies = []
    for query in queries:
        own = itertools.islice(lines, len(query.rows))
        bodies.append(msgspec.json.encode({"predictions": list(map(_for_page, own) if query.is_for_page else own)}))
    return bodies


def _for_page(line: Any) -> dict[str, object]:
    """Adds the answer and the probabilities in the form that every page writes them in."""
    shown = [(label, percent(probability)) for label, probability in line.get("probabilities", {}).items()]
    return line | {"answer": answer_of(line), "shown_labels": shown}
