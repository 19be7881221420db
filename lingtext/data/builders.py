"""The corpora as TFDS data sets.

import lingtext.data.builders
tfds.load("lingtext_semeval", split="test")
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds

from lingtext.data.corpora import CORPORA, PublishedCorpus, edition
from lingtext.data.resources import fetch_all

# With this off, TFDS asks Google Cloud Storage about every data set that it opens.
tfds.core.utils.gcs_utils._is_gcs_disabled = True


class _Corpus(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Wraps one of `lingtext.data.corpora`, which finds, downloads and checks the files."""

    VERSION = tfds.core.Version("1.0.0")
    corpus: PublishedCorpus

    def __init__(self, *, data_dir: str | Path | None = None, **options: Any) -> None:
        """Each edition has a folder, or the records of a sample would still be served once the whole corpus is here."""
        root = data_dir or tfds.core.constants.DATA_DIR
        super().__init__(data_dir=tfds.core.Path(root) / f"lingtext-{edition(self.corpus)[:12]}", **options)

    def _info(self) -> tfds.core.DatasetInfo:
        features = {"text": tfds.features.Text(), "label": tfds.features.ClassLabel(names=self.corpus.LABELS)}
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.corpus.__doc__,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("text", "label"),
            license=self.corpus.resources("test")[0].terms,
            metadata=tfds.core.MetadataDict(sample=self.corpus.is_sample("train")),
            disable_shuffling=True,  # the files' own order, so that `train[:1000]` is the papers' first 1,000
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator]:
        fetch_all(file for split in self.corpus.SPLITS for file in self.corpus.resources(split))
        return {split: self._generate_examples(split) for split in self.corpus.SPLITS if split != "all"}

    def _generate_examples(self, split: str) -> Iterator[tuple[int, dict[str, str]]]:
        for row, (text, label) in enumerate(self.corpus.read(split)):
            yield row, {"text": text, "label": label}


# Defining a subclass registers it: LingtextAgNews as lingtext_ag_news.
BUILDERS = {
    name: type(f"Lingtext{name.title().replace('_', '')}", (_Corpus,), {"corpus": corpus, "__module__": __name__})
    for name, corpus in CORPORA.items()
}
