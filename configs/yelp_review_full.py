"""INFODENS on Yelp review stars, with the paper's settings."""

from ml_collections import ConfigDict

from lingtext.config import load


def get_config() -> ConfigDict:
    config = load("infodens")
    config.data.train = "yelp_review_full:train"
    config.data.test = "yelp_review_full:test"
    for block in ("word_ngrams", "tag_ngrams", "quantiles"):
        config.features[block].min_count_rows = 650_000
    config.train.max_epochs = 5
    return config
