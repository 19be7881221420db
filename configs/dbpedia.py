"""INFODENS on DBpedia, with the paper's settings."""

from ml_collections import ConfigDict

from lingtext.config import load


def get_config() -> ConfigDict:
    config = load("infodens")
    config.data.train = "dbpedia:train"
    config.data.test = "dbpedia:test"
    for block in ("word_ngrams", "tag_ngrams", "quantiles"):
        config.features[block].min_count_rows = 560_000
    config.train.max_epochs = 2
    return config
