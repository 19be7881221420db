"""lingtext predict: a JSON line for each input row, in order."""

import json
import sys
from pathlib import Path
from typing import IO

from scipy.special import softmax

from lingtext.classifier import Classifier
from lingtext.commands.flags import listed, required
from lingtext.data.sources import Source, in_shards
from lingtext.errors import UserError
from lingtext.progress import progress
from lingtext.storage import replacing

_ROWS_AT_A_TIME = 10_000


def run(
    workdir: str | None,
    head: str | None,
    step: int | None,
    plugins: str | None,
    input: str | None,
    output: str | None,
    text: str | None,
) -> None:
    input = required(input, "input")
    model = Classifier(required(workdir, "workdir"), step, head, listed(plugins))
    source = Source(input, listed(text, model.config.data.text), "", model.data_columns)
    source.check_exists()
    if output in (None, "-"):
        _write(model, source, sys.stdout)
        return
    target = Path(str(output))
    if target.suffix != ".jsonl":
        raise UserError(f"Predictions are JSON lines, so --output must end in .jsonl, unlike {output}.")
    if target.resolve() == Path(source.name).resolve():
        raise UserError("--output would overwrite --input.")
    with replacing(target) as draft, draft.open("w", encoding="utf-8") as file:
        _write(model, source, file)


def _write(model: Classifier, source: Source, file: IO[str]) -> None:
    for rows in in_shards(progress("Predicting", source.rows(), unit="text"), _ROWS_AT_A_TIME):
        outputs = model.outputs(rows)
        for row in softmax(outputs, axis=1) if model.labels else outputs:
            line: dict = {"value": row[0]}
            if model.labels:
                probabilities = dict(zip(model.labels, row.tolist(), strict=True))
                line = {"label": model.labels[row.argmax()], "probabilities": probabilities}
            print(json.dumps(line), file=file)
