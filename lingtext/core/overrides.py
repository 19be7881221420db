"""Merges and changes trees of settings by dotted key, and checks every key and type against the defaults."""

import ast
import difflib
import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from lingtext.core.errors import UserError
from lingtext.core.settings import BLOCK_SETTINGS, OPEN, Settings, Task, Tree

# Settings by key, as a user gives them. Their types are not known until they are checked against the defaults.
Values = Mapping[str, Any]
# One setting, or a group of them.
Value: TypeAlias = "bool | int | float | str | Sequence[Value] | Mapping[str, Value]"


def changed(settings: Settings, overrides: Values) -> Settings:
    """Returns the settings with new values by dotted key. The options of blocks and heads are not checked."""
    tree = settings.to_dict()
    for key, value in overrides.items():
        override(tree, key, value)
    return Settings.from_dict(tree)


def merge(base: Values, values: Values, prefix: str) -> Tree:
    """Returns the defaults in `base`, replaced by `values`. `prefix` is the group's dotted path, for errors."""
    for key in values:
        if key not in base:
            raise _unknown_key(prefix, key, base)
    return {key: typed(prefix + key, values.get(key, default), default) for key, default in base.items()}


def typed(key: str, value: Value, default: Value) -> Value:
    """Returns `value` converted to the type of `default`, or raises a UserError that names `key`."""
    if isinstance(default, Mapping) and isinstance(value, Mapping):
        return dict(value) if key in OPEN else merge(default, value, f"{key}.")
    if isinstance(default, tuple):
        items = value if isinstance(value, tuple | list) else [value]
        return tuple(typed(key, item, default[0] if default else "") for item in items)
    if isinstance(value, Task):
        value = str(value)
    if isinstance(value, str) and value.startswith("~/"):  # a shell leaves the ~ of --flag=~/file alone
        value = os.path.expanduser(value)
    if isinstance(default, float) and type(value) is int:
        return float(value)
    if type(value) is not type(default):
        wanted = {bool: "true or false", int: "a whole number", float: "a number", str: "a string"}
        raise UserError(f"{key} is {value!r:.200}, but must be {wanted.get(type(default), 'a group of settings')}.")
    return value


def override(tree: Tree, key: str, value: Value) -> None:
    """Sets one dotted key in place, and creates it if it is in a group whose keys the user chooses."""
    group, prefix = tree, ""
    *parents, last = key.split(".")
    for part in parents:
        if prefix == "model.blocks.":
            group.setdefault(part, dict(BLOCK_SETTINGS))
        elif prefix.startswith("sweep.over."):
            group[part] = dict(group[part]) if isinstance(group.get(part), dict) else {}
        if not isinstance(group.get(part), dict):
            raise _unknown_key(prefix, part, group)
        group, prefix = group[part], f"{prefix}{part}."
    if prefix.startswith("sweep.over."):  # the sweep parses and checks these values
        group[last] = value
    elif prefix in ("features.", "heads.", "model.blocks."):
        group[last] = _parse(value, {})
    elif last in group or prefix in ("data.more_tests.", "train.rates."):
        default = group.get(last, 1.0 if prefix == "train.rates." else "")
        group[last] = typed(key, _parse(value, default), default)
    else:
        raise _unknown_key(prefix, last, group)


def _parse(value: Value, default: Value) -> Value:
    """Parses a flag's text as the type of `default`. A list is written as `a,b`, or as in Python.

    Text that does not parse is returned unchanged, for `typed` to report.
    """
    if not isinstance(value, str) or isinstance(default, str):
        return value
    if isinstance(default, bool):
        return {"true": True, "false": False}.get(value.lower(), value)
    if isinstance(default, tuple) and not value.startswith(("(", "[")):
        return [_parse(item.strip(), default[0] if default else "") for item in value.split(",") if item.strip()]
    try:
        return ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return value


def _unknown_key(prefix: str, key: str, known: Values) -> UserError:
    close = [name for name in difflib.get_close_matches(key, list(known), 2) if name != key]
    advice = f"Did you mean {prefix}{close[0]}?" if close else f"Known here: {', '.join(known)}."
    return UserError(f"There is no config key {prefix}{key!s:.200}. {advice}")
