"""A loaded model's prediction from raw text, beside that of fastText with bigrams from normalised text."""

from pathlib import Path
from statistics import median

import lingtext
from experiments.common import print_table
from experiments.peers import fasttext_line
from experiments.speed import peer_programs
from experiments.speed.timing import as_if_new, in_turn, one_core, ratio
from lingtext.core.parallel import cores

_SINGLE_TEXTS = 2000


def beside_fasttext(name: str, folder: Path, texts: list[str], rounds: int) -> None:
    """Times the model in `folder`/run, beside one that fastText learns from `folder`/train.txt."""
    model = lingtext.load(folder / "run")
    peer = peer_programs.train_fasttext(f"{folder}/train.txt", epoch=1, thread=cores())
    lines, few = [fasttext_line(text, "").partition(" ")[2] for text in texts], slice(_SINGLE_TEXTS)

    # fastText's compiled methods are called directly, since its wrapper fails under NumPy 2.
    seconds = in_turn(
        {
            "their batch": lambda _: peer.f.multilinePredict(lines, 1, 0.0, "strict"),
            "in a batch, on one core": one_core()(as_if_new(lambda: model.predict(texts))),
            "in a batch, lingtext on all cores": as_if_new(lambda: model.predict(texts)),
            "their single": lambda _: [peer.f.predict(line, 1, 0.0, "strict") for line in lines[few]],
            "one at a time": one_core()(as_if_new(lambda: [model.predict([text]) for text in texts[few]])),
        },
        3 * rounds,
    )
    their_batch, their_single = seconds.pop("their batch"), seconds.pop("their single")
    rows = []
    for case, ours in seconds.items():
        theirs, count = (their_single, len(texts[few])) if case == "one at a time" else (their_batch, len(texts))
        rows.append([case, *(1e6 * median(each) / count for each in (ours, theirs)), ratio(ours, theirs)])
    print_table(["microseconds a text", name, "fastText", "times fastText's time"], rows)
