"""Parses a label cell that holds a list or a map, as JSON, Python, NumPy, R, PostgreSQL and Spark print them."""

import ast
import json
import re

from lingtext.core.parallel import PARSING

# A list of labels or of numbers, or each label's score.
Parsed = list[str] | dict[str, float]

_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_QUOTED = r"""u?'(?:[^'\\]|\\.)*+'|u?"(?:[^"\\]|\\.)*+\""""
_SCALAR = rf"{_QUOTED}|{_NUMBER}|True|False|TRUE|FALSE"
_CONSTRUCTOR = (
    r"(?:\w+\.)*+(?:c|list|tuple|set|frozenset|dict|array|tensor|Counter|OrderedDict|\w{0,9}(?:Array|List|Map)\w{0,9})"
)
_WRAPPED = re.compile(rf"{_CONSTRUCTOR}\((.*?)(?:,\s*dtype=[^()]*)?\)", re.S)
_NUMPY_SCALAR = re.compile(rf"np\.\w+\(({_SCALAR})\)|np\.(True|False)_")
_PAIR = re.compile(rf"({_QUOTED}|[^:=]+?)\s?(?:->|=>|[:=])\s*({_NUMBER}|true|false)", re.I)
_FLAGS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}

# What starts or ends as a list or a record does, whether or not it can be parsed.
_STRUCTURE = re.compile(
    rf"""
    \[.*\] | \{{.*\}} | \(.*,.*\) | \(\s*(?:{_QUOTED})?\s*\) | {_CONSTRUCTOR}\(.*\) | \w+\(.*['"=].*\)  # whole
    | [\[{{(]\s*u?['"{{].* | [\[{{][^\])}}]* | .*['"]\s*[\]}}] | [^\[({{]*\w[\]}}]  # cut off
    | <(\w+)>.*</\1> | .*[^,;|\s]\ *\n.*  # XML and YAML
    | (?:[^,;|:=]+[:=]\s*(?:0|1|0?\.\d+|1\.0)\s*(?:[,;|]|$)){{2,}}  # scores without brackets
    | (?:[^\s:=]++[:=](?:0|1|0?\.\d+|1\.0)(?:\s+|$)){{2,}}  # and with only spaces between them
    """,
    re.S | re.X,
)


def looks_structured(cell: str) -> bool:
    """Returns whether a cell looks like a list or a record, or like part of one."""
    return bool(_STRUCTURE.fullmatch(cell[:500] + cell[500:][-500:]))


def as_score(item: str) -> float | None:
    """Returns the number that an item stands for, which is 1 for true or yes and 0 for false or no, or else None."""
    return float(item) if re.fullmatch(_NUMBER, item) else _FLAGS.get(item.lower())


def parse(cell: str) -> Parsed | None:
    """Returns the list or the map that a cell holds, or None if it holds neither."""
    if re.fullmatch(r"[01](?:\.0*)?(?:[\s,;|]+[01](?:\.0*)?){2,}", cell):
        return re.findall(r"[01](?:\.0*)?", cell)
    if not cell.endswith((")", "]", "}")):
        return None
    if cell == "character(0)":  # R's empty list
        return []
    try:
        return _flattened(json.loads(cell))
    except (ValueError, RecursionError):
        pass
    while wrapped := _WRAPPED.fullmatch(cell):
        cell = wrapped[1] if wrapped[1].startswith(("[", "{")) else f"[{wrapped[1]}]"
    cell = _NUMPY_SCALAR.sub(lambda scalar: scalar[1] or scalar[2], cell)
    if cell[0] + cell[-1] not in ("[]", "{}", "()") or not looks_structured(cell):
        return None
    body = cell[1:-1].strip()
    # NumPy prints no commas, and Python would read ['a' 'b'] as ['ab'].
    if re.fullmatch(rf"(?:(?:{_SCALAR})(?:\s+|\Z))*+", body):
        return [_unquoted(item) for item in re.findall(_SCALAR, body)]
    try:
        with PARSING:
            return _flattened(ast.literal_eval(cell))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return _unquoted_items(body)


def _flattened(value: object) -> Parsed | None:
    """Returns a parsed value as a flat list or a map of scores, or None if it has any other shape."""
    if isinstance(value, dict):
        inner = next(iter(value.values()), None)
        if len(value) == 1 and set(value) <= {"cats", "choices", "labels"} and isinstance(inner, list | dict):
            return _flattened(inner)  # as spaCy and Label Studio wrap them
        scores = {str(key): as_score(str(0 if score is None else score)) for key, score in value.items()}
        known = {key: score for key, score in scores.items() if score is not None}
        # {"label": 1, "score": 0.9} is a record about one label.
        return known if len(known) == len(scores) and "label" not in known else None
    if not isinstance(value, list | tuple | set):
        return None
    if value and all(isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], str) for item in value):
        return _flattened(dict(value))  # as Arrow gives a map
    if len(value) == 1 and isinstance(inner := next(iter(value)), list):
        return _flattened(inner)  # a matrix of one row
    return list(map(str, value)) if all(isinstance(item, str | int | float) for item in value) else None


def _unquoted_items(body: str) -> Parsed | None:
    """Parses the inside of `[a, b]`, `{a,"b c"}` or `{a=1, b=0}`, whose words need no quotes."""
    item = rf"""\s*+({_QUOTED}|[^,'"\[\]{{}}()][^,"\[\]{{}}]*+)\s*(?:,|\Z)"""
    if "..." in body or not re.fullmatch(f"(?:{item})++", body):  # NumPy leaves out the middle of a long vector
        return None
    items = [found.strip() for found in re.findall(item, body)]
    if all(pairs := list(map(_PAIR.fullmatch, items))):
        return _flattened({_unquoted(pair[1].strip()): pair[2] for pair in pairs if pair})
    return None if any(re.search("=|->|: ", found) for found in items) else list(map(_unquoted, items))


def _unquoted(item: str) -> str:
    if not re.fullmatch(_QUOTED, item):
        return item
    try:
        with PARSING:
            return ast.literal_eval(item)
    except (ValueError, SyntaxError):
        return item
