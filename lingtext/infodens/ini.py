"""Reads an INI file as INFODENS does, so that its features come in the same order."""

import argparse
import configparser
import dataclasses
import logging
from pathlib import Path
from typing import Any, NoReturn

from lingtext.core.errors import UserError
from lingtext.core.storage import open_text

log = logging.getLogger(__name__)

_SETTINGS = {
    "Input": (
        *("train file", "train classes", "test file", "test classes", "predict file"),
        *("train feats", "test feats", "training corpus", "language"),
    ),
    "Settings": ("threads", "kenlm", "srilm"),
    "Output": ("classifier report", "output features", "persist models", "persist model"),
}


@dataclasses.dataclass
class Ini:
    path: Path
    settings: dict[str, str]  # the keys of Input, Settings and Output that have a value
    features: list[tuple[str, str]]  # each id with its arguments
    classifiers: list[tuple[str, str]]


class _Repeats(dict):
    """configparser holds a value as a list of lines. Here a repeated key adds lines, where it would replace them."""

    def __setitem__(self, key: str, value: Any) -> None:
        if isinstance(value, list) and key in self:
            value = (self[key] or [""]) + value
        elif value is None and isinstance(self.get(key), list):
            log.warning("As in INFODENS, the bare %s replaces the earlier ones that have arguments.", key)
        super().__setitem__(key, value)


def read_ini(path: Path) -> Ini:
    parser = configparser.ConfigParser(dict_type=_Repeats, strict=False, allow_no_value=True)
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    try:
        with open_text(path) as file:
            parser.read_file(file, str(path))
        sections = {name: dict(parser.items(name)) for name in parser.sections()}
    except configparser.Error as error:
        raise UserError(f"{path}: {' '.join(str(error).split())}") from None
    except AttributeError:  # how Python before 3.13 reports it
        raise UserError(f"{path}: an indented line follows a key that has no value.") from None
    if "Input" not in sections:
        raise UserError(f"{path} has no [Input] section. The names of sections are case-sensitive.")

    settings = {}
    for section, keys in _SETTINGS.items():
        for key, value in sections.get(section, {}).items():
            if key not in keys:
                log.warning("%s: [%s] has no key %r, so it is ignored.", path, section, key)
            elif value and "\n" in value:
                raise UserError(f"{path}: {key!r} is given more than once, or goes on in an indented line.")
            elif value:
                settings[key] = value

    def instances(section: str) -> list[tuple[str, str]]:
        found = [(key, line) for key, value in sections.get(section, {}).items() for line in (value or "").split("\n")]
        for key in {key for key, line in found if not line and sections[section][key]}:
            log.warning(
                "%s: %s also runs once with default arguments. A blank line between repeats adds that.", path, key
            )
        return found

    return Ini(path, settings, instances("Features"), instances("Classifiers"))


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}.")


def parse_arguments(line: str, **defaults: Any) -> argparse.Namespace:
    """Single-dash options, each of its default's type."""
    parser = _Parser(add_help=False)
    for name, default in defaults.items():
        parser.add_argument(f"-{name}", type=type(default), default=default)
    return parser.parse_args(line.split())
