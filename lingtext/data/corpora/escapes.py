"""Undoes the escapes in the Zhang corpora, which differ with the site that each corpus was collected from."""

import html
import json
import re

from lingtext.text.cells import repaired

_JSON = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\[nrt"\\])+')
_AG_ENTITY = re.compile(r"(?:^|[ &])(?:amp;)*(#\d{1,7}|quot|amp|lt|gt|nbsp|hellip);")


def plain(text: str) -> str:
    """Restores line breaks and quotes."""
    return text.replace("\\n", "\n").replace('\\"', '"')


def yahoo(text: str) -> str:
    """Also restores the backslashes that writers typed, which this corpus holds as HTML entities."""
    return plain(text).replace("&#92;", "\\")


def yelp(text: str) -> str:
    """Decodes JSON escapes, a whole run at a time since an emoji takes two. Half an emoji becomes `?`."""
    return _JSON.sub(lambda run: repaired(json.loads(f'"{run[0]}"'), "The Yelp corpus"), text)


def ag_news(text: str) -> str:
    r"""A lone backslash is a line break, so `a\new` is "a new". Most entities have a space for their `&`."""
    text = text.replace("\\$", "$").replace("\\", "\n")
    return _AG_ENTITY.sub(lambda entity: html.unescape(f"&{entity[1]};"), text)
