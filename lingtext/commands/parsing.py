"""Turns the words of a command line into a verb and its typed flags."""

import itertools
import os
import shlex
from collections.abc import Callable, Sequence

from absl import flags as absl_flags

from lingtext.commands.flags import FLAGS, Flags
from lingtext.core.errors import UserError, notice

_FILE_FLAGS = ("train", "dev", "test", "input")

_DEFINE_BY_TYPE: dict[object, Callable[..., absl_flags.FlagHolder]] = {
    int | None: absl_flags.DEFINE_integer,
    float | None: absl_flags.DEFINE_float,
    bool | None: absl_flags.DEFINE_boolean,
    list[str] | None: absl_flags.DEFINE_multi_string,
}


def parse(argv: Sequence[str]) -> tuple[str, Flags]:
    """Returns the verb and its flags. `argv` starts with the program's name, and the default verb is `train`."""
    overrides, words = _take_overrides(argv)
    words = _join_expanded_patterns(words)
    # Flags may come before the verb, so those of every verb are defined. A name has one type in all of them.
    values = absl_flags.FlagValues()
    types = {name: field.type for declaration in FLAGS.values() for name, field in declaration.declared().items()}
    for name, kind in types.items():
        _DEFINE_BY_TYPE.get(kind, absl_flags.DEFINE_string)(name, None, "", flag_values=values)
    try:
        verb, *files = values(words)[1:] or ["train"]
    except absl_flags.Error as error:
        raise UserError(f"{error}. See lingtext --help.") from None
    if verb not in FLAGS:
        raise UserError(f"Unknown command {verb!r}. The commands are {', '.join(FLAGS)}.")

    declaration = FLAGS[verb]
    given = {name: values[name].value for name in values if values[name].present}
    prefix = declaration.OVERRIDES
    stray = [] if declaration.FILES else list(files)
    stray += [f"--{name}" for name in given if name not in declaration.declared()]
    stray += [f"--config.{key}" for key in overrides if prefix is None or not key.startswith(prefix)]
    if stray:
        raise UserError(f"{verb} does not take {stray[0]}. See lingtext {verb} --help.")
    for name in (name for name in _FILE_FLAGS if values[name].present > 1):
        notice(
            f"--{name} is given more than once, and only the last is read. Several files go as --{name} a.csv b.csv."
        )
    return verb, declaration(tuple(files), overrides, **given)


def _take_overrides(argv: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Returns the values of `--config.KEY=VALUE` and `--config.KEY VALUE` by key, and the remaining words."""
    overrides, rest, words = {}, [], iter(argv)
    for word in words:
        if word.startswith("--config."):
            key, equals, value = word.removeprefix("--config.").partition("=")
            overrides[key] = value if equals else next(words, "--")
            if not equals and overrides[key].startswith("--"):
                raise UserError(f"{word} needs a value, as in {word}=VALUE.")
        else:
            rest.append(word)
    return overrides, rest


def _join_expanded_patterns(words: list[str]) -> list[str]:
    """Turns `--input a.csv b.csv`, which is what the shell makes of `--input *.csv`, into one value."""

    def is_file(word: str) -> bool:
        return not word.startswith("-") and word not in FLAGS and os.path.exists(word)

    joined = []
    while words:
        word, *words = words
        flag, equals, value = word.partition("=")
        if flag.startswith("-") and flag.lstrip("-") in _FILE_FLAGS:
            given = [value, *words] if equals else words
            if len(paths := list(itertools.takewhile(is_file, given))) > 1:
                word, words = f"{flag}={shlex.join(paths)}", given[len(paths) :]
        joined.append(word)
    return joined
