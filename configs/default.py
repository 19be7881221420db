"""For any data in any language: stacked linear models on word and character n-grams. It needs no download."""

from ml_collections import ConfigDict

from lingtext.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.text.tokenizer = "prose"
    words = {"extractor": "ngrams", "orders": (1, 2), "unspaced_orders": (3,), "limit": 1_000_000}
    characters = {"extractor": "character_ngrams", "orders": (3, 4, 5), "unspaced_orders": (1, 2), "limit": 500_000}
    config.features = {"words": words | {"count_unknown": True}, "characters": characters | {"count_unknown": True}}
    config.train.class_weights = "auto"
    config.train.tune_cutoff = True
    config.extra_blocks = True
    config.heads = {"stack": {"refit": True}}
    return config
