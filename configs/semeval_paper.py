"""lingCNN on SemEval with the settings of Ebert, Vu and Schütze (2015)."""

from ml_collections import ConfigDict

from lingtext.config import defaults

# The paper's 60M unlabelled tweets are not available. Of the tweets that are, these are the most like the task's, so
# the word vectors are trained on them three times in each epoch. Their labels are not read.
_TASK_TWEETS = "semeval:train+2016train+2016devtest+2016test+2017test"


def get_config() -> ConfigDict:
    config = defaults()
    config.data.train = "semeval:train"
    config.data.dev = "semeval:dev"
    config.data.test = "semeval:test"
    config.data.more_tests = {"sentiment140": "sentiment140:test"}

    config.vectors.source = "skipgram"
    config.vectors.texts = ("sentiment140:train", "emoji:all", *[_TASK_TWEETS] * 3)
    config.vectors.size = 60
    config.features = {
        # Skip-gram's vectors share a large mean, with which dev scores swing from one epoch to the next.
        "words": {"centre": True},
        "word_sentiment": {"extractor": "word_sentiment.v2"},
        "sentence_counts": {},
        "sentence_sentiment": {"extractor": "sentence_sentiment.v2"},
    }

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

    # The paper gives neither of these, so they were chosen on dev.
    config.model.initial_filter_scale = 0.15
    config.train.adagrad_epsilon = 1e-6
    return config
