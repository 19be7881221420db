"""lingCNN on a few hundred synthetic, model-labelled posts. It needs no download."""

from ml_collections import ConfigDict

from lingtext.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.data.train = "demo:train"
    config.data.dev = "demo:dev"
    config.data.test = "demo:test"
    config.features = {
        "words": {},
        "word_sentiment": {"extractor": "word_sentiment.v1", "lexicons": ("vader",)},
        "sentence_counts": {"emoticons": ""},
        "sentence_sentiment": {"extractor": "sentence_sentiment.v1", "lexicons": ("vader",), "tagger": ""},
    }
    config.model.filters = 50
    config.model.dropout = 0.5
    config.train.batch_size = 20
    config.train.learning_rate = 0.03
    config.train.patience = 5
    return config
