"""The compilation that the first command after an installation waits for, on the demo's posts."""

import itertools
from pathlib import Path
from statistics import median

from experiments.common import print_table
from experiments.speed.timing import python

CONFIGS = ("default", "fast", "demo")


def flags_of(verb: str, config: str, folder: Path) -> list[str]:
    """Returns the flags of `train` or `predict`, except the work folder. Any input is written in `folder`."""
    if verb == "train":
        return [f"--config={config}", "--train=demo:train", "--test=demo:test"]
    (folder / "texts.txt").write_text("What a lovely morning!\n", "utf-8")
    return [f"--input={folder}/texts.txt"]


def run(folder: Path, rounds: int) -> None:
    """Times each command with nothing compiled, and then again."""

    def twice(verb: str, config: str, own: Path) -> list[float]:
        caches = dict.fromkeys(["LINGTEXT_KERNEL_CACHE_DIR", "LINGTEXT_CACHE_DIR"], str(own / verb))
        command = "-m", "lingtext.main", verb, *flags_of(verb, config, folder)
        return [python(*command, f"--workdir={own}/{turn}", **caches)[0] for turn in range(2)]

    rows = []
    for config, verb in itertools.product(CONFIGS, ("train", "predict")):
        seconds = [twice(verb, config, folder / config / str(number)) for number in range(rounds)]
        rows.append([f"`{config}`", verb, *map(median, zip(*seconds, strict=True))])
    print_table(["seconds", "", "first run", "later runs"], rows)
