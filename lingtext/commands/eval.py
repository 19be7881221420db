"""lingtext eval: scores a checkpoint on a split or a file, as JSON."""

import json
import logging
from collections.abc import Iterator

import lingtext
from lingtext.commands.flags import required, text_columns
from lingtext.data.sources import Source
from lingtext.data.splits import read_splits, sources
from lingtext.errors import UserError
from lingtext.progress import progress
from lingtext.training.workdir import Run, Workdir

log = logging.getLogger(__name__)


def run(
    workdir: str | None, input: str | None, split: str | None, step: int | None, text: str | None, label: str | None
) -> None:
    if input and split:
        raise UserError("Give --input or --split, not both.")
    if not input and (text or label):
        raise UserError("--text and --label name the columns of --input.")
    folder = required(workdir, "workdir")
    saved = Workdir(folder).read()
    data = saved.config.data
    if input:
        source = Source(input, text_columns(text, data.text), label or data.label)
        source.check_exists()
        examples = source.examples()
    else:
        examples = _split(saved, split or ("test" if data.test else "dev"))

    model = lingtext.load(folder, step)
    scores = model.evaluate(progress("Scoring", examples, unit="text"))
    if unseen := scores["confusion"]["labels"][len(model.labels) :]:
        log.warning("Rows whose labels training never saw count as errors: %s", ", ".join(unseen[:10]))
    print(json.dumps(scores, indent=1))


def _split(saved: Run, name: str) -> Iterator[tuple[str, str]]:
    """One of the run's own splits, or another split of the corpus that it was trained on."""
    data = saved.config.data
    own = sources(data)
    if name in (*own, "dev"):
        origin = name if name in own else "train"  # a dev set that was drawn from train
        if own[origin].digest() != saved.inputs[origin]:
            raise UserError(f"{own[origin].name} has changed since training. Score it with --input.")
        return read_splits(data)[name]
    corpus = own["train"].corpus
    others = [split for split in corpus.SPLITS if split not in own] if corpus else []
    if name not in others:
        raise UserError(f"This run has no split {name!r}. It has {', '.join(dict.fromkeys([*own, 'dev', *others]))}.")
    return Source(f"{data.train.partition(':')[0]}:{name}").examples()
