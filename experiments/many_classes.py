"""Sets with many classes, from real tweets and the labels that their authors gave them."""

import collections
import random
import re

from lingtext.data.sources import Source
from lingtext.files.rows import Row


def hashtags() -> tuple[list[Row], list[Row]]:
    """Returns 10,000 training and 2,000 test tweets of TweetEval, in 77 classes of unequal size.

    A tweet's label is its rarest hashtag among the 77 commonest. All of those are cut from its text.
    """
    texts = list(dict.fromkeys(text for text, _ in Source("emoji:all").rows()))
    found = [re.findall(r"#\w+", text.lower()) for text in texts]
    common = dict(collections.Counter(tag for tags in found for tag in tags).most_common(77))
    rows: list[Row] = [
        (
            re.sub(r"#\w+", lambda tag: "" if tag[0].lower() in common else tag[0], text),
            min(known, key=common.__getitem__),
        )
        for text, tags in zip(texts, found, strict=True)
        if (known := [tag for tag in tags if tag in common])
    ]
    random.Random(0).shuffle(rows)
    return rows[:10_000], rows[10_000:12_000]


def addressees() -> tuple[list[Row], list[Row]]:
    """Returns 9 training tweets and 1 test tweet of Sentiment140 for each of 2,000 classes.

    A tweet's label is the user whom it opens by addressing, who is cut from its text.
    """
    by_user = collections.defaultdict[str, dict[str, None]](dict)
    for text, _ in Source("sentiment140:train").rows():
        if match := re.match(r"@(\w+) +(\S.*)", text):
            by_user[match[1].lower()][match[2]] = None
    chosen, choose = sorted(by_user, key=lambda user: -len(by_user[user]))[:2000], random.Random(0)
    samples = [[(text, user) for text in choose.sample(list(by_user[user]), 10)] for user in chosen]
    train: list[Row] = [row for rows in samples for row in rows[1:]]
    choose.shuffle(train)
    return train, [rows[0] for rows in samples]
