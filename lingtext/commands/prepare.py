"""lingtext prepare: downloads and extracts, so that training can start at once and offline."""

from lingtext.commands.arguments import settings_from
from lingtext.commands.flags import PrepareFlags
from lingtext.workflow.run import prepare


def run(flags: PrepareFlags) -> None:
    store = prepare(settings_from(flags))
    for name, split in store.splits.items():
        print(f"{name}: {len(split.labels):,} rows")
    print(f"Features are in {store.folder}")
