"""lingtext eval: scores a checkpoint on a split or a file, as JSON."""

import json
import logging
import time
from collections.abc import Callable, Iterator
from typing import Any

from lingtext.classifier import Classifier
from lingtext.commands.flags import DESCRIBING_INPUT, input_for, model_from, required
from lingtext.core.errors import UserError
from lingtext.core.progress import progress
from lingtext.data.sources import Source
from lingtext.data.splits import read_splits, sources
from lingtext.files.rows import Row, rows_of
from lingtext.heads import heads_of
from lingtext.inference.workdir import Workdir

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 1.0


def run(split: str | None, follow: bool | None, **flags: Any) -> None:
    input, head, step = flags["input"], flags["head"], flags["step"]
    if (input and split) or (follow and (step is not None or input == "-")):
        raise UserError("--input does not go with --split, nor --follow with --step or standard input.")
    if not input and (stray := [name for name in DESCRIBING_INPUT if flags[name] is not None]):
        raise UserError(f"--{stray[0]} describes --input, which is not given.")

    def scores_at(step: int | None, head: str | None = head) -> dict[str, Any]:
        model = model_from(flags | {"head": head, "step": step})
        examples = input_for(model, flags, labelled=True).examples() if input else own_split(model, split)
        scores = model.evaluate(progress("Scoring", examples, unit="text"))
        if unseen := list(scores.get("classes", []))[len(model.labels) :]:
            log.warning("Rows whose labels training never saw count as errors: %s", ", ".join(unseen[:10]))
        return scores

    if follow:
        _follow(Workdir(required(flags["workdir"], "workdir")), head, scores_at)
    else:
        print(json.dumps(scores_at(step), indent=1))


def own_split(model: Classifier, name: str | None) -> Iterator[Row]:
    """One of the run's splits, or another of the corpus that it was trained on. The default is test, or else dev."""
    data = model.settings.data
    if not data.train:
        raise UserError("An exported model does not know its data. Give --input.")
    named = sources(model.settings)
    for origin in {name if name in named else "train"} if name else {"train", "test", "dev"} & set(named):
        if named[origin].digest() != model.run.inputs[origin]:
            raise UserError(f"{named[origin].name} has changed since training. Score it with --input.")
    splits = read_splits(model.settings, model.data_columns)
    splits.pop("predict", None)
    name = name or ("test" if "test" in splits else "dev")
    if name == "dev" and getattr(heads_of(model.settings)[model.head], "refit", False):
        log.warning("This model went on to learn from dev. results.json has its score from before that.")
    if name in splits:
        return rows_of(splits[name])
    corpus = named["train"].corpus
    others = [split for split in corpus.SPLITS if split not in splits] if corpus else []
    if name not in others:
        raise UserError(f"This run has no split {name!r}. It has {', '.join([*splits, *others])}.")
    return Source(f"{data.train.partition(':')[0]}:{name}", columns=model.data_columns).examples()


def _follow(workdir: Workdir, head: str | None, scores_at: Callable[[int | None, str | None], dict[str, Any]]) -> None:
    """Waits for a job that has yet to start, and ends when the job does."""
    done: set[tuple[str, int]] = set()
    if not workdir.run_file.exists():
        log.info("Waiting for a run to start in %s.", workdir.path)
    while True:
        is_over = workdir.run_file.exists() and not workdir.is_in_use()
        folders = [path for path in workdir.path.glob(f"checkpoints/{head or '*'}/*") if path.name.isdecimal()]
        for name, step in sorted({(path.parent.name, int(path.name)) for path in folders} - done):
            done.add((name, step))
            try:
                print(json.dumps({"head": name, "step": step, **scores_at(step, name)}), flush=True)
            except UserError:
                if (workdir.head(name).checkpoints / str(step)).exists():
                    raise
                log.info("The checkpoint at step %d was replaced before it could be scored.", step)
        if is_over:
            break
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    if not done:  # its heads have no epochs
        print(json.dumps(scores_at(None, head)))
