"""The contract that every extractor must meet. A plug-in's own tests can call it:

from lingtext.testing import check_extractor

def test_mine():
    check_extractor("mine", {"an_option": 3})
"""

import itertools
import tempfile
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy import sparse

from lingtext import config as configs
from lingtext.data.sources import Source
from lingtext.extraction.tools import Toolbox
from lingtext.features.pipeline import Pipeline
from lingtext.text.corpus import Corpus
from lingtext.training.learned_blocks import train_block

_ODD_TEXTS = ("", "   ", "ok", "Zxqv jjjkw!!!", "naïve 東京 😡", "not bad, " * 60)


def check_extractor(
    name: str, options: Mapping[str, object] | None = None, columns: Mapping[str, Sequence[str]] | None = None
) -> None:
    """Fits an extractor on the demo posts, and checks that it keeps the contract.

    Its columns must have distinct names, and any values by word must add up to the text's. A text's values must not
    depend on the other texts, on its Unicode form, on earlier calls, on saving and loading, or on how the training
    rows are sharded.

    Args:
        name: The extractor's registered name.
        options: Its options, as a config would give them.
        columns: For an extractor that reads columns besides the text, a few cells of each, which are repeated.

    Raises:
        AssertionError: At the first breach of the contract.
        UserError: If the name or options are invalid, or the values have the wrong shape or type or are not finite.
    """
    features = {"it": {**(options or {}), "extractor": name}}
    settings = configs.settings_of({"data": {"train": "demo:train"}, "features": features})
    train, labels = zip(*Source("demo:train").examples(), strict=True)
    texts = [*itertools.islice(Source("demo:test").texts(), 10), *_ODD_TEXTS]

    def read(pipeline: Pipeline, texts: Sequence[str], rows: Sequence[int]) -> Corpus:
        cells = {column: [given[row % len(given)] for row in rows] for column, given in (columns or {}).items()}
        return pipeline.read([texts[row] for row in rows], cells)

    def block(pipeline: Pipeline, rows: Sequence[int] = range(len(texts)), given: Sequence[str] = texts) -> np.ndarray:
        values = pipeline.transform(read(pipeline, given, rows))["it"]  # checks the shape, the type and finiteness
        return values.toarray() if sparse.issparse(values) else values

    def fitted(shard_rows: int, folder: Path) -> Pipeline:
        pipeline = Pipeline(settings.text, settings.features)
        toolbox = Toolbox(settings, scratch=folder / str(shard_rows))
        pipeline.add_taggers(toolbox.build)
        ids = np.unique(labels, return_inverse=True)[1].astype(np.int32)
        shards = [range(len(train))[start : start + shard_rows] for start in range(0, len(train), shard_rows)]
        toolbox.train = [read(pipeline, train, rows).with_(labels=ids[rows], is_training=True) for rows in shards]
        pipeline.fit(toolbox.train, toolbox.build_all(pipeline.needs), train_block)
        return pipeline

    def assert_close(first: np.ndarray, second: np.ndarray, fault: str) -> None:
        np.testing.assert_allclose(first, second, rtol=1e-4, atol=1e-5, err_msg=f"{name} {fault}.")

    with tempfile.TemporaryDirectory() as folder:
        pipeline = fitted(len(train), Path(folder))
        extractor, whole = pipeline.extractors["it"], block(pipeline)
        names = list(extractor.columns)
        assert len(set(names)) == len(names) == extractor.width, f"{name} must give each column a name of its own."
        assert all(isinstance(text, str) and text for text in names), f"{name} must name its columns with strings."

        corpus = read(pipeline, texts, range(len(texts)))
        if (parts := extractor.by_word(pipeline.view(corpus))) is not None:
            owners = sparse.csr_array(corpus.rows == np.arange(len(texts))[:, None], dtype=float)
            summed = sparse.csr_array(owners @ parts).toarray()
            assert_close(summed, whole, "has parts by word that do not add up to it")

        alone = np.concatenate([block(pipeline, [row]) for row in range(len(texts))])
        assert_close(alone, whole, "gives a text other values alone than among others")
        assert_close(block(pipeline), whole, "changes as it transforms")
        decomposed = [unicodedata.normalize("NFD", text) for text in texts]
        assert_close(block(pipeline, given=decomposed), whole, "gives a text other values in another Unicode form")

        pipeline.save(Path(folder, "saved"))
        loaded = Pipeline.load(Path(folder, "saved"))
        assert_close(block(loaded), whole, "needs something that is not in its state")
        assert list(loaded.extractors["it"].columns) == names, f"{name} loses its columns' names when it is saved."

        refitted = fitted(170, Path(folder))
        assert_close(block(refitted), whole, "depends on chance, or on how the training rows are sharded")
