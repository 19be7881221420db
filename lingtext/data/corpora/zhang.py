"""The seven corpora of Zhang, Zhao and LeCun (2015), each from its archive, its unpacked files or a sample."""

import contextlib
import dataclasses
import io
import itertools
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from lingtext.core.errors import UserError
from lingtext.core.storage import open_text
from lingtext.data.archives import open_member
from lingtext.data.corpora import escapes
from lingtext.data.resources import Resource, catalogue, copies, data_dirs, fetch, find, known_digest
from lingtext.files import long_cells

log = logging.getLogger(__name__)

Edition = dict[str, Resource]  # the file of each split


@dataclasses.dataclass(frozen=True)
class ZhangCorpus:
    """One corpus, whose CSV rows hold a class number, counted from 1, and then the text columns."""

    name: str
    LABELS: tuple[str, ...]
    rows: tuple[int, int]  # in the full train and test
    unescape: Callable[[str], str] = escapes.plain
    SPLITS = ("train", "test")

    def resources(self, split: str) -> list[Resource]:
        return [self._edition()[split]]

    def is_sample(self, split: str) -> bool:
        """Returns whether train is a sample, for either split: a model trained on one cannot match published scores."""
        return self._edition()["train"].sha256 == self._sample("train").sha256

    def read(self, split: str) -> Iterator[tuple[str, str]]:
        sample, path = self.is_sample(split), fetch(self._edition()[split])
        # DBpedia's sample has titles only in test, so its title column is skipped.
        first_column = 2 if sample and self.name == "dbpedia" else 1
        labels = {str(number): label for number, label in enumerate(self.LABELS, 1)}
        count = 0
        with _open_csv(path, split) as file:
            for count, row in enumerate(filter(None, long_cells.reader(file)), 1):
                if row[0] not in labels:
                    raise UserError(f"{path}: {split} row {count} does not start with a class from 1 to {len(labels)}.")
                cells = (self.unescape(cell).strip() for cell in row[first_column:])
                yield " ".join(filter(None, cells)), labels[row[0]]
        # Unpacked files have no published digest, so this is the only sign of one that was cut short.
        if not sample and count != (expected := self.rows[self.SPLITS.index(split)]):
            log.warning("%s has %d %s rows, but the published corpus has %d.", path, count, split, expected)

    def _edition(self) -> Edition:
        """Returns the files of a full copy on this machine, or else of a local sample, or else those to download."""
        archive = f"zhang/{self.name}_csv.tgz"
        if archive in catalogue():
            published = dict.fromkeys(self.SPLITS, catalogue()[archive])
        else:  # AG's two files are pinned one by one, so any archive that holds them will do
            published = {split: catalogue()[f"zhang/{self.name}_full/{split}.csv"] for split in self.SPLITS}
            if found := [path for folder in data_dirs() for path in copies(archive, folder)]:
                return dict.fromkeys(self.SPLITS, self._as_found(found[0]))
        if find(published["train"]):
            return published

        samples, strays = [], []
        for folder in data_dirs():
            files = [[*map(self._as_found, copies(self._sample(split).path, folder))] for split in self.SPLITS]
            strays += [file.path for group in files for file in group]
            for train, test in itertools.product(*files):
                sample_train = train.sha256 == self._sample("train").sha256
                sample_test = test.sha256 == self._sample("test").sha256
                # AG's sample has the official test file, so that file belongs to both editions.
                if not sample_train and (not sample_test or test.sha256 == published["test"].sha256):
                    return {"train": train, "test": test}
                if sample_train and sample_test:
                    samples.append({"train": train, "test": test})
        if strays and not samples:
            raise UserError(
                f"{Path(strays[0]).parent} needs a train.csv and a test.csv that are both the full corpus or both "
                "the sample. Complete it, or remove it to download the corpus."
            )
        return samples[0] if samples else published

    def _sample(self, split: str) -> Resource:
        return catalogue()[f"zhang/{self.name}_csv/{split}.csv"]

    def _as_found(self, path: Path) -> Resource:
        """Returns a resource for this local file, with its actual digest in place of a published one."""
        return Resource(str(path.absolute()), known_digest(path), self._sample("train").terms)


@contextlib.contextmanager
def _open_csv(path: Path, split: str) -> Iterator[IO[str]]:
    """Opens a split's own file, or streams it from the corpus's archive."""
    if path.suffix != ".tgz":
        with open_text(path, newline="") as file:
            yield file
    else:
        with open_member(path, [f"{split}.csv"]) as content:
            yield io.TextIOWrapper(content, "utf-8", newline="")


_POLARITY = ("negative", "positive")
_STARS = ("1 star", "2 stars", "3 stars", "4 stars", "5 stars")
_NEWS = ("World", "Sports", "Business", "Sci/Tech")
_ENTITIES = (
    *("Company", "EducationalInstitution", "Artist", "Athlete", "OfficeHolder", "MeanOfTransportation", "Building"),
    *("NaturalPlace", "Village", "Animal", "Plant", "Album", "Film", "WrittenWork"),
)
_TOPICS = (
    *("Society & Culture", "Science & Mathematics", "Health", "Education & Reference", "Computers & Internet"),
    *("Sports", "Business & Finance", "Entertainment & Music", "Family & Relationships", "Politics & Government"),
)

CORPORA = (
    ZhangCorpus("ag_news", _NEWS, (120_000, 7_600), escapes.ag_news),
    ZhangCorpus("dbpedia", _ENTITIES, (560_000, 70_000), str),  # nothing in it is escaped
    ZhangCorpus("yelp_review_polarity", _POLARITY, (560_000, 38_000), escapes.yelp),
    ZhangCorpus("yelp_review_full", _STARS, (650_000, 50_000), escapes.yelp),
    ZhangCorpus("yahoo_answers", _TOPICS, (1_400_000, 60_000), escapes.yahoo),
    ZhangCorpus("amazon_review_full", _STARS, (3_000_000, 650_000)),
    ZhangCorpus("amazon_review_polarity", _POLARITY, (3_600_000, 400_000)),
)
