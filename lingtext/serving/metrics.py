"""Counts requests in memory that all the workers share, so that any of them can report the whole server's metrics."""

import bisect
import itertools
import mmap

import numpy as np

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"  # Prometheus's text format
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

    def report(self) -> str:
        """Returns the sums over all the workers, in Prometheus's text format."""
        totals = dict(zip(_PATHS, np.asarray(self._counters).sum(axis=0).tolist(), strict=True))
        lines = _heading("requests_total", "counter", "Requests that were answered.")
        for path, row in totals.items():
            for status, count in zip(_STATUSES, row[_FIRST_STATUS:], strict=False):
                lines.append(f'lingtext_requests_total{{path="{path}",status="{status}"}} {count:.0f}')
        lines += _heading("request_seconds", "histogram", "The time from a request's headers to its response.")
        for path, row in totals.items():
            for bound, count in zip([*_BUCKETS, "+Inf"], itertools.accumulate(row[_FIRST_BUCKET:]), strict=True):
                lines.append(f'lingtext_request_seconds_bucket{{path="{path}",le="{bound}"}} {count:.0f}')
            lines.append(f'lingtext_request_seconds_sum{{path="{path}"}} {row[_SECONDS]}')
            lines.append(f'lingtext_request_seconds_count{{path="{path}"}} {count:.0f}')
        for column, name, kind, meaning in (
            (_TEXTS, "texts_total", "counter", "Texts that the model has read."),
            (_BATCHES, "batches_total", "counter", "Batches that the model has run."),
            (_WAITING, "waiting_requests", "gauge", "Requests that are queued or in a running batch."),
        ):
            lines += _heading(name, kind, meaning)
            lines += [f'lingtext_{name}{{path="{path}"}} {row[column]:.0f}' for path, row in totals.items()]
        return "\n".join(lines) + "\n"


def _heading(name: str, kind: str, meaning: str) -> list[str]:
    return [f"# HELP lingtext_{name} {meaning}", f"# TYPE lingtext_{name} {kind}"]
