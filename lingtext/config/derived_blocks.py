"""Derives blocks from the shape of the data: for a pair, for each of several text columns, or for long documents.

The blocks are written into the config, and deriving them again changes nothing.
"""

import re

from lingtext.core.settings import Options, Tree
from lingtext.features import EXTRACTORS
from lingtext.features.pairs import Paired
from lingtext.text.parts import TextColumn

_PAIR_BLOCKS = ("pair_shared", "pair_differences", "pair_overlap")
# A document's pieces share its topic, which n-grams learn first. The commonest words say more about other documents.
_FOR_PIECES = "frequent_words"
# Bigrams of each column took longer, and did no better beside those of the joined text.
_COLUMN_BLOCK = {"orders": (1,), "limit": 500_000, "count_unknown": True}


def derive_blocks(tree: Tree, inherited: Options | None) -> None:
    """Changes a config in place. It keeps the derived blocks among those `inherited` from `start_from`."""
    data, features = tree["data"], tree["features"]
    if inherited is not None:
        features |= {name: dict(block) for name, block in inherited.items() if name == _FOR_PIECES}
        features = {name: block for name, block in features.items() if not _is_derived(block)}
        features |= {name: dict(block) for name, block in inherited.items() if _is_derived(block)}
    if not data["pair"] and any(map(is_paired, features.values())) and len(data["text"]) == 2:
        data["pair"] = data["text"]
    if data["pair"]:
        data["text"] = data["pair"]
    if inherited is None:
        # The pieces of `chunk` are cut from the joined text, and so have no columns.
        are_wanted = tree["extra_blocks"] and len(data["text"]) > 1 and not (data["pair"] or data["chunk"])
        features = _for_columns(features, data["text"] if are_wanted else ())
        features = _for_pair(features, data["pair"]) if data["pair"] else features
        if tree["extra_blocks"] and data["chunk"]:
            features.setdefault(_FOR_PIECES, {"extractor": EXTRACTORS.resolve(_FOR_PIECES)})
    tree["features"] = features


def is_paired(block: Options) -> bool:
    """Returns whether a resolved block compares two texts."""
    return issubclass(EXTRACTORS.classes.get(block["extractor"], object), Paired)


def _is_derived(block: Options) -> bool:
    return is_paired(block) or TextColumn.parse(block.get("text", "")) is not None


def _for_columns(features: Tree, names: tuple[str, ...]) -> Tree:
    """Gives each of these text columns a block unless it has one, and drops the blocks of any other text columns."""
    wanted = [TextColumn.at(name, place, len(names)).spelling for place, name in enumerate(names)]
    features = {
        name: block
        for name, block in features.items()
        if TextColumn.parse(block.get("text", "")) is None or block["text"] in wanted
    }
    for number, (column, spelling) in enumerate(zip(names, wanted, strict=True), 1):
        if not any(block.get("text") == spelling for block in features.values()):
            name = f"column_{column}" if re.fullmatch(r"[A-Za-z]\w{,40}", column, re.ASCII) else f"column_{number}"
            while name.lower() in map(str.lower, features):
                name += "_"
            features[name] = _COLUMN_BLOCK | {"extractor": EXTRACTORS.resolve("ngrams"), "text": spelling}
    return features


def _for_pair(features: Tree, names: tuple[str, ...]) -> Tree:
    """Adds the usual blocks, unless the config has blocks for pairs, and makes its vectors compare the texts."""
    if not any(map(is_paired, features.values())):
        features = {name: {"extractor": EXTRACTORS.resolve(name)} for name in _PAIR_BLOCKS} | features
    for name, block in features.items():
        if not block.get("text") and (paired := f"pair_{block['extractor']}") in EXTRACTORS.classes:
            features[name] = block | {"extractor": paired}
    return {name: block | {"names": names} if is_paired(block) else block for name, block in features.items()}
