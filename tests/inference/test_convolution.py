"""lingCNN's prediction, which pools straight into the next layer, gives what the forward pass of explanations does."""

import numpy as np
import pyarrow as pa

import lingtext
from lingtext.data.sources import Source
from lingtext.workflow.run import train_and_evaluate

HARD = ["", " \n", "not good " * 3000, "NOT #happy :( the day was so looong!!!", "é 😀 \x00"]


def assert_equals_the_plain_pass(model):
    texts = [*HARD, *list(Source("demo:train").texts()) * 2, ""]
    (forward,), features = model._model.networks.passes, model._model.extract([texts, texts])[1]
    expected = forward.outputs(forward.block_terms(features, forward.convolution.pool(features)))
    assert len(texts) > 512
    np.testing.assert_allclose(model._model.outputs([pa.array(["x", *texts])[1:], ()]), expected, rtol=1e-5, atol=1e-5)
    alone = [model._model.outputs([[text], ()])[0] for text in HARD]
    np.testing.assert_allclose(alone, expected[: len(HARD)], rtol=1e-5, atol=1e-5)


def test_prediction_equals_the_plain_pass(trained):
    assert_equals_the_plain_pass(lingtext.load(trained))


def test_prediction_with_skip_ngrams_tags_and_a_hidden_layer(small, write, tmp_path):
    write("nrc/unigrams-pmilexicon.txt", "good\t3\t1\t0\nthe\t-0.5\t1\t0\n")
    write("nrc/bigrams-pmilexicon.txt", "not good\t-4\t1\t0\nthe day\t0.5\t1\t0\n")
    pairs = write("nrc/pairs-pmilexicon.txt", "the---.\t1.5\t1\t0\nthe day---so\t-1\t1\t0\n")
    tags = write("tags.conll", "the\tD\nday\tN\nis\tV\ngood\tA\n\n" * 5)
    lexicons = (f"nrc_scores:{pairs.parent}", "vader")
    overrides = {
        "features.word_sentiment": {"extractor": "word_sentiment.v2", "lexicons": lexicons},
        "features.sentence_sentiment": {
            "extractor": "sentence_sentiment.v2",
            "lexicons": lexicons,
            "tagger": str(tags),
        },
        "heads.mlp": {"hidden": 20},
    }
    train_and_evaluate(small(overrides), tmp_path / "run")
    model = lingtext.load(tmp_path / "run")
    assert (
        len(model._model.networks.passes[0].layers) == 3
        and "nrc skipgram" in model._model.pipeline.extractors["word_sentiment"].columns
    )
    assert_equals_the_plain_pass(model)
