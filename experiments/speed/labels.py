"""`default` beside Omikuji on the 1,179 labels of jobs/subjects, and on ten times as many.

Both are whole processes on the same cores, from raw CSV to P@1 on test. For ten times the labels, each label's rows are
dealt out in turn among new labels, so the rows and the labels a row stay as they were. Those scores mean little.
"""

import collections
import functools
from pathlib import Path

from experiments.common import write_csv
from experiments.speed import omikuji_peer
from experiments.speed.timing import peer_process, print_processes, train_afresh
from experiments.suite.jobs import data_path
from lingtext.core.parallel import cores
from lingtext.data.sources import Source

_HANDS_FOR_TEN_TIMES = 22  # rare labels have too few rows for every hand


def run(folder: Path, rounds: int) -> None:
    files = f"{folder}/train.csv", f"{folder}/test.csv"
    flags = "--task=multilabel", "--config.limits.classes=20000", f"--train={files[0]}", f"--test={files[1]}"
    ours = functools.partial(train_afresh, folder, *flags, metric="p_at_1")
    peer = functools.partial(peer_process, omikuji_peer, *files, cores())
    for hands in (1, _HANDS_FOR_TEN_TIMES):
        labels = _write_dealt(folder, ["train", "dev"], hands)
        _write_dealt(folder, ["test"], hands)
        if hands == 1:
            ours()  # compiles
        print_processes(f"{labels:,} labels", "P@1", {"Omikuji": peer, "`default`": ours}, rounds)


def _write_dealt(folder: Path, splits: list[str], hands: int) -> int:
    """Writes splits as one file, with each label dealt out among up to `hands` new ones. Returns how many it has."""
    seen: collections.Counter[str] = collections.Counter()

    def dealt(label: str) -> str:
        seen[label] += 1
        return f"{label} {seen[label] % hands}"

    rows = (row for split in splits for row in Source(f"{data_path('jobs')}/subjects/{split}.csv.gz").rows())
    write_csv(folder / f"{splits[0]}.csv", [(text, ";".join(map(dealt, cell.split(";")))) for text, cell, *_ in rows])
    return sum(min(count, hands) for count in seen.values())
