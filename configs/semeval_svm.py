"""The three SVM baselines of the lingCNN paper: on bags of n-grams, on lingCNN's sentence features, and on both."""

from ml_collections import ConfigDict

from lingtext.config import load


def get_config() -> ConfigDict:
    config = load("semeval_paper")
    config.vectors.source = "random"
    config.features = {
        "ngrams": {"orders": (1, 2, 3), "values": "binary"},
        "character_ngrams": {"orders": (3, 4, 5), "values": "binary"},
        "sentence_counts": {},
        "sentence_sentiment": {"extractor": "sentence_sentiment.v2"},
    }
    svm = {"head": "liblinear", "costs": (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)}
    config.heads = {
        "bow": svm | {"blocks": ("ngrams", "character_ngrams")},
        "ling": svm | {"blocks": ("sentence_counts", "sentence_sentiment")},
        "both": svm,
    }
    return config
