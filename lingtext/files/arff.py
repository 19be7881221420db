"""Reads Weka's ARFF files, with dense or sparse rows."""

import re
from collections.abc import Iterator, Sequence

from lingtext.core.errors import UserError, notice
from lingtext.files.decoding import text_lines
from lingtext.files.table import Cells, Dialect, PlacedRow, RowStream, StringTable
from lingtext.text.cells import repaired

# A quoted value, a brace, a comment, a bare value, or a quote that is never closed. Commas only separate these.
_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[{}]|%.*|[^\s,{}%'"][^\s,{}%]*|['"]""")
_ESCAPE = re.compile(r"\\([0-7]{3}|u[0-9a-fA-F]{4}|.)")
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}
_TYPES = ("numeric", "real", "integer", "string", "date")


def read(name: str, columns: Sequence[str], dialect: Dialect) -> RowStream:
    """Reads each attribute as a column. An unquoted `?` is a missing value."""
    lines = _tokenised(name, dialect)
    header: list[str] = []
    omitted: list[str | None] = []  # what each attribute is in a sparse row that leaves it out
    nominal: dict[int, set[str | None]] = {}  # the values that the nominal attributes allow, by position
    for number, (keyword, *rest) in lines:
        if keyword.lower() == "@data":
            break
        if keyword.lower() == "@relation":
            continue
        kind = rest[1].lower() if keyword.lower() == "@attribute" and len(rest) > 1 else ""
        if "'" in rest or '"' in rest:
            raise UserError(f"{name}, line {number}: a quote is not closed.")
        if kind == "{" and rest[-1] == "}":
            values = [_value(token, name) for token in rest[2:-1]]
            nominal[len(header)] = {*values, None}
            omitted.append(values[0] if values else None)
        elif kind in _TYPES:
            omitted.append(None if kind in ("string", "date") else "0")
        else:
            raise UserError(
                f"{name}, line {number}: expected @data, or @attribute with a name and then a list in braces or one "
                f"of {', '.join(_TYPES)}."
            )
        header.append(_value(rest[0], name) or "")
    else:
        raise UserError(f"{name} has no @data line, so it is not an ARFF file.")

    def row_of(number: int, tokens: list[str]) -> Cells:
        if "'" in tokens or '"' in tokens:
            raise UserError(f"{name}, line {number}: a quote is not closed. Put \\ before a quote inside a text.")
        if len(tokens) > 3 and tokens[-3] == "{" and tokens[-1] == "}":
            notice(f"{name}: the rows' weights in braces are not read. --weight names an attribute of weights.")
            del tokens[-3:]
        if tokens[0] == "{":
            row = _sparse_row(name, number, tokens, omitted)
        elif len(row := [_value(token, name) for token in tokens]) != len(header):
            raise UserError(
                f"{name}, line {number}: {len(row)} values, but there are {len(header)} attributes. Quote a text "
                "that holds a space or a comma."
            )
        for position, allowed in nominal.items():
            if row[position] not in allowed:
                raise UserError(f"{name}, line {number}: {row[position]!r:.60} is not a value of {header[position]}.")
        return row

    def rows() -> Iterator[PlacedRow]:
        for number, tokens in lines:
            try:
                yield number, row_of(number, tokens)
            except UserError as fault:
                yield number, str(fault)

    return StringTable(name, header, columns).stream_of(rows())


def _tokenised(name: str, dialect: Dialect) -> Iterator[tuple[int, list[str]]]:
    """Yields the number and the tokens of each line that has more than a comment."""
    for number, line in enumerate(text_lines(name, dialect), 1):
        if tokens := [token for token in _TOKEN.findall(line) if not token.startswith("%")]:
            yield number, tokens


def _sparse_row(name: str, number: int, tokens: list[str], omitted: list[str | None]) -> list[str | None]:
    row, indices, values = list(omitted), tokens[1:-1:2], tokens[2:-1:2]
    are_indices = all(index.isdecimal() and len(index) < 19 and int(index) < len(row) for index in indices)
    if tokens[-1] != "}" or len(indices) != len(values) or not are_indices:
        raise UserError(f"{name}, line {number}: expected pairs of an index below {len(row)} and a value, in braces.")
    for index, token in zip(indices, values, strict=True):
        row[int(index)] = _value(token, name)
    return row


def _value(token: str, name: str) -> str | None:
    if token[0] not in "'\"":
        return None if token == "?" else token
    return repaired(_ESCAPE.sub(_unescaped, token[1:-1]), name)


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1]
    return _ESCAPED.get(code, code) if len(code) == 1 else chr(int(code[1:], 16) if code[0] == "u" else int(code, 8))
