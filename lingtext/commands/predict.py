"""lingtext predict: a JSON line for each input row, in order."""

import json
import sys
from pathlib import Path
from typing import IO

import lingtext
from lingtext.commands.flags import required, text_columns
from lingtext.data.sources import Source, in_shards
from lingtext.errors import UserError
from lingtext.progress import progress
from lingtext.training.workdir import Workdir

_ROWS_AT_A_TIME = 10_000


def run(workdir: str | None, input: str | None, output: str | None, step: int | None, text: str | None) -> None:
    folder = required(workdir, "workdir")
    source = Source(required(input, "input"), text_columns(text, Workdir(folder).read().config.data.text))
    source.check_exists()
    if output in (None, "-"):
        _write(folder, step, source, sys.stdout)
        return
    target = Path(str(output))
    if target.suffix != ".jsonl":
        raise UserError(f"Predictions are JSON lines, so --output must end in .jsonl, unlike {output}.")
    if target.resolve() == Path(source.name).resolve():
        raise UserError("--output would overwrite --input.")
    # An earlier output is replaced only by a whole new one.
    draft = target.with_name(target.name + ".part")
    try:
        with draft.open("w", encoding="utf-8") as file:
            _write(folder, step, source, file)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _write(folder: str, step: int | None, source: Source, file: IO[str]) -> None:
    model = lingtext.load(folder, step)
    for texts in in_shards(progress("Predicting", source.texts(), unit="text"), _ROWS_AT_A_TIME):
        for row in model.predict_proba(texts):
            probabilities = dict(zip(model.labels, row.tolist(), strict=True))
            print(json.dumps({"label": model.labels[row.argmax()], "probabilities": probabilities}), file=file)
