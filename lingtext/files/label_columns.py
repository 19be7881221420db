"""Turns a 0/1 column for each label into one column of label cells."""

import json
import math
from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from lingtext.core.errors import UserError

_MARKS = dict.fromkeys(("true", "yes", "y", "x"), 1.0) | dict.fromkeys(("false", "no", "n", ""), 0.0)
_BETWEEN = "\x1f"


def as_label_cells(names: Sequence[str], columns: Sequence[pa.Array], place: Callable[[int], str]) -> pa.Array:
    """Returns each row's labels as a JSON list, or as a JSON map where a column holds a score between 0 and 1.

    A row that is blank in every column has a blank label. `place` says where a row is, from its index.
    """
    trimmed = [pc.utf8_trim_whitespace(column.fill_null("")) for column in columns]
    encoded = pc.binary_join_element_wise(*trimmed, _BETWEEN).dictionary_encode()  # each distinct row is read once
    cells = []
    for number, joined in enumerate(encoded.dictionary.to_pylist()):
        marks = dict(zip(names, joined.split(_BETWEEN, len(names) - 1), strict=True))
        scores = {name: _score(mark) for name, mark in marks.items()}
        for name, score in scores.items():
            if not 0 <= score <= 1:
                raise UserError(
                    f"{place(pc.index(encoded.indices, number).as_py())}: the column {name!r} holds "
                    f"{marks[name][:40]!r}. With several columns in --label, each must hold 0, 1 or a probability."
                )
        labels = [name for name in names if scores[name]] if set(scores.values()) <= {0, 1} else scores
        cells.append(json.dumps(labels, ensure_ascii=False) if any(marks.values()) else "")
    return pa.array(cells, pa.string()).take(encoded.indices)


def _score(mark: str) -> float:
    try:
        return float(mark)
    except ValueError:
        return _MARKS.get(mark.lower(), math.nan)
