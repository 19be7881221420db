"""lingtext prepare: downloads and extracts, so that training can start at once and offline."""

from lingtext.commands.flags import config_from
from lingtext.workflow.run import prepare


def run(config: str | None, overrides: dict[str, str], **data: str | None) -> None:
    store = prepare(config_from(config, overrides, **data))
    for name, split in store.splits.items():
        print(f"{name}: {len(split.labels):,} rows")
    print(f"Features are in {store.folder}")
