"""Turns the words of a command line into a verb and its typed flags, and prints `--help`."""

import argparse
import difflib
import functools
import os
import re
import shlex
import textwrap
from collections.abc import Sequence
from typing import Any, NoReturn

from absl.flags import argparse_flags

from lingtext.commands.flags import FLAGS, Flags
from lingtext.core.errors import UserError
from lingtext.core.version import __version__

_FILE_FLAGS = ("train", "dev", "test", "input")
_ON_BY_DEFAULT = ("quotes", "escape_formulas")
_CONVERTERS: dict[object, type] = {int | None: int, float | None: float}
_OVERRIDE = "--config."
# Each flag's type, which is the same in every verb that has the flag.
_TYPES = {name: field.type for flags in FLAGS.values() for name, field in flags.declared().items()}


def parse(argv: Sequence[str]) -> tuple[str, Flags]:
    """Returns the verb and its flags. `argv` starts with the program's name, and the default verb is `train`.

    Raises:
        UserError: The command line has a mistake.
        SystemExit: It asked for help or for the version, which has been printed.
    """
    verb, words = _take_verb(argv[1:] or ["--help"])
    wants_help = bool({"--help", "-h"} & set(words))
    parser = _Parser(
        prog="lingtext",
        usage="lingtext [VERB] [FLAGS]",
        description="Trains text classifiers on learned and engineered features together, and predicts with them.",
        epilog="Each verb has help of its own, as in: lingtext predict --help\nTo begin: lingtext --config=demo",
    )
    verbs = parser.add_subparsers(title="verbs", metavar="lingtext VERB", prog="lingtext")
    parsers = {name: verbs.add_parser(name, help=flags.__doc__) for name, flags in FLAGS.items()}
    if wants_help and not verb:
        parser.parse_args(["--help"])
    declaration = FLAGS[name := verb or "train"]
    _declare(parsers[name], declaration, words)
    if wants_help:
        _describe(parsers[name], name)
    found, others = parser.parse_known_args([name, *(["--help"] if wants_help else _with_files_apart(words))])

    for word in others:
        if word.startswith("-") or not declaration.FILES:
            raise UserError(_stray(word.partition("=")[0], verb))
    given = vars(found)
    overrides = {key.removeprefix("config."): given.pop(key) for key in list(given) if key.startswith("config.")}
    for flag in given.keys() & _FILE_FLAGS:
        given[flag] = _as_one_source(flag, list(dict.fromkeys(given[flag])))
    return name, declaration(tuple(others), overrides, **given)


class _Parser(argparse_flags.ArgumentParser):
    """Raises a UserError for a mistake, and leaves a flag that is not given out of its result."""

    def __init__(self, **options: Any) -> None:
        super().__init__(
            inherited_absl_flags=None,  # those of JAX and other libraries
            add_help=False,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
            formatter_class=functools.partial(argparse.RawDescriptionHelpFormatter, max_help_position=32),
            **options,
        )
        self.add_argument("-h", "--help", action="help", help=argparse.SUPPRESS)
        self.add_argument("--version", action="version", version=f"lingtext {__version__}", help=argparse.SUPPRESS)

    def error(self, message: str) -> NoReturn:
        message = re.sub(r"(\S+): expected (at least )?one argument", r"\1 needs a value, as in \1=VALUE", message)
        raise UserError(f"{message.removeprefix('argument ')}. See {self.prog} --help.")


class _Once(argparse.Action):
    """Stores a flag's value, or a switch's constant, and refuses a second one."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: object, flag: str | None = None) -> None:
        if hasattr(namespace, self.dest):
            parser.error(f"--{self.dest} is given more than once, but takes one value")
        setattr(namespace, self.dest, self.const if self.nargs == 0 else value)


def _take_verb(words: Sequence[str]) -> tuple[str | None, list[str]]:
    """Returns the verb, if there is one, and the other words. A flag's value is never taken for the verb."""
    for at, (previous, word) in enumerate(zip(["", *words], words, strict=False)):
        takes_value = _TYPES.get(previous.removeprefix("--"), bool | None) != bool | None or _OVERRIDE in previous
        if word in FLAGS and not (previous.startswith("--") and "=" not in previous and takes_value):
            return word, [*words[:at], *words[at + 1 :]]
    return None, list(words)


def _with_files_apart(words: Sequence[str]) -> list[str]:
    """Turns `--input=a.csv b.csv` into `--input a.csv b.csv`, since argparse takes one value only after an `=`."""
    apart = []
    for word in words:
        flag, equals, value = word.partition("=")
        is_file = equals and flag.removeprefix("--") in _FILE_FLAGS and flag[0] == "-" and not value.startswith("-")
        apart += [flag, value] if is_file else [word]
    return apart


def _as_one_source(flag: str, names: Sequence[str]) -> str:
    """Joins the names of several files into one value, which `lingtext.files.expand` splits again."""
    if len(names) == 1:
        return names[0]
    for name in names:
        if re.fullmatch(r"-|\w+:(?!//).*", name) and not os.path.exists(name):  # standard input, or a corpus
            raise UserError(f"--{flag} can join several files, but {name} is not one, and must be given alone.")
    return shlex.join(names)


def _declare(parser: argparse.ArgumentParser, declaration: type[Flags], words: Sequence[str]) -> None:
    """Adds a verb's flags to its parser, and each `--config.KEY` among the words that the verb takes."""
    add = parser.add_argument_group("flags").add_argument
    for name, field in declaration.declared().items():
        placeholder, meaning = field.metadata["placeholder"], field.metadata["meaning"].replace("%", "%%")
        if field.type == bool | None:
            for flag, value in ((f"--{name}", True), (f"--no{name}", False)):
                shown = argparse.SUPPRESS if value == (name in _ON_BY_DEFAULT) else meaning
                add(flag, dest=name, action=_Once, nargs=0, const=value, help=shown)
        elif name in _FILE_FLAGS:
            add(f"--{name}", action="extend", nargs="+", metavar=(placeholder, "FILE"), help=meaning)
        elif field.type == list[str] | None:
            add(f"--{name}", action="append", metavar=placeholder, help=meaning)
        else:
            kind = _CONVERTERS.get(field.type, str)
            add(f"--{name}", action=_Once, type=kind, metavar=placeholder, help=meaning)
    if (prefix := declaration.OVERRIDES) is not None:
        meaning = "Changes one key of the config, as in --config.text.lowercase=false."
        meaning = "Changes a limit on the input, such as text_characters." if prefix else meaning
        add(shown := f"{_OVERRIDE}{prefix}KEY", action=_Once, metavar="VALUE", help=meaning)
        for flag in {word.partition("=")[0] for word in words if word.startswith(_OVERRIDE + prefix)} - {shown}:
            add(flag, dest=flag.removeprefix("--"), action=_Once, help=argparse.SUPPRESS)


def _describe(parser: argparse.ArgumentParser, verb: str) -> None:
    """Gives a verb's help its summary and an example. That of `train` also lists the configs."""
    declaration = FLAGS[verb]
    parser.usage = " ".join(filter(None, [parser.prog, declaration.FILES, "[FLAGS]"]))
    parser.description = f"{textwrap.fill(declaration.__doc__ or '', 78)}\n\nexample:\n  {declaration.EXAMPLE}"
    if verb == "train":
        from lingtext.config import shipped_configs  # imports NumPy and Numba, which the other pages do without

        group = parser.add_argument_group("configs")
        for name, summary in shipped_configs().items():  # they are only listed, since help ends the parsing
            group.add_argument(name, nargs="?", help=summary.replace("%", "%%"))


def _stray(word: str, verb: str | None) -> str:
    """Returns the message for a word that the verb's parser did not take."""
    if not (verb or word.startswith("-")):
        return f"Unknown command {word!r}. The commands are {', '.join(FLAGS)}."
    verb, name = verb or "train", word.lstrip("-")
    if not word.startswith("-") or word.startswith(_OVERRIDE) or (word.startswith("--") and name in _TYPES):
        return f"{verb} does not take {word}. See lingtext {verb} --help."
    close = difflib.get_close_matches(name, FLAGS[verb].declared(), n=1)
    advice = f"Did you mean --{close[0]}?" if close else f"See lingtext {verb} --help."
    return f"Unknown command line flag {name!r}. {advice}"
