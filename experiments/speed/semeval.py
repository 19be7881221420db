"""The whole `semeval` command, from empty caches and on warm ones, and the speed of its model beside fastText.

Set LINGTEXT_RELEASE to a checkout of another version, to time its `semeval` from empty caches too.
"""

import itertools
import os
import shutil
from pathlib import Path
from statistics import median

import lingtext
from experiments.common import print_table
from experiments.peers import fasttext_line
from experiments.speed import lexicon_kernels
from experiments.speed.peer_programs import train_fasttext
from experiments.speed.timing import in_turn, python, ratio
from lingtext.core.parallel import cores
from lingtext.data.sources import Source

_TWEETS = "semeval:2016train+2016test+2017test+2015test"


def run(folder: Path, rounds: int) -> None:
    def command(**environment: str) -> float:
        shutil.rmtree(folder / "run", ignore_errors=True)
        caches = dict.fromkeys(("LINGTEXT_CACHE_DIR", "LINGTEXT_KERNEL_CACHE_DIR"), f"{folder}/cache")
        arguments = "-P", "-m", "lingtext.main", "--config=semeval", f"--workdir={folder}/run"
        return python(*arguments, **caches, **environment)[0]

    rows = []
    if release := os.environ.get("LINGTEXT_RELEASE"):
        rows.append(["the other version, from empty caches", command(PYTHONPATH=release)])
        shutil.rmtree(folder / "cache")
    rows.append(["from empty caches", command()])
    rows.append(["on warm caches", median(command() for _ in range(rounds))])
    print_table(["`semeval`", "seconds"], rows)
    _time_prediction(folder, rounds)


def _time_prediction(folder: Path, rounds: int) -> None:
    (folder / "train.txt").write_text(
        "".join(itertools.starmap(fasttext_line, Source("semeval:train").examples())), "utf-8"
    )
    model, peer = lingtext.load(folder / "run"), train_fasttext(f"{folder}/train.txt", thread=cores())
    texts = list(Source(_TWEETS).texts())
    lines = [fasttext_line(text, "").partition(" ")[2] for text in texts]
    rivals = {
        "`semeval`, from raw text": lambda _: model.predict(texts),
        "fastText, from raw text": lambda _: peer.f.multilinePredict(
            [fasttext_line(text, "").partition(" ")[2] for text in texts], 1, 0.0, "strict"
        ),
        "fastText, from normalised text": lambda _: peer.f.multilinePredict(lines, 1, 0.0, "strict"),
    }
    seconds = in_turn(rivals, 3 * rounds)
    ours = next(iter(seconds.values()))
    rows = [[name, f"{len(texts) / median(times):,.0f}", ratio(times, ours)] for name, times in seconds.items()]
    print_table([f"{len(texts):,} tweets", "tweets a second", "times `semeval`'s time"], rows)
    lexicon_kernels.time_kernels(folder / "run", texts[:20_000], rounds)
