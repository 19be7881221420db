"""lingtext features: lists what is registered, or exports a config's features."""

import contextlib
import dataclasses
import inspect
import itertools
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from lingtext import config as configs
from lingtext.commands.arguments import required, settings_from
from lingtext.commands.flags import FeaturesFlags, listed
from lingtext.core.errors import UserError, notice
from lingtext.core.names import check_file_name
from lingtext.core.plugins import import_packages
from lingtext.core.registry import Registry
from lingtext.core.settings import Settings, Task
from lingtext.core.stores import AnyPath, StorePath, path_of
from lingtext.data.relatives import with_column_if_present
from lingtext.data.splits import PARTS, sources
from lingtext.extraction.store import Store
from lingtext.features import EXTRACTORS
from lingtext.features.exports import FORMATS, Csv, Format, Table, describe, write_keys
from lingtext.features.values import side_by_side
from lingtext.files.outputs import check_output, writing_output
from lingtext.heads import HEADS
from lingtext.text.arpa import write_arpa
from lingtext.text.chunks import documents_of
from lingtext.text.language_model import LanguageModel
from lingtext.text.needs import NeedKind
from lingtext.text.sentences import SPLITTERS
from lingtext.text.tagger import TAGGERS
from lingtext.text.tokenizers import TOKENIZERS
from lingtext.workflow.run import prepare


def run(flags: FeaturesFlags) -> None:
    if not (flags.format or flags.output or flags.train):
        overrides = ({"plugins": flags.plugins} if flags.plugins else {}) | flags.overrides
        # Resolving a config imports its plug-ins, which then appear in the list.
        if flags.config:
            configs.load(flags.config, overrides)
        else:
            configs.resolve({}, overrides)
        print(_catalogue())
        return
    prefix, formats = required(flags.output, "output"), listed(flags.format) or ["npz"]
    # Nothing is trained, so no rows need be held out.
    settings = settings_from(flags, {"data.dev_share": "0", "heads": {}})
    writers = [FORMATS[name]() for name in formats if name != "arpa"]
    for writer in writers:
        if settings.task == Task.MULTILABEL and not writer.takes_multilabel:
            raise UserError(f"A {writer.suffix} file holds one label for each row, so it cannot be multilabel.")

    def paths(splits: Collection[str]) -> list[AnyPath]:
        endings = [f".{split}{writer.suffix}" for split in splits for writer in writers]
        endings += [".columns.json", *(f".{split}.rows.csv" for split in splits)] if writers else []
        return [_named(prefix, ending) for ending in endings]

    # Checked now, since extraction may take minutes, and again once it is known which splits and blocks there are.
    for path in paths(["train", *settings.data.more_tests]):
        check_file_name("--output", path.name)
        check_output(path, "features")
    store = prepare(settings)
    models = _language_models(store) if "arpa" in formats else {}
    for path in [*paths(store.splits), *(_named(prefix, f".{name}.arpa") for name in models)]:
        check_output(path, "features")
    if writers:
        _export(settings, store, writers, prefix)
    for name, model in models.items():
        with _written(prefix, f".{name}.arpa") as draft:
            write_arpa(model, draft)


def _named(prefix: str, ending: str) -> AnyPath:
    """Returns the path whose name is the prefix and then `ending`. A URL's options stay at its end."""
    path = path_of(prefix)
    return path.parent / f"{path.name}{ending}" if isinstance(path, StorePath) else path_of(prefix + ending)


@contextlib.contextmanager
def _written(prefix: str, ending: str) -> Iterator[Path]:
    """Yields the draft of one exported file, and prints the file's name once it is written."""
    with writing_output(path := _named(prefix, ending), "features") as draft:
        yield draft
    print(path)


def _export(settings: Settings, store: Store, writers: Sequence[Format], prefix: str) -> None:
    for writer in writers:
        writer.check(sum(len(split.labels) for split in store.splits.values()), store.blocks, settings.limits.to_dict())
    extractors = store.pipeline().extractors
    columns = [(name, settings.features[name]["extractor"], c) for name in extractors for c in extractors[name].columns]
    names = [f"{block}:{column}" for block, _, column in columns]
    # The classes have the same numbers in every file, even where a test set has labels that train lacks.
    classes = store.labels + sorted({label for labels in store.unseen.values() for label in labels})
    for split, features in store.splits.items():
        matrix = side_by_side(list(map(features.matrix, store.blocks)))
        table = Table.of(matrix, names, features.labels, store.labels_of(split), classes if store.labels else None)
        table = dataclasses.replace(table, keys=_keys_of(settings, store, split))
        for writer in writers:
            with _written(prefix, f".{split}{writer.suffix}") as draft:
                writer.write(draft, table)
        if table.keys and not all(isinstance(writer, Csv) for writer in writers):
            with _written(prefix, f".{split}.rows.csv") as draft:
                write_keys(draft, table)
    with _written(prefix, ".columns.json") as draft:
        describe(draft, columns, classes if store.labels else None)


def _keys_of(settings: Settings, store: Store, split: str) -> dict[str, list[str]]:
    """Returns the id, the document's file and the group of each exported row, as far as the data has them."""
    named, keys = sources(settings), {}
    source, data = named.get(split, named["train"]), settings.data
    is_drawn = source is named["train"]
    if is_drawn and data.deduplicate:
        notice("With data.deduplicate, the rows of train are exported without their ids and groups.")
        return {}
    for name in filter(None, dict.fromkeys(["id", "file" * source.is_documents, data.group])):
        own = with_column_if_present(source, name)
        tables = own.labelled() if own.label else own.tables()
        cells = [cell for table in tables for cell in table.columns[2].to_pylist()] if own.columns else []
        if cells and is_drawn and store.parts is not None:
            cells = list(itertools.compress(cells, store.parts == PARTS[split]))
        if any(cells):  # each piece of a document repeats its cells
            rows = documents_of(store.pieces[split]) if store.pieces else range(len(store.splits[split].labels))
            keys[name] = [cells[row] for row in rows]
    return keys


def _language_models(store: Store) -> dict[str, LanguageModel]:
    """Returns the language model of each block that has one, by the block's name."""
    pipeline = store.pipeline()
    models = {
        name: pipeline.annotators[need].model
        for name, needs in pipeline.needs_of.items()
        for need in needs
        if need.kind == NeedKind.LANGUAGE_MODEL
    }
    if not models:
        raise UserError("The format arpa is for language_model blocks, and this config has none.")
    return models


def _catalogue() -> str:
    """Returns a list of every registered class, with its summary and its options."""
    import_packages()
    lines = []
    registries: Sequence[Registry] = (EXTRACTORS, HEADS, TOKENIZERS, TAGGERS, SPLITTERS, FORMATS)
    for registry in registries:
        lines.append(f"{registry.kind.capitalize()}s")
        if registry is TAGGERS:
            lines.append(f"  {'ark, penn, universal':24}Trained on first use. A file of tagged text will also do.")
        if registry is SPLITTERS:
            lines.append(f"  {'en, de, ...':24}The rules of sentencex for that language.")
        for name, cls in sorted(registry.classes.items()):
            summary = inspect.cleandoc(cls.__doc__ or "").partition("\n")[0]
            summary = "" if summary.startswith(f"{cls.__name__}(") else summary  # a dataclass's generated docstring
            lines.append(f"  {name:23} {f'[{cls.kind}] ' if registry is EXTRACTORS else ''}{summary}")
            if dataclasses.is_dataclass(cls) and (
                options := [f.name for f in dataclasses.fields(cls) if not f.kw_only]
            ):
                lines.append(f"  {'':24}options: {', '.join(options)}")
        lines.append("")
    return "\n".join(lines[:-1])
