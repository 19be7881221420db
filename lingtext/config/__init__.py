"""Configs as users write them, and their conversion to the typed settings that the rest of lingtext reads."""

from lingtext.config.resolving import defaults, flatten, load, matches, resolve, settings_of, tokenizer_as_in
from lingtext.config.run_identity import default_workdir, identity
from lingtext.config.shipped import shipped_configs

__all__ = [
    "default_workdir",
    "defaults",
    "flatten",
    "identity",
    "load",
    "matches",
    "resolve",
    "settings_of",
    "shipped_configs",
    "tokenizer_as_in",
]
