"""For few labels in English: `default` plus an encoder's static vectors. Only training needs the `encoder` extra."""

from ml_collections import ConfigDict

from lingtext.config import load


def get_config() -> ConfigDict:
    # Static vectors tell topics apart, but give `good` and `bad` much the same vector. The lexicon makes up for that.
    sentiment = {"extractor": "sentence_sentiment.v2", "lexicons": ("vader",), "tagger": ""}
    return load("default", {"features.static_vectors": {}, "features.sentiment": sentiment})
