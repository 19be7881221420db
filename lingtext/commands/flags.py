"""What the verbs share in turning flags into settings."""

from collections.abc import Sequence
from typing import Any, TypeVar

from ml_collections import ConfigDict

from lingtext import config as configs
from lingtext.errors import UserError

T = TypeVar("T")


def required(value: T | None, flag: str) -> T:
    if not value:
        raise UserError(f"This command needs --{flag}. See lingtext --help.")
    return value


def config_from(config: str | None, overrides: dict[str, Any], plugins: str | None, **data: str | None) -> ConfigDict:
    """`data` holds the flags that are short for keys of the config's `data` group."""
    given: dict[str, object] = {f"data.{key}": value for key, value in data.items() if value is not None}
    if "data.train" in given:  # the config's test sets belong to its own training data
        given = {"data.dev": "", "data.test": "", "data.more_tests": {}} | given
        config = config or "default"
    if plugins:
        given["plugins"] = plugins
    return configs.load(required(config, "config"), given | overrides)


def listed(flag: str | None, default: Sequence[str] = ()) -> Sequence[str]:
    return [item.strip() for item in flag.split(",")] if flag else default
