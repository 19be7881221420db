"""The whole `semeval` command, from empty caches and on warm ones, and the kernels behind its features.

The speed of its model beside the peers comes from experiments.tradeoff.
"""

import shutil
from pathlib import Path
from statistics import median

from experiments.common import print_table
from experiments.speed import lexicon_kernels
from experiments.speed.timing import python
from lingtext.data.sources import Source


def run(folder: Path, rounds: int) -> None:
    def command() -> float:
        shutil.rmtree(folder / "run", ignore_errors=True)
        caches = dict.fromkeys(("LINGTEXT_CACHE_DIR", "LINGTEXT_KERNEL_CACHE_DIR"), f"{folder}/cache")
        return python("-m", "lingtext.main", "--config=semeval", f"--workdir={folder}/run", **caches)[0]

    first, later = command(), median(command() for _ in range(rounds))
    print_table(["`semeval`", "seconds"], [["from empty caches, with compilation", first], ["on warm caches", later]])
    lexicon_kernels.time_kernels(folder / "run", list(Source("semeval:2016test").texts()), rounds)
