"""lingCNN on SemEval with the settings of Ebert, Vu and Schütze (2015)."""

from ml_collections import ConfigDict

from lingtext.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.data.train = "semeval:train"
    config.data.dev = "semeval:dev"
    config.data.test = "semeval:test"
    config.data.more_tests = {"sentiment140": "sentiment140:test"}

    config.vectors.source = "skipgram"
    config.vectors.texts = ("sentiment140:train", "emoji:all")
    config.vectors.size = 60
    config.features = {"words": {}, "word_sentiment": {}, "sentence_counts": {}, "sentence_sentiment": {}}

    config.model.widths = (2, 3, 4, 5)
    config.model.filters = 100
    config.train.optimizer = "adagrad"
    config.train.learning_rate = 0.01
    config.train.l2 = 5e-5
    config.train.batch_size = 100
    config.train.max_epochs = 30
    config.train.patience = 3
    config.train.metric = "f1_pos_neg"
    config.train.feed = "tfdata"
    return config
