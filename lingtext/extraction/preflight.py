"""Fetches every published file that extraction will read, so that a missing one is reported before any long work."""

import itertools

from lingtext.core.settings import Settings
from lingtext.data.resources import Resource, fetch_all
from lingtext.data.sources import Source
from lingtext.data.splits import sources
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
        files += itertools.chain(
            *map(Toolbox(settings).files_to_fetch, Pipeline(settings.text, settings.features).needs)
        )
    return list({file.path: file for file in files}.values())
