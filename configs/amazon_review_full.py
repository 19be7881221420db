"""INFODENS on Amazon review stars, with the paper's settings."""

from ml_collections import ConfigDict

from lingtext.config import load


def get_config() -> ConfigDict:
    config = load("infodens")
    config.data.train = "amazon_review_full:train"
    config.data.test = "amazon_review_full:test"
    for block in ("word_ngrams", "tag_ngrams", "quantiles"):
        config.features[block].min_count_rows = 3_000_000
    config.features.word_ngrams.min_count = config.features.quantiles.min_count = (30, 50, 50, 100, 100)
    config.features.tag_ngrams.min_count = (10, 20, 60, 80, 100)
    config.train.max_epochs = 2
    return config
