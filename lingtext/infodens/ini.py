"""Reads an INI file as INFODENS does, so that its features come in the same order."""

import argparse
import configparser
import dataclasses
import logging
from pathlib import Path
from typing import NoReturn

from lingtext.core.errors import UserError
from lingtext.core.storage import open_text

log = logging.getLogger(__name__)

# The keys that each section may have. [Features] and [Classifiers] are read separately.
_KEYS = {
    "Input": (
        *("train file", "train classes", "test file", "test classes", "predict file"),
        *("train feats", "test feats", "training corpus", "language"),
    ),
    "Settings": ("threads", "kenlm", "srilm"),
    "Output": ("classifier report", "output features", "persist models", "persist model"),
}


@dataclasses.dataclass
class Ini:
    """The content of one INI file."""

    path: Path
    entries: dict[str, str]  # the keys of [Input], [Settings] and [Output] that have a value
    features: list[tuple[str, str]]  # each feature's id and arguments
    classifiers: list[tuple[str, str]]  # each classifier's name and arguments


class _Repeats(dict):
    """A dict for configparser in which a repeated key adds its lines to the earlier value, and does not replace it."""

    def __setitem__(self, key: str, value: list[str] | str | None) -> None:
        if isinstance(value, list) and key in self:
            value = (self[key] or [""]) + value
        elif value is None and isinstance(self.get(key), list):
            log.warning("As in INFODENS, the bare %s replaces the earlier ones that have arguments.", key)
        super().__setitem__(key, value)


def read_ini(path: Path) -> Ini:
    """Parses an INI file. It warns of unknown keys, and raises a UserError if the file is malformed."""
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

    entries = {}
    for section, keys in _KEYS.items():
        for key, value in sections.get(section, {}).items():
            if key not in keys:
                log.warning("%s: [%s] has no key %r, so it is ignored.", path, section, key)
            elif value and "\n" in value:
                raise UserError(f"{path}: {key!r} is given more than once, or goes on in an indented line.")
            elif value:
                entries[key] = value

    def instances(section: str) -> list[tuple[str, str]]:
        found = [(key, line) for key, value in sections.get(section, {}).items() for line in (value or "").split("\n")]
        for key in {key for key, line in found if not line and sections[section][key]}:
            log.warning(
                "%s: %s also runs once with default arguments. A blank line between repeats adds that.", path, key
            )
        return found

    return Ini(path, entries, instances("Features"), instances("Classifiers"))


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}.")


def parse_arguments(line: str, **defaults: str | float) -> argparse.Namespace:
    """Parses options such as `-ngram 2`. `defaults` gives each option's name, default and type."""
    parser = _Parser(add_help=False)
    for name, default in defaults.items():
        parser.add_argument(f"-{name}", type=type(default), default=default)
    return parser.parse_args(line.split())
