"""Keeps the answers that were rejected or discarded in an annotation tool from becoming labels.

The tools' exports are recognised by their columns, so that this also holds for a CSV or a Parquet file made from one.
"""

import json
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from lingtext.core.errors import notice
from lingtext.evaluation.label_cells import parse
from lingtext.files.columns import Rows, as_table, with_columns
from lingtext.files.table import as_cell, has_columns


def accepted(name: str, header: Sequence[str], rows: Rows, label: str, cells: pa.Array) -> pa.Array:
    """Returns the `cells` of the column `label`, with a blank for each answer that its tool does not count as true."""

    def column(key: str) -> pa.Array:
        table = as_table(with_columns(rows, [key]), as_text=True)
        return table[0].combine_chunks().fill_null("")

    if not len(cells):
        return cells
    if "answer" in header and "_task_hash" in header:
        is_verdict = has_columns(["answer"], [label])
        is_out = pc.is_in(column("answer"), pa.array(["ignore"] if is_verdict else ["ignore", "reject"]))
        if is_out.true_count and not is_verdict:
            notice(
                f"{name}: what was rejected or ignored in Prodigy has no label. If every row asks about the same "
                "label, give --label=answer to learn when it is accepted."
            )
        return pc.if_else(is_out, "", cells)
    if label.lower().endswith(".responses") and has_columns(header, [f"{label}.status"]):
        pairs = zip(cells.to_pylist(), column(f"{label}.status").to_pylist(), strict=True)
        return pa.array([_submitted(name, cell, statuses) for cell, statuses in pairs], pa.string())
    return cells


def _submitted(name: str, cell: str, statuses: str) -> str:
    """Returns the answer on which the submitted responses in Argilla agree, or "" if there is none."""
    responses, states = _as_list(cell), _as_list(statuses)
    if responses is None or states is None or len(responses) != len(states):
        return cell  # someone has corrected the cell in a sheet
    given = [response for response, state in zip(responses, states, strict=True) if state == "submitted"]
    answers = {as_cell(sorted(response, key=str) if isinstance(response, list) else response) for response in given}
    if len(given) < len(responses):
        notice(f"{name}: responses that were discarded in Argilla, or are only drafts, are not read.")
    if len(answers) > 1:
        notice(f"{name}: where the responses to a row disagree, its label is left blank.")
    return answers.pop() if len(answers) == 1 else ""


def _as_list(cell: str) -> list | None:
    try:
        value = json.loads(cell)
    except ValueError:
        value = parse(cell)  # as Python and NumPy print a list
    return value if isinstance(value, list) else None
