"""Gets every published file that extraction will read, so that a missing one shows before any long work."""

import json
from collections.abc import Iterable

from ml_collections import ConfigDict

from lingtext.cache import cache_dir, is_sound
from lingtext.data.outside import outside_sources
from lingtext.data.resources import Resource, fetch_all
from lingtext.data.sources import Source
from lingtext.data.splits import sources
from lingtext.data.tool_files import lexicon_files, tagger_files
from lingtext.data.tools import Toolbox
from lingtext.features.pipeline import Pipeline

# The folders of the cache in which the toolbox keeps each kind of tool.
_CACHED_IN = {"lexicon": "lexicons", "tags": "taggers", "vectors": "vectors"}


def fetch_inputs(config: ConfigDict) -> None:
    """Downloads and checks the files of `published_inputs`. One error names all that cannot be had."""
    fetch_all(published_inputs(config))


def published_inputs(config: ConfigDict) -> list[Resource]:
    """Returns the published files behind a config's rows, and behind those of its tools that are not yet cached."""
    rows = [*sources(config).values(), *(source for group in outside_sources(config).values() for source in group)]
    files = _files_of_sources(rows)
    if not config.start_from:  # an earlier model brings its own tools
        for need in Pipeline(config.text, config.features).needs:
            if (own := _files_of_tool(config, need)) and not _is_cached(config, need):
                files += own
    return list({file.path: file for file in files}.values())


def _files_of_sources(named: Iterable[Source]) -> list[Resource]:
    return [file for source in named for file in source.resources()]


def _files_of_tool(config: ConfigDict, need: str) -> list[Resource]:
    kind, _, name = need.partition(":")
    if kind in ("lexicon", "tags"):
        files = (lexicon_files if kind == "lexicon" else tagger_files)(name)[1]
        return [file for file in files if isinstance(file, Resource)]
    texts: Iterable[str] = ()
    if kind == "vectors":
        options = config.vectors.to_dict() | json.loads(name or "{}")
        texts = options["texts"] if options["source"] == "skipgram" else ()
    elif kind in ("language_model", "texts"):
        options = json.loads(name)
        texts = () if options.get("arpa") else options["texts"]
    return _files_of_sources(Source.under(config, text, labelled=False) for text in texts)


def _is_cached(config: ConfigDict, need: str) -> bool:
    folder = _CACHED_IN.get(need.partition(":")[0])
    return folder is not None and is_sound(cache_dir() / folder / Toolbox(config).digest(need))
