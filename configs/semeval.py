"""lingCNN on SemEval. It is the paper's model, with changes that were chosen on dev."""

from ml_collections import ConfigDict

from lingtext.config import load


def get_config() -> ConfigDict:
    config = load("semeval_paper")
    # The best epoch and the logit offsets are chosen on dev. With tweets from three years, both depend less on one
    # year's topics.
    config.data.dev = "semeval:dev+2014test+2016dev"
    config.features.word_sentiment.limit = 2.0
    # The metric gives the negative and positive classes equal weight, but train has 2.5 times as many positive tweets.
    config.train.class_weights = "balanced"
    config.train.tune_offsets = True
    config.model.dropout = 0.5
    config.model.sentence_scaling = "rms"
    config.model.blocks = {"sentence_counts": {"scale": 0.3}, "sentence_sentiment": {"scale": 0.1}}
    # Rare words become <unk>, so that its embedding gets trained. They keep their lexicon scores.
    config.features.words.min_count = 3
    # The offsets that are tuned for the logits already keep dev scores steady between epochs.
    config.features.words.centre = False
    config.features.word_sentiment.lexicons += ("vader", "afinn")
    config.features.sentence_sentiment.lexicons += ("vader", "afinn")
    config.model.widths = (1, 2, 3)
    config.model.filters = 200
    # At the full rate, 11,000 tweets soon overwrite what the word vectors learnt from over a million.
    config.train.rates = {"words": 0.3}
    return config
