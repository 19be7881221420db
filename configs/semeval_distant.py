"""The lingCNN of `semeval`, pretrained for one epoch on tweets that are labelled by their emoticons."""

from ml_collections import ConfigDict

from lingtext.config import load


def get_config() -> ConfigDict:
    config = load("semeval")
    config.pretrain.data = ("sentiment140:train",)
    config.pretrain.rows = 400_000
    config.pretrain.learning_rate = 0.03
    config.train.rates = {}  # with these extra rows, the word vectors learn at the full rate
    config.train.feed = "direct"
    return config
