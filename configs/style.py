"""How a text is written and not what it is about: no content words, names or digits. It is the default of `study`."""

from ml_collections import ConfigDict

from lingtext.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.text.tokenizer = "prose"
    config.text.placeholders = False
    config.features = {
        **{name: {} for name in ("sentences", "readability", "diversity", "word_frequency", "punctuation")},
        "surface": {},
        "function_words": {},
        "grammar": {},
        "length_patterns": {"extractor": "masked_ngrams"},
        "frequency_patterns": {"extractor": "masked_ngrams", "mask": "frequency"},
        "tags": {"extractor": "ngrams", "of": "tags:penn", "orders": (1, 2), "min_count": 5},
    }
    config.train.class_weights = "auto"
    config.heads = {"stack": {"refit": True, "commonest": 500, "bounded": True}}
    return config
