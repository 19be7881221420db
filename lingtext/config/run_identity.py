"""Which settings identify a run, and the default work folder that is named after them."""

import fnmatch
from pathlib import Path

from ml_collections import ConfigDict

from lingtext.config.resolving import flatten, settings_of
from lingtext.core.settings import RESUMABLE, Settings, Tree
from lingtext.core.storage import digest


def identity(config: ConfigDict | Settings) -> Tree:
    """Returns the settings that must not change when a run resumes, by dotted key."""
    flat = flatten(config.to_dict())
    return {key: flat[key] for key in flat if not any(fnmatch.fnmatchcase(key, pattern) for pattern in RESUMABLE)}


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
    defaults = identity(settings_of(classes | {"model": {"blocks": blocks}}))
    changed = {key: value for key, value in identity(settings).items() if defaults.get(key) != value}
    return f"runs/{Path(name).stem}-{digest([classes, changed])[:8]}"
