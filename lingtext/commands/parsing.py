"""Turns the words of a command line into a verb and its typed flags."""

from collections.abc import Callable, Sequence

from absl import flags as absl_flags

from lingtext.commands.flags import FLAGS, Flags
from lingtext.core.errors import UserError

_DEFINE_BY_TYPE: dict[object, Callable[..., absl_flags.FlagHolder]] = {
    int | None: absl_flags.DEFINE_integer,
    float | None: absl_flags.DEFINE_float,
    bool | None: absl_flags.DEFINE_boolean,
    list[str] | None: absl_flags.DEFINE_multi_string,
}


def parse(argv: Sequence[str]) -> tuple[str, Flags]:
    """Returns the verb and its flags. `argv` starts with the program's name, and the default verb is `train`."""
    overrides, words = _take_overrides(argv)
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
