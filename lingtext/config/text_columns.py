"""Derives blocks from the data's text columns, such as those that compare the two texts of a pair.

The blocks are written into the config, and deriving them again changes nothing.
"""

from lingtext.core.settings import Options, Tree
from lingtext.features import EXTRACTORS
from lingtext.features.pairs import Paired
from lingtext.text.parts import TextColumn

_PAIR_BLOCKS = ("pair_shared", "pair_differences", "pair_overlap")


def derive_blocks(tree: Tree, inherited: Options | None) -> None:
    """Changes a config in place. It keeps the derived blocks among those `inherited` from `start_from`."""
    data, features = tree["data"], tree["features"]
    if inherited is not None:
        features = {name: block for name, block in features.items() if not _is_derived(block)}
        features |= {name: dict(block) for name, block in inherited.items() if _is_derived(block)}
    if not data["pair"] and any(map(is_paired, features.values())) and len(data["text"]) == 2:
        data["pair"] = data["text"]
    if data["pair"]:
        data["text"] = data["pair"]
    if inherited is None and data["pair"]:
        features = _for_pair(features, data["pair"])
    tree["features"] = features


def is_paired(block: Options) -> bool:
    """Returns whether a resolved block compares two texts."""
    return issubclass(EXTRACTORS.classes.get(block["extractor"], object), Paired)


def _is_derived(block: Options) -> bool:
    return is_paired(block) or TextColumn.parse(block.get("text", "")) is not None


def _for_pair(features: Tree, names: tuple[str, ...]) -> Tree:
    """Adds the usual blocks, unless the config has blocks for pairs, and makes its vectors compare the texts."""
    if not any(map(is_paired, features.values())):
        features = {name: {"extractor": EXTRACTORS.resolve(name)} for name in _PAIR_BLOCKS} | features
    for name, block in features.items():
        if not block.get("text") and (paired := f"pair_{block['extractor']}") in EXTRACTORS.classes:
            features[name] = block | {"extractor": paired}
    return {name: block | {"names": names} if is_paired(block) else block for name, block in features.items()}
