"""Registers each published corpus as a TFDS data set, named `lingtext_NAME`, when this module is imported.

Example:
    import lingtext.data.builders

    tfds.load("lingtext_semeval", split="test")
"""

import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds

from lingtext.data.corpora import CORPORA, PublishedCorpus, edition
from lingtext.data.resources import fetch_all


class _OfflineInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """Does nothing. TFDS's version may ask Google Cloud Storage for the data set's metadata."""


class _Corpus(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """A TFDS builder for one of `lingtext.data.corpora`, which finds, downloads and checks the files.

    The methods with an underscore are the three that TFDS documents for a builder to implement.
    """

    VERSION = tfds.core.Version("1.0.0")
    corpus: PublishedCorpus

    def __init__(self, *, data_dir: str | Path | None = None, **options: Any) -> None:
        """Gives each edition its own folder, so that a prepared sample is not served in place of the full corpus."""
        root = data_dir or os.environ.get("TFDS_DATA_DIR", Path.home() / "tensorflow_datasets")
        super().__init__(data_dir=tfds.core.Path(root) / f"lingtext-{edition(self.corpus)[:12]}", **options)

    def download_and_prepare(
        self, *, download_config: tfds.download.DownloadConfig | None = None, **options: Any
    ) -> None:
        """Prepares the data set without looking for a prepared copy on Google Cloud Storage."""
        offline = dataclasses.replace(download_config or tfds.download.DownloadConfig(), try_download_gcs=False)
        super().download_and_prepare(download_config=offline, **options)

    def _info(self) -> tfds.core.DatasetInfo:
        features = {"text": tfds.features.Text(), "label": tfds.features.ClassLabel(names=self.corpus.LABELS)}
        return _OfflineInfo(
            builder=self,
            description=self.corpus.__doc__,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("text", "label"),
            license=self.corpus.resources("test")[0].terms,
            metadata=tfds.core.MetadataDict(sample=self.corpus.is_sample("train")),
            disable_shuffling=True,  # the files' own order, so that `train[:1000]` is the papers' first 1,000
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Iterator]:
        fetch_all(file for split in self.corpus.SPLITS for file in self.corpus.resources(split))
        return {split: self._generate_examples(split) for split in self.corpus.SPLITS if split != "all"}

    def _generate_examples(self, split: str) -> Iterator[tuple[int, dict[str, str]]]:
        for row, (text, label) in enumerate(self.corpus.read(split)):
            yield row, {"text": text, "label": label}


# Defining a subclass registers it with TFDS, which names LingtextAgNews lingtext_ag_news.
BUILDERS = {
    name: type(f"Lingtext{name.title().replace('_', '')}", (_Corpus,), {"corpus": corpus, "__module__": __name__})
    for name, corpus in CORPORA.items()
}
