"""Loads a config, fills in its defaults, applies overrides, and checks every key and type."""

import ast
import dataclasses
import difflib
import fnmatch
import os
import runpy
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, cast

from ml_collections import ConfigDict

from lingtext.config.shipped import shipped_paths
from lingtext.core.errors import UserError
from lingtext.core.plugins import import_files
from lingtext.core.registry import Registry
from lingtext.core.settings import BLOCK_SETTINGS, DEFAULTS, OPEN, Settings, Task, Tree
from lingtext.core.storage import read_versioned
from lingtext.core.version import FORMAT
from lingtext.features import EXTRACTORS
from lingtext.heads import HEADS
from lingtext.text.tokenizers import full_name

# Settings by key, as a user gives them. Their types are not known until they are checked against the defaults.
Values = Mapping[str, Any]
# One setting, or a group of them.
_Value: TypeAlias = "bool | int | float | str | Sequence[_Value] | Mapping[str, _Value]"


def defaults() -> ConfigDict:
    """Returns the default config, as a starting point for your own.

    Returns:
        A new ConfigDict that has every key. It is locked, so assigning to a misspelt key is an error.
    """
    return ConfigDict(DEFAULTS).lock()


def load(name: str, overrides: Values | None = None) -> ConfigDict:
    """Loads a config and fills in its defaults.

    Args:
        name: The name of a shipped config, such as "fast", the path of a Python file that defines `get_config()`,
            or that of a work folder's `run.json`.
        overrides: New values by dotted key, such as `{"train.batch_size": 64}`. A string is parsed as it would be on
            the command line.

    Returns:
        A locked ConfigDict that has every key, including the options of its extractors and heads.

    Raises:
        UserError: The config is not found or fails to run, a key is unknown, or a value has the wrong type.
    """
    path = Path(name) if os.path.isfile(name) else shipped_paths().get(name)
    if not path:
        raise UserError(f"The config {name!r:.200} is neither a file nor one of {', '.join(shipped_paths())}.")
    try:
        is_saved = path.name == "run.json"
        config = read_versioned(path, FORMAT)["config"] if is_saved else runpy.run_path(str(path))["get_config"]()
    except UserError:
        raise
    except Exception as error:
        problem = "it defines no get_config()" if error.args == ("get_config",) else " ".join(str(error).split())
        raise UserError(f"{path} could not be loaded: {problem}") from None
    if not isinstance(config, ConfigDict | dict):
        raise UserError(f"{path}: get_config() must return the config.")
    values = ConfigDict(config).to_dict()
    # A plug-in's path is relative to the config's folder if it exists there, and otherwise to the current folder.
    files = cast(tuple[str, ...], _typed("plugins", values.get("plugins", ()), ()))
    beside = {file: str(path.parent / file) for file in files}
    values["plugins"] = [near if os.path.exists(near) else file for file, near in beside.items()]
    return resolve(values, overrides)


def resolve(values: Values, overrides: Values | None = None, import_plugins: bool = True) -> ConfigDict:
    """Makes a complete, locked config from nested dicts and overrides, as `load` does from a file.

    With `import_plugins` false, the config's plug-in files are not run, so their classes must be registered already.
    """
    tree, overrides = _merge(DEFAULTS, values, ""), dict(overrides or {})
    if "plugins" in overrides:
        _override(tree, "plugins", overrides.pop("plugins"))
    if import_plugins:
        import_files(tree["plugins"])
        tree["plugins"] = tuple(str(Path(name).resolve()) for name in tree["plugins"])
    _complete(tree)
    for key, value in overrides.items():
        _override(tree, key, value)
        _complete(tree)
    tree["text"]["tokenizer"] = full_name(tree["text"]["tokenizer"])
    if tree["start_from"] and import_plugins:  # a saved config has its tokenizer already
        tree["text"]["tokenizer"] = tokenizer_as_in(Path(tree["start_from"]), tree["text"]["tokenizer"])
    return ConfigDict(tree).lock()


def tokenizer_as_in(folder: Path, name: str) -> str:
    """Returns the full name that a model or a sweep in `folder` has for the tokenizer `name`, or else `name`.

    A run that goes on from a folder has to read texts as the folder's model does, whatever the name means today.
    """
    for record in filter(os.path.isfile, (folder / "run.json", folder / "sweep.json")):
        saved = read_versioned(record, FORMAT)["config"]["text"]["tokenizer"]
        if saved.rpartition(".v")[0] == name.rpartition(".v")[0]:
            return saved
    return name


def settings_of(
    config: ConfigDict | Settings | Values,
    overrides: Values | None = None,
    import_plugins: bool = True,
) -> Settings:
    """Returns the typed, frozen form of a config, with every default filled in and the overrides applied."""
    values = config if isinstance(config, Mapping) else config.to_dict()
    return Settings.from_dict(resolve(values, overrides, import_plugins).to_dict())


def flatten(values: Values, prefix: str = "") -> Tree:
    """Returns nested groups as one dict with dotted keys, such as "train.batch_size"."""
    flat: Tree = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


def matches(key: str, patterns: Iterable[str]) -> bool:
    """Returns whether a dotted key fits any of the patterns, such as "heads.*.hidden"."""
    return any(fnmatch.fnmatchcase(key, pattern) for pattern in patterns)


def block_settings(model: ConfigDict, block: str) -> Tree:
    """Returns one block's settings from a config's `model` group, with defaults for any that it does not give."""
    return BLOCK_SETTINGS | dict(model.blocks.get(block, {}))


def _complete(tree: Tree) -> None:
    """Fills in defaults and checks types, in place, in the groups whose keys the user chooses."""
    for group, key, registry in (("features", "extractor", EXTRACTORS), ("heads", "head", HEADS)):
        tree[group] = {name: _options(group, name, given, key, registry) for name, given in tree[group].items()}
    blocks = tree["model"]["blocks"]
    tree["model"]["blocks"] = {name: _typed(f"model.blocks.{name}", blocks[name], BLOCK_SETTINGS) for name in blocks}
    rates = tree["train"]["rates"]
    tree["train"]["rates"] = {name: _typed(f"train.rates.{name}", rates[name], 1.0) for name in rates}


def _options(group: str, name: str, given: _Value, key: str, registry: Registry) -> Tree:
    """Returns one block's or head's options, with the defaults of its class filled in.

    The option `key` names the class, and defaults to `name`. In the result it holds the class's versioned name.
    """
    if not (name.isidentifier() and name.isascii()) or not isinstance(given, Mapping):
        raise UserError(f"{group}.{name} must have a name of letters, digits and _, and hold a dict of options.")
    registered = registry.resolve(str(given.get(key, name)))
    known: Tree = {field.name: field.default for field in dataclasses.fields(registry[registered])}
    if lacking := [option for option, default in known.items() if default in (dataclasses.MISSING, None)]:
        raise UserError(f"The option {lacking[0]} of {registered} needs a default, which also gives its type.")
    return _merge({key: "", **known}, {**given, key: registered}, f"{group}.{name}.")


def _merge(base: Values, values: Values, prefix: str) -> Tree:
    """Returns the defaults in `base`, replaced by `values`. `prefix` is the group's dotted path, for errors."""
    for key in values:
        if key not in base:
            raise _unknown_key(prefix, key, base)
    return {key: _typed(prefix + key, values.get(key, default), default) for key, default in base.items()}


def _typed(key: str, value: _Value, default: _Value) -> _Value:
    """Returns `value` converted to the type of `default`, or raises a UserError that names `key`."""
    if isinstance(default, Mapping) and isinstance(value, Mapping):
        return dict(value) if key in OPEN else _merge(default, value, f"{key}.")
    if isinstance(default, tuple):
        items = value if isinstance(value, tuple | list) else [value]
        return tuple(_typed(key, item, default[0] if default else "") for item in items)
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


def _override(tree: Tree, key: str, value: _Value) -> None:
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
        group[last] = _typed(key, _parse(value, default), default)
    else:
        raise _unknown_key(prefix, last, group)


def _parse(value: _Value, default: _Value) -> _Value:
    """Parses a flag's text as the type of `default`. A list is written as `a,b`, or as in Python.

    Text that does not parse is returned unchanged, for `_typed` to report.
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
