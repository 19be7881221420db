"""For any data in any language: stacked linear models on word and character n-grams. It needs no download."""

from ml_collections import ConfigDict

from lingtext.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.text.tokenizer = "prose"
    config.features = {
        "words": {"extractor": "ngrams", "orders": (1, 2), "limit": 1_000_000},
        "characters": {"extractor": "character_ngrams", "orders": (3, 4, 5), "limit": 500_000},
    }
    config.heads = {"stack": {"refit": True}}
    return config
