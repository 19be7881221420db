"""Runs the model on a batch of jobs, and writes each job's response body."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import msgspec
import numpy as np

from lingtext.core.parallel import in_parallel
from lingtext.inference.model import Model
from lingtext.inference.readout import Prediction
from lingtext.serving.bodies import Job

# Large requests are spread over the cores in shards. These are too small for a convolution to wait for JAX's compiler.
_SHARD_ROWS = 256


def predicted(model: Model, jobs: Sequence[Job]) -> list[bytes]:
    """Answers each job with the lines that `lingtext predict` would write."""
    return _bodies(jobs, _predictions(model, jobs))


def explained(model: Model, jobs: Sequence[Job]) -> list[bytes]:
    """Answers each job with the same lines, each joined with the fields of its text's Explanation."""
    explanations = itertools.chain.from_iterable(
        model.explain_rows([row for job in alike for row in job.rows], label)
        for label, alike in itertools.groupby(jobs, lambda job: job.label)
    )
    lines = []
    for explanation, prediction in zip(explanations, _predictions(model, jobs), strict=True):
        fields = explanation.to_dict()
        lines.append({**prediction, "explained_label": fields.pop("label"), **fields})
    return _bodies(jobs, iter(lines))


def _predictions(model: Model, jobs: Sequence[Job]) -> Iterator[Prediction]:
    rows = [row for job in jobs for row in job.rows]
    shards = [list(zip(*rows[at : at + _SHARD_ROWS], strict=True)) for at in range(0, len(rows), _SHARD_ROWS)]
    outputs = np.concatenate([np.zeros((0, len(model.labels) or 1)), *in_parallel(model.shard_outputs, shards)])
    values = model.probabilities(outputs) if model.labels else outputs
    for _, group in itertools.groupby(jobs, lambda job: (job.readout.top_k, job.readout.threshold)):
        alike = list(group)
        count = sum(len(job.rows) for job in alike)
        yield from alike[0].readout.lines(values[:count])
        values = values[count:]


def _bodies(jobs: Sequence[Job], lines: Iterator[Mapping[str, object]]) -> list[bytes]:
    return [msgspec.json.encode({"predictions": list(itertools.islice(lines, len(job.rows)))}) for job in jobs]
