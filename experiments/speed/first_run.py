"""The compilation that the first command after an installation waits for, on the demo's posts."""

from pathlib import Path

from experiments.common import print_table
from experiments.speed.timing import python


def run(folder: Path, _: int) -> None:
    """Times each command with nothing compiled, and then again."""
    (folder / "texts.txt").write_text("What a lovely morning!\n", "utf-8")
    rows = []
    for config in ("default", "fast", "demo"):
        train, predict = (
            ("train", f"--config={config}", "--train=demo:train"),
            ("predict", f"--input={folder}/texts.txt"),
        )
        for verb, *flags in (train, predict):
            cache = folder / config / verb
            caches = {"LINGTEXT_KERNEL_CACHE_DIR": str(cache), "LINGTEXT_CACHE_DIR": str(cache)}
            first, second = (
                python("-m", "lingtext.main", verb, *flags, f"--workdir={folder}/{config}/{turn}", **caches)[0]
                for turn in range(2)
            )
            rows.append([f"`{config}`", verb, first, second])
    print_table(["seconds", "", "first run", "later runs"], rows)
