"""Counts requests in memory that all the workers share, so that any of them can report the whole server's metrics.

prometheus-client writes the report. Its own counters would add several microseconds to each request, and between
processes they need a writable folder, which is set for the whole program.
"""

import bisect
import itertools
import mmap
from collections.abc import Iterator

import numpy as np
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

_PATHS = ("/predict", "/explain")
_STATUSES = (200, 401, 408, 413, 422, 500, 503)
_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)  # seconds
# The columns of an endpoint's counters. The last bucket has no upper bound.
_TEXTS, _BATCHES, _WAITING, _SECONDS, _FIRST_STATUS = range(5)
_FIRST_BUCKET = _FIRST_STATUS + len(_STATUSES)
_COLUMNS = _FIRST_BUCKET + len(_BUCKETS) + 1


class Metrics:
    """Each worker writes only its own counters, and only from its event loop, so there are no locks."""

    def __init__(self, workers: int) -> None:
        shape = [workers, len(_PATHS), _COLUMNS]
        self._counters = memoryview(mmap.mmap(-1, 8 * int(np.prod(shape)))).cast("d", shape)
        self._worker = 0

    def become_worker(self, index: int) -> None:
        """Chooses this process's counters. A worker that replaces another continues its counts."""
        self._worker = index
        for path in _PATHS:
            self.set_waiting(path, 0)

    def count_request(self, path: str, status: int, seconds: float) -> None:
        counters, worker, row = self._counters, self._worker, _PATHS.index(path)
        counters[worker, row, _FIRST_STATUS + _STATUSES.index(status)] += 1
        counters[worker, row, _FIRST_BUCKET + bisect.bisect_left(_BUCKETS, seconds)] += 1
        counters[worker, row, _SECONDS] += seconds

    def count_batch(self, path: str, texts: int) -> None:
        self._counters[self._worker, _PATHS.index(path), _BATCHES] += 1
        self._counters[self._worker, _PATHS.index(path), _TEXTS] += texts

    def set_waiting(self, path: str, requests: int) -> None:
        self._counters[self._worker, _PATHS.index(path), _WAITING] = float(requests)

    def collect(self) -> Iterator[Metric]:
        """Yields the sums over all the workers. This makes the object a collector for `prometheus_client`."""
        totals = dict(zip(_PATHS, np.asarray(self._counters).sum(axis=0).tolist(), strict=True))
        requests = CounterMetricFamily("lingtext_requests", "Requests that were answered.", labels=["path", "status"])
        meaning = "The time from a request's headers to its response."
        seconds = HistogramMetricFamily("lingtext_request_seconds", meaning, labels=["path"])
        for path, row in totals.items():
            for status, count in zip(_STATUSES, row[_FIRST_STATUS:], strict=False):
                requests.add_metric([path, str(status)], count)
            buckets = zip([*map(str, _BUCKETS), "+Inf"], itertools.accumulate(row[_FIRST_BUCKET:]), strict=True)
            seconds.add_metric([path], list(buckets), row[_SECONDS])
        yield from (requests, seconds)
        for column, name, kind, meaning in (
            (_TEXTS, "texts", CounterMetricFamily, "Texts that the model has read."),
            (_BATCHES, "batches", CounterMetricFamily, "Batches that the model has run."),
            (_WAITING, "waiting_requests", GaugeMetricFamily, "Requests that are queued or in a running batch."),
        ):
            family = kind(f"lingtext_{name}", meaning, labels=["path"])
            for path, row in totals.items():
                family.add_metric([path], row[column])
            yield family
