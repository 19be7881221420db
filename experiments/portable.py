"""`portable` beside tuned fastText, on the suite's single-label jobs that come as splits of plain texts.

    python -m experiments.portable [--jobs=thai,sst5]

fastText's own library loads our exported file, and scores it on the raw texts. The peer gets its texts in lower case
and with their punctuation set apart, as fastText's tutorial advises. Both learn from train and dev.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import fasttext
import numpy as np
from absl import app, flags

import lingtext
from experiments import peers
from experiments.common import CORPORA, print_table, run_command, write_csv
from experiments.suite.jobs import JOBS
from experiments.suite.linear_peers import Data

_JOBS = ["issues", "intents", "languages", "thai", *CORPORA, "sst5", "german", "hashtags"]
CHOSEN = flags.DEFINE_list("jobs", _JOBS, "The jobs to run.")


def compare(data: Data, folder: Path) -> list[float]:
    """Returns the accuracy of fastText and ours, and the megabytes of each one's file."""
    train, dev, test = (
        [(" ".join(text) if isinstance(text, tuple) else text, label.replace(" ", "_")) for text, label, *_ in rows]
        for rows in data
    )
    write_csv(folder / "train.csv", train + dev)
    run_command("--config=portable", f"--train={folder / 'train.csv'}", workdir=folder / "run")
    lingtext.load(folder / "run").save(folder / "ours.bin", format="fasttext")
    model, problem = fasttext.load_model(str(folder / "ours.bin")), peers.Problem(train, dev, refit=True)

    def ours(texts: Any) -> list[str]:
        names, _ = model.predict([text.replace("\n", " ") for text in texts])
        return [each[0].removeprefix("__label__") for each in names]

    (peer := peers.fasttext(problem)).model.save_model(str(folder / "peer.bin"))
    sizes = ((folder / name).stat().st_size / 1e6 for name in ("peer.bin", "ours.bin"))
    return [problem.percent(peer, test), problem.percent(ours, test), *sizes]


def rows() -> Iterator[list[Any]]:
    found = []
    for name in CHOSEN.value:
        with tempfile.TemporaryDirectory() as folder:
            runs = [run.data() for run in JOBS[name].runs(Path(folder)) if run.data]
            found.append(np.mean([compare(data, Path(tempfile.mkdtemp(dir=folder))) for data in runs], axis=0))
        yield [JOBS[name].title, *found[-1].tolist()]
    yield ["mean", *np.mean(found, axis=0).tolist()]


if __name__ == "__main__":
    app.run(lambda _: print_table(["job", "fastText", "`portable`", "fastText's MB", "ours"], rows()))
