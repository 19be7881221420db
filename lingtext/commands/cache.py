"""lingtext cache: shows what the cache folder holds, and clears it."""

from lingtext.commands.flags import CacheFlags
from lingtext.commands.terminal import aligned
from lingtext.core.cache import cache_dir
from lingtext.core.eviction import usage


def run(flags: CacheFlags) -> None:
    found = usage(cache_dir(), bool(flags.clear))
    print(f"The cache is {found.folder}\n")
    sizes = found.sizes | {"in all": sum(found.sizes.values()), "limit": found.limit}
    print(aligned([[kind, _megabytes(size)] for kind, size in sizes.items()]), end="\n\n")
    if flags.clear:
        print(f"Cleared {_megabytes(found.freed)}.", *["The rest is in use or read-only."] * bool(found.sizes))
    if found.downloads:
        print(f"The folders data and downloads hold another {_megabytes(found.downloads)}, which is never removed.")
    if not flags.clear:
        print("LINGTEXT_MAX_CACHE_GB sets the limit, and `lingtext cache --clear` empties the cache.")


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"
