"""Spells out what a run's files imply, so that its saved settings say it: the keys of its splits, and label names."""

from lingtext.core.errors import UserError, notice
from lingtext.core.names import some_of
from lingtext.core.overrides import changed
from lingtext.core.settings import Settings, Tree
from lingtext.data import label_names
from lingtext.data.sources import Source
from lingtext.data.splits import sources
from lingtext.evaluation.labels import number_of
from lingtext.files.json_keys import tables_of_splits
from lingtext.files.path_names import splits_in
from lingtext.files.table import MissingColumn


def spelt_out(settings: Settings) -> Settings:
    """Returns the settings with all that is `implied`."""
    return changed(settings, changes) if (changes := implied(settings)) else settings


def implied(settings: Settings) -> Tree:
    """Returns changes by dotted key: the keys of the splits in a JSON file, and the number of each label's name."""
    changes: Tree = _keyed_sources(settings)
    if settings.data.label_names:
        labelled = [source for source in sources(changed(settings, changes)).values() if source.label]
        changes["data.label_names"] = numbered = label_names.with_numbers(settings, labelled)
        names = {int(number): name for number, name in (item.split("=", 1) for item in numbered)}
        if (number := number_of(settings.data.none_label)) in names:
            changes["data.none_label"] = names[number]
    return changes


def _keyed_sources(settings: Settings) -> dict[str, str]:
    """Returns the new value of each split's setting. The file of data.train also gives the splits that are unset."""
    data, dialect = settings.data, Source.under(settings, "").dialect
    given, found = {"train": data.train, "dev": data.dev, "test": data.test}, {}
    is_drawn = {"dev": data.split, "test": data.split or data.test_share or data.fold}
    for name in dict.fromkeys(filter(None, given.values())):
        if not (keys := list(tables_of_splits(name, dialect))):
            continue
        used = {}
        for split, named in given.items():
            own = [key for key in keys if splits_in(key) == {split}]
            if named == name and not own:
                raise UserError(f"{name} has no key for {split} among {some_of(keys)}. Name one, as in {name}:KEY.")
            if not named and name == data.train and not is_drawn[split]:
                own = [key for key in own if _has_labels(Source.under(settings, f"{name}:{key}"))]
            elif named != name:
                continue
            if own:
                used[split], found[f"data.{split}"] = own, f"{name}:{'+'.join(own)}"
        listed = ", ".join(f"{'+'.join(own)!r} as {split}" for split, own in used.items())
        message = f"{name}: reading the keys {listed}."
        elsewhere = [key for named in given.values() for key in named.removeprefix(f"{name}:").split("+")]
        if left := [key for key in keys if key not in sum(used.values(), elsewhere)]:
            message += f" Not read: {some_of(left, 20)}. To choose the keys, give them as in {name}:KEY+KEY."
        notice(message)
    return found


def _has_labels(source: Source) -> bool:
    """Returns whether any row has a label, since a test set is often published without them."""
    try:
        return any(set(table["label"].unique().to_pylist()) - {""} for table in source.tables())
    except MissingColumn:
        return False
