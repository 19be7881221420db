"""lingtext eval: scores a checkpoint on a split or a file, as JSON."""

import json
import logging
from collections.abc import Iterator, Sequence

import lingtext
from lingtext.commands.flags import listed, required
from lingtext.data.sources import Row, Source
from lingtext.data.splits import read_splits, sources
from lingtext.errors import UserError
from lingtext.heads import heads_of
from lingtext.progress import progress
from lingtext.training.workdir import Run, Workdir

log = logging.getLogger(__name__)


def run(
    workdir: str | None,
    head: str | None,
    step: int | None,
    plugins: str | None,
    input: str | None,
    split: str | None,
    text: str | None,
    label: str | None,
) -> None:
    if input and split:
        raise UserError("Give --input or --split, not both.")
    if not input and (text or label):
        raise UserError("--text and --label name the columns of --input.")
    folder = required(workdir, "workdir")
    model = lingtext.load(folder, step, head, listed(plugins))
    data = model.config.data
    if input:
        source = Source(input, listed(text, data.text), label or data.label, model.data_columns)
        source.check_exists()
        examples = source.examples()
    else:
        split = split or ("test" if data.test else "dev")
        examples = _split(Workdir(folder).read(listed(plugins)), split, model.data_columns)
        if split == "dev" and getattr(heads_of(model.config)[model.head], "refit", False):
            log.warning("This model went on to learn from dev. results.json has its score from before that.")

    scores = model.evaluate(progress("Scoring", examples, unit="text"))
    if model.labels and (unseen := scores["confusion"]["labels"][len(model.labels) :]):
        log.warning("Rows whose labels training never saw count as errors: %s", ", ".join(unseen[:10]))
    print(json.dumps(scores, indent=1))


def _split(saved: Run, name: str, columns: Sequence[str]) -> Iterator[Row]:
    """One of the run's own splits, or another split of the corpus that it was trained on."""
    data = saved.config.data
    own = {split: source for split, source in sources(data).items() if source.label}
    names = list(dict.fromkeys([*own, *["dev"] * bool(data.dev_share)]))
    if name in names:
        origin = name if name in own else "train"  # a dev set that was drawn from train
        if own[origin].digest() != saved.inputs[origin]:
            raise UserError(f"{own[origin].name} has changed since training. Score it with --input.")
        return read_splits(data, saved.config.task, columns)[name]
    corpus = own["train"].corpus
    others = [split for split in corpus.SPLITS if split not in names] if corpus else []
    if name not in others:
        raise UserError(f"This run has no split {name!r}. It has {', '.join([*names, *others])}.")
    return Source(f"{data.train.partition(':')[0]}:{name}", columns=columns).examples()
