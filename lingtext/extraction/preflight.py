"""Fetches every published file that extraction will read, so that a missing one is reported before any long work."""

import itertools
import json
from collections.abc import Iterable

from lingtext.core.settings import Settings
from lingtext.data.resources import Resource, fetch_all
from lingtext.data.sources import Source
from lingtext.data.splits import sources
from lingtext.data.tool_files import lexicon_files, tagger_files
from lingtext.extraction.outside import outside_sources
from lingtext.extraction.tools import Toolbox
from lingtext.features.pipeline import Pipeline


def fetch_inputs(settings: Settings) -> None:
    """Downloads and checks the files of `published_inputs`. One error names all that could not be fetched."""
    fetch_all(published_inputs(settings))


def row_sources(settings: Settings) -> list[Source]:
    """Returns the source of each split, and those of the rows for pretraining and distillation."""
    return [*sources(settings).values(), *itertools.chain(*outside_sources(settings).values())]


def published_inputs(settings: Settings) -> list[Resource]:
    """Returns the published files behind a config's rows, and behind those of its tools that are not yet cached."""
    files = [file for source in row_sources(settings) for file in source.resources()]
    if not settings.start_from:  # an earlier model brings its own tools
        for need in Pipeline(settings.text, settings.features).needs:
            if (tool_files := _files_of_tool(settings, need)) and not Toolbox(settings).is_cached(need):
                files += tool_files
    return list({file.path: file for file in files}.values())


def _files_of_tool(settings: Settings, need: str) -> list[Resource]:
    kind, _, name = need.partition(":")
    if kind in ("lexicon", "tags"):
        files = (lexicon_files if kind == "lexicon" else tagger_files)(name)[1]
        return [file for file in files if isinstance(file, Resource)]
    texts: Iterable[str] = ()
    if kind == "vectors":
        options = settings.vectors.to_dict() | json.loads(name or "{}")
        texts = options["texts"] if options["source"] == "skipgram" else ()
    elif kind in ("language_model", "texts"):
        options = json.loads(name)
        texts = () if options.get("arpa") else options["texts"]
    return [file for text in texts for file in Source(text).resources()]
