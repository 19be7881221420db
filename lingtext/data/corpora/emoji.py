"""The 100,000 tweets of TweetEval's emoji task, as unlabelled text."""

from collections.abc import Iterator

from lingtext.data.resources import Resource, catalogue, fetch
from lingtext.storage import numbered_lines

LABELS = ()
SPLITS = ("all",)


def resources(split: str) -> list[Resource]:
    return [catalogue()[f"tweeteval-emoji/{part}_text.txt"] for part in ("train", "val", "test")]


def is_sample(split: str) -> bool:
    return False


def read(split: str) -> Iterator[tuple[str, str]]:
    for resource in resources(split):
        yield from ((line, "") for _, line in numbered_lines(fetch(resource)))
