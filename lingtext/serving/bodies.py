"""What a request may hold: the limits, and the parsing of a JSON body into rows for the model."""

import dataclasses
import json
from typing import Annotated, Any, NamedTuple, Self

import msgspec
from starlette.exceptions import HTTPException

from lingtext.core.errors import UserError
from lingtext.core.limits import check_length
from lingtext.core.variables import whole_number
from lingtext.evaluation.readout import Readout
from lingtext.files.rows import Row
from lingtext.files.table import as_cell
from lingtext.inference.classifier import Classifier
from lingtext.text.cells import folded
from lingtext.text.parts import split_columns


@dataclasses.dataclass(frozen=True)
class Limits:
    """The server's limits. The environment sets each: `LINGTEXT_MAX_TEXTS` is `texts`, and so on."""

    body_bytes: int = 10_000_000
    texts: int = 10_000  # in one request
    explained_characters: int = 100_000  # in one request, since an explanation is many times longer than its text
    waiting_requests: int = 1000  # for each endpoint of each worker
    waiting_seconds: int = 10

    @classmethod
    def from_environment(cls) -> Self:
        return cls(**{name: whole_number(f"LINGTEXT_MAX_{name.upper()}", usual) for name, usual in vars(cls()).items()})


class PredictBody(msgspec.Struct, forbid_unknown_fields=True):
    """The texts to label, as either `texts` or `rows`."""

    texts: list[str] | None = None
    rows: Annotated[list[dict[str, Any]] | None, msgspec.Meta(description="Each text's cells, by column.")] = None
    top_k: Annotated[int | None, msgspec.Meta(description="Lists only this many of the likeliest labels.")] = None
    threshold: Annotated[float | None, msgspec.Meta(description="The probability that a label needs.")] = None
    for_page: Annotated[bool, msgspec.Meta(description="Adds what the server's own page shows.")] = False


class ExplainBody(PredictBody, forbid_unknown_fields=True):
    """The texts to label and explain, as either `texts` or `rows`."""

    label: Annotated[str | None, msgspec.Meta(description="The label to explain. By default, each given.")] = None


class Query(NamedTuple):
    """What one request asks of the model."""

    rows: list[Row]
    characters: int  # in all the cells
    readout: Readout
    label: str | None = None  # the label to explain
    is_for_page: bool = False


def parse(content: bytes, kind: type[PredictBody], model: Classifier, limits: Limits, longest: int) -> Query:
    """Raises an HTTPException with status 413 for a body past a limit, and a UserError for a malformed one.

    `longest` is the most characters that the model takes in one text.
    """
    try:
        # Unlike msgspec's parser, Python's accepts half of an emoji, which a client makes by cutting a text short.
        body = msgspec.convert(json.loads(content), kind)
    except msgspec.ValidationError as error:
        raise UserError(f"The body does not fit /openapi.json: {error}.") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"The body is not JSON: {error}.") from None
    if (body.texts is None) == (body.rows is None):
        raise UserError('The body needs either "texts" or "rows", as in {"texts": ["a text"]}.')
    check_size("texts", len(body.texts or body.rows or ()), limits.texts)
    if body.texts is None:
        rows = [_row(f"rows[{number}]", record, model) for number, record in enumerate(body.rows or ())]
    elif model.needs_columns:
        names = ", ".join(columns_of(model))
        raise UserError(f'This model reads the columns {names}. Send them as "rows", with an object for each text.')
    else:
        rows = [(as_cell(text), "", *[""] * len(model.data_columns)) for text in body.texts]

    width = 2 + len(split_columns(model.data_columns)[0])  # the text's own columns are not counted a second time
    characters = sum(len(cell) for row in rows for cell in row[:width])
    if characters > longest:
        try:
            check_length("A text", max(len(row[0]) for row in rows), longest)
        except UserError as error:
            raise HTTPException(413, str(error)) from None
    readout = model.readout(body.top_k, body.threshold)
    if not isinstance(body, ExplainBody):
        return Query(rows, characters, readout, None, body.for_page)
    check_size("explained_characters", characters, limits.explained_characters)
    return Query(rows, characters, readout, body.label, body.for_page)


def columns_of(model: Classifier) -> list[str]:
    """Returns the columns of a request's rows: those of the text, and then the others."""
    return [*model.settings.data.text, *split_columns(model.data_columns)[0]]


def check_size(name: str, size: int, limit: int) -> None:
    """Raises an HTTPException with status 413 if `size` is past the limit that `Limits` calls `name`."""
    if size > limit:
        raise HTTPException(
            413,
            f"A request may have at most {limit:,} {name.replace('_', ' ')}. Send less at a time, or start the server "
            f"with a higher LINGTEXT_MAX_{name.upper()}.",
        )


def _row(where: str, record: dict[str, Any], model: Classifier) -> Row:
    """Reads a JSON object as a file's row is read: a column's name may differ in case and spacing."""

    def cell(column: str) -> Any:
        if column in record:
            return record[column]
        matches = [value for key, value in record.items() if folded(key) == folded(column)]
        if len(matches) != 1:
            raise UserError(f"{where} has no column {column!r}, which the model reads.")
        return matches[0]

    parts = [cell(column) for column in model.settings.data.text]
    if all(part is None for part in parts):
        raise UserError(f"The text of {where} is null.")
    # A list or an object becomes JSON, in which the second call then replaces any half of an emoji.
    parts, (others, own) = [as_cell(as_cell(part)) for part in parts], split_columns(model.data_columns)
    cells = [as_cell(as_cell(cell(column))) for column in others]
    cells += [parts[column.place] if len(parts) == len(own) else "" for column in own]
    return (" ".join(filter(None, parts)), "", *cells)
