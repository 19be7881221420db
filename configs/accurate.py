"""For accuracy on English: `default` plus a small frozen transformer encoder. It needs the `encoder` extra."""

from ml_collections import ConfigDict

from lingtext.config import load


def get_config() -> ConfigDict:
    encoder = {"extractor": "encoder.v1", "model": "intfloat/e5-small-v2", "prefix": "query: ", "max_pieces": 256}
    encoder |= {"whole_text": True, "dtype": "int16"}
    return load("default", {"features.encoder": encoder, "heads.stack.costs": (0.03, 0.1, 0.3, 1.0, 3.0, 10.0)})
