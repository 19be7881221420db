"""Loads a config, fills in its defaults, and changes its keys."""

import ast
import dataclasses
import difflib
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from lingtext.core.errors import UserError
from lingtext.core.plugins import import_files
from lingtext.core.registry import Registry
from lingtext.core.settings import BLOCK_SETTINGS, DEFAULTS, OPEN, Settings
from lingtext.features import EXTRACTORS
from lingtext.heads import HEADS
from lingtext.text.tokenizers import TOKENIZERS


def defaults() -> ConfigDict:
    """A config to start from. It is locked, so a misspelt key is an error."""
    return ConfigDict(DEFAULTS).lock()


def load(name: str, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """A config from its file or its name, with dotted keys changed."""
    path = _find(name)
    try:
        config = runpy.run_path(str(path))["get_config"]()
    except UserError:
        raise
    except Exception as error:
        problem = "it defines no get_config()" if error.args == ("get_config",) else " ".join(str(error).split())
        raise UserError(f"{path} could not be loaded: {problem}") from None
    if not isinstance(config, ConfigDict | dict):
        raise UserError(f"{path}: get_config() must return the config.")
    values = ConfigDict(config).to_dict()
    plugins = _typed("plugins", values.get("plugins", ()), ())
    values["plugins"] = [str(path.parent / name) if (path.parent / name).exists() else name for name in plugins]
    return resolve(values, overrides)


def resolve(
    values: Mapping[str, Any], overrides: Mapping[str, Any] | None = None, import_plugins: bool = True
) -> ConfigDict:
    """Fills in every default, those of extractors and heads too. An override may be a string, as from a flag."""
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
    tree["text"]["tokenizer"] = TOKENIZERS.resolve(tree["text"]["tokenizer"])
    return ConfigDict(tree).lock()


def settings_of(
    config: ConfigDict | Settings | Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    import_plugins: bool = True,
) -> Settings:
    """Returns the typed, frozen form of a config, with every default filled in and with dotted keys changed."""
    values = config if isinstance(config, Mapping) else config.to_dict()
    return Settings.from_dict(resolve(values, overrides, import_plugins).to_dict())


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested groups as dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


def _find(name: str) -> Path:
    if Path(name).is_file():
        return Path(name)
    # The configs lie inside the package in a wheel, and beside it in a checkout.
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    named = {path.stem: path for path in sorted(folder.glob("*.py"))}
    if name not in named:
        raise UserError(f"The config {name!r} is neither a file nor one of {', '.join(named)}.")
    return named[name]


def _complete(tree: dict[str, Any]) -> None:
    """Fills in the groups whose keys the user names."""
    for group, key, registry in (("features", "extractor", EXTRACTORS), ("heads", "head", HEADS)):
        tree[group] = {name: _options(group, name, given, key, registry) for name, given in tree[group].items()}
    blocks = tree["model"]["blocks"]
    tree["model"]["blocks"] = {name: _typed(f"model.blocks.{name}", blocks[name], BLOCK_SETTINGS) for name in blocks}
    rates = tree["train"]["rates"]
    tree["train"]["rates"] = {name: _typed(f"train.rates.{name}", rates[name], 1.0) for name in rates}


def _options(group: str, name: str, given: Any, key: str, registry: Registry) -> dict[str, Any]:
    """A block's or head's options, with its class's full name under `key`. That defaults to its own name."""
    if not (name.isidentifier() and name.isascii()) or not isinstance(given, Mapping):
        raise UserError(f"{group}.{name} must have a name of letters, digits and _, and hold a dict of options.")
    registered = registry.resolve(str(given.get(key, name)))
    known = {field.name: field.default for field in dataclasses.fields(registry[registered])}
    if lacking := [option for option, default in known.items() if default in (dataclasses.MISSING, None)]:
        raise UserError(f"The option {lacking[0]} of {registered} needs a default, which also gives its type.")
    return _merge({key: "", **known}, {**given, key: registered}, f"{group}.{name}.")


def _merge(base: Mapping[str, Any], values: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    for key in values:
        if key not in base:
            raise _unknown(prefix, key, base)
    return {key: _typed(prefix + key, values.get(key, default), default) for key, default in base.items()}


def _typed(key: str, value: Any, default: Any) -> Any:
    """`value` in the type of `default`."""
    if isinstance(default, Mapping) and isinstance(value, Mapping):
        return dict(value) if key in OPEN else _merge(default, value, f"{key}.")
    if isinstance(default, tuple):
        items = value if isinstance(value, tuple | list) else [value]
        return tuple(_typed(key, item, default[0] if default else "") for item in items)
    if isinstance(default, float) and type(value) is int:
        return float(value)
    if type(value) is not type(default):
        wanted = {bool: "true or false", int: "a whole number", float: "a number", str: "a string"}
        raise UserError(f"{key} is {value!r}, but must be {wanted.get(type(default), 'a group of settings')}.")
    return value


def _override(tree: dict[str, Any], key: str, value: Any) -> None:
    group, prefix = tree, ""
    *parents, last = key.split(".")
    for part in parents:
        if prefix == "model.blocks.":
            group.setdefault(part, dict(BLOCK_SETTINGS))
        elif prefix.startswith("sweep.over."):
            group[part] = dict(group[part]) if isinstance(group.get(part), dict) else {}
        if not isinstance(group.get(part), dict):
            raise _unknown(prefix, part, group)
        group, prefix = group[part], f"{prefix}{part}."
    if prefix.startswith("sweep.over."):  # the sweep reads these
        group[last] = value
    elif prefix in ("features.", "heads.", "model.blocks."):
        group[last] = _parse(value, {})
    elif last in group or prefix in ("data.more_tests.", "train.rates."):
        default = group.get(last, 1.0 if prefix == "train.rates." else "")
        group[last] = _typed(key, _parse(value, default), default)
    else:
        raise _unknown(prefix, last, group)


def _parse(value: Any, default: Any) -> Any:
    """A flag's text as a value like `default`. A list is `a,b`, or written as in Python."""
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


def _unknown(prefix: str, key: str, known: Mapping[str, Any]) -> UserError:
    close = [name for name in difflib.get_close_matches(key, list(known), 2) if name != key]
    advice = f"Did you mean {prefix}{close[0]}?" if close else f"Known here: {', '.join(known)}."
    return UserError(f"There is no config key {prefix}{key}. {advice}")
