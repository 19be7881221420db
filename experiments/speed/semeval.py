"""The whole `semeval` command, from empty caches and on warm ones, and its lingCNN's prediction beside fastText's."""

import shutil
from pathlib import Path
from statistics import median

from experiments.common import print_table
from experiments.peers import fasttext_line
from experiments.speed import prediction
from experiments.speed.timing import python
from lingtext.data.sources import Source


def run(folder: Path, rounds: int) -> None:
    def command() -> float:
        shutil.rmtree(folder / "run", ignore_errors=True)
        caches = dict.fromkeys(("LINGTEXT_CACHE_DIR", "LINGTEXT_KERNEL_CACHE_DIR"), f"{folder}/cache")
        return python("-m", "lingtext.main", "--config=semeval", f"--workdir={folder}/run", **caches)[0]

    first, later = command(), median(command() for _ in range(rounds))
    print_table(["`semeval`", "seconds"], [["from empty caches, with compilation", first], ["on warm caches", later]])
    (folder / "train.txt").write_text("".join(fasttext_line(*row) for row in Source("semeval:train").rows()), "utf-8")
    prediction.beside_fasttext("lingCNN", folder, list(Source("semeval:2016test").texts()), rounds)
