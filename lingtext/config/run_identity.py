"""Which settings identify a run, and the default work folder that is named after them."""

from pathlib import Path

from ml_collections import ConfigDict

from lingtext.config.resolving import flatten, matches, settings_of
from lingtext.core.names import LONGEST_NAME
from lingtext.core.settings import RESUMABLE, Settings, Tree
from lingtext.core.storage import digest


def identity(settings: Settings) -> Tree:
    """Returns the settings that must not change when a run resumes, by dotted key."""
    return {key: value for key, value in flatten(settings.to_dict()).items() if not matches(key, RESUMABLE)}


def default_workdir(name: str, config: ConfigDict | Settings) -> str:
    """Returns `runs/NAME-DIGEST` for a config.

    Only what differs from the defaults goes into the digest, so a later version's new keys do not rename the folder.
    """
    settings = settings_of(config, import_plugins=False)
    classes = {
        group: {block: {key: options[key]} for block, options in getattr(settings, group).items()}
        for group, key in (("features", "extractor"), ("heads", "head"))
    }
    blocks: Tree = {block: {} for block in settings.model.blocks}
    # The tokenizer is named with its version, so that a run whose texts are normalised gets another folder.
    defaults = identity(settings_of(classes | {"model": {"blocks": blocks}, "text": {"tokenizer": "tweet.v1"}}))
    changed = {key: value for key, value in identity(settings).items() if defaults.get(key) != value}
    stem = Path(name).stem.encode(errors="replace")[:LONGEST_NAME].decode(errors="ignore")
    return f"runs/{stem}-{digest([classes, changed])[:8]}"
