"""SemEval message polarity, 2013 to 2017."""

import re
from collections.abc import Iterator

from lingtext.core.storage import numbered_lines
from lingtext.data.resources import Resource, catalogue, fetch

LABELS = ("negative", "neutral", "positive")

_YEARS = ("2013train", "2013dev", "2015test", "2016train", "2016dev", "2016devtest", "2016test")
_FILES = {name: f"semeval/twitter-{name}-A.txt" for name in _YEARS}
_FILES["2017test"] = "semeval/SemEval2017-task4-test.subtask-A.english.txt"

# The 2014 task scored five sets from one pair of files, the only complete copy of the 2013 test.
_TASK9_FILES = [f"semeval/SemEval2014-task9-test-B-{part}.txt" for part in ("input", "gold")]
_TASK9 = {
    "2013test": "Twitter2013",
    "2014test": "Twitter2014",
    "2014sarcasm": "Twitter2014Sarcasm",
    "sms": "SMS2013",
    "livejournal": "LiveJournal2014",
}

# The lingCNN paper's split.
_PAPER = {"train": ["2013train", "2013dev"], "dev": ["2013test"], "test": ["2015test"]}

SPLITS = (*_PAPER, *sorted([*_FILES, *_TASK9]))


def resources(split: str) -> list[Resource]:
    parts = _PAPER.get(split, [split])
    return [catalogue()[path] for part in parts for path in (_TASK9_FILES if part in _TASK9 else [_FILES[part]])]


def is_sample(split: str) -> bool:
    return False


def read(split: str) -> Iterator[tuple[str, str]]:
    """Yields texts and labels. Lines are split at tabs, because their unbalanced quotes would confuse a CSV reader."""
    for part in _PAPER.get(split, [split]):
        files = [(line.split("\t") for _, line in numbered_lines(fetch(file))) for file in resources(part)]
        if part in _TASK9:
            rows = zip(*files, strict=True)
            yield from ((clean(" ".join(text[3:])), gold[2]) for text, gold in rows if gold[1] == _TASK9[part])
        else:
            yield from ((clean(" ".join(fields[2:])), fields[1]) for fields in files[0])


def clean(text: str) -> str:
    """Undoes the layers of quoting and escaping that the published files have been through."""
    text = text.strip()
    if len(text) > 1 and text[0] == text[-1] == '"':
        text = text[1:-1]
    text = re.sub(r'(?:\\?")+', '"', text)
    return text.replace("\\u002c", ",").replace("\\u2019", "’")
