"""The 100,000 tweets of TweetEval's emoji task, each labelled by the emoji that it held."""

from collections.abc import Iterator

from lingtext.core.storage import numbered_lines
from lingtext.data.resources import Resource, catalogue, fetch

# The label files hold indices into this tuple.
LABELS = (
    *("red heart", "heart eyes", "tears of joy", "two hearts", "fire", "smiling eyes", "sunglasses", "sparkles"),
    *("blue heart", "kiss", "camera", "US flag", "sun", "purple heart", "wink", "hundred points", "beaming"),
    *("Christmas tree", "camera with flash", "wink with tongue"),
)
_PARTS = {"train": ["train"], "dev": ["val"], "test": ["test"], "all": ["train", "val", "test"]}
SPLITS = tuple(_PARTS)


def resources(split: str) -> list[Resource]:
    return [catalogue()[f"tweeteval-emoji/{part}_{kind}.txt"] for part in _PARTS[split] for kind in ("text", "labels")]


def is_sample(split: str) -> bool:
    return False


def read(split: str) -> Iterator[tuple[str, str]]:
    files = (numbered_lines(fetch(resource)) for resource in resources(split))
    for texts, labels in zip(files, files, strict=True):
        yield from ((text, LABELS[int(label)]) for (_, text), (_, label) in zip(texts, labels, strict=True))
