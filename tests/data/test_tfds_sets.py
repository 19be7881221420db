import sys

import numpy as np
import pytest

from lingtext import UserError
from lingtext.data import tfds_sets
from lingtext.data.tf_import import import_tensorflow

ROWS = 2500  # more than one batch, in more than one file


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """Registers two made-up data sets, and gives TFDS an empty folder."""
    import_tensorflow("The tests need TensorFlow.")
    import tensorflow_datasets as tfds

    class TinyNotes(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.2.0")
        BUILDER_CONFIGS = [tfds.core.BuilderConfig(name="tea"), tfds.core.BuilderConfig(name="café")]
        pkg_dir_path = tfds.core.Path(tmp_path_factory.mktemp("package"))

        def _info(self):
            features = {
                "note": tfds.features.Text(),
                "mood": tfds.features.ClassLabel(names=["low", "high"]),
                "about": {"row": np.int64, "score": np.float32},
                "words": tfds.features.Sequence({"word": tfds.features.Text()}),
            }
            return self.dataset_info_from_configs(
                features=tfds.features.FeaturesDict(features), supervised_keys=("note", "mood"), disable_shuffling=True
            )

        def _download_and_prepare(self, dl_manager, download_config):
            download_config.num_shards = 2
            super()._download_and_prepare(dl_manager, download_config)

        def _split_generators(self, dl_manager):
            return {"train": self._generate_examples(ROWS if self.builder_config.name == "tea" else 3)}

        def _generate_examples(self, rows):
            for row in range(rows):
                note, about = f"{self.builder_config.name}\n{row}", {"row": row, "score": row / 10}
                yield row, {"note": note, "mood": row % 3 - 1, "about": about, "words": {"word": ["a"] * (row % 2)}}

    class TinyOffline(TinyNotes):
        def _split_generators(self, dl_manager):
            raise tfds.download.DownloadError("The server said 404.\nAnd much more.")

    with pytest.MonkeyPatch.context() as patch:
        folder = str(tmp_path_factory.mktemp("tfds"))
        patch.setattr(tfds.core.constants, "DATA_DIR", folder)  # TFDS read the variable when it was imported
        patch.setenv("TFDS_DATA_DIR", folder)
        yield


def read(source, *columns):
    return list(tfds_sets.read(source, columns))


def test_text_and_label_fall_back_on_the_supervised_keys(tiny, capsys):
    rows = read("tfds:tiny_notes/café:1.2.0:train", "text", "label")
    assert rows == [["café\n0", ""], ["café\n1", "low"], ["café\n2", "high"]]
    assert capsys.readouterr().out == ""


@pytest.mark.slow
def test_nested_numbers_come_in_the_stored_order(tiny):
    expected = [[repr(row), repr(row / 10)] for row in range(ROWS)]
    assert read("tfds:tiny_notes:train", "about/row", "about/score") == expected
    assert read("tfds:tiny_notes:1.*.*:train[:10%]+train[-1:]", "about/row", "about/score") == [
        *expected[: ROWS // 10],
        expected[-1],
    ]


@pytest.mark.parametrize(
    ("source", "column", "message"),
    [
        ("tfds:tiny_notes/café:train", "body", "'body'. It has about/row, about/score, mood, note."),
        ("tfds:tiny_notes/café:train", "words/word", "has no text, class or number 'words/word'"),
        ("tfds:tiny_notes/café:dev", "text", "Unknown split.*dev.*train"),
        ("tfds:tiny_notes/milk:train", "text", "milk"),
        ("tfds:tiny_notes:9.0.0:train", "text", "9.0.0"),
        ("tfds:tiny_nothing:train", "text", "tiny_nothing not found"),
        ("tfds:tiny_offline:train", "text", "The server said 404.$"),
        ("tfds:tiny_notes", "text", "should be tfds:NAME"),
    ],
)
def test_mistakes_get_one_short_line(tiny, source, column, message):
    with pytest.raises(UserError, match=message) as caught:
        read(source, column)
    assert "\n" not in str(caught.value) and len(str(caught.value)) < 400


def test_the_digest_follows_the_name_and_needs_no_tensorflow(monkeypatch):
    for module in ("tensorflow", "tensorflow_datasets"):
        monkeypatch.setitem(sys.modules, module, None)
    sources = ["tfds:a:train", "tfds:b:train", "tfds:a/c:train", "tfds:a:1.0.0:train", "tfds:a:train[:10%]"]
    assert len({tfds_sets.digest(source) for source in sources * 2}) == len(sources)
    with pytest.raises(UserError, match="needs TensorFlow"):
        read("tfds:a:train", "text")


def test_our_own_builders_can_be_named_and_their_digest_follows_the_files(tiny, write, tmp_path, monkeypatch):
    monkeypatch.setenv("LINGTEXT_DATA_DIR", str(tmp_path / "data"))
    source = "tfds:lingtext_yelp_review_full:test"
    before = tfds_sets.digest(source)
    for split in ("train", "test"):
        write(f"data/zhang/yelp_review_full_csv/{split}.csv", f"5,a {split} review\n")
    assert tfds_sets.digest(source) != before
    assert read(source, "text", "label") == [["a test review", "5 stars"]]
    write("data/zhang/yelp_review_full_csv/test.csv", "1,a later review\n")
    assert read(source, "text", "label") == [["a later review", "1 star"]]


def test_the_cloud_is_never_asked(tiny, write, tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    asked = []
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "exists", asked.append)  # stands in for the network
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setenv("LINGTEXT_DATA_DIR", str(tmp_path / "data"))
    for split in ("train", "test"):
        write(f"data/zhang/yelp_review_full_csv/{split}.csv", "5,a review\n")

    assert len(read("tfds:tiny_notes/café:train", "text")) == 3
    # Our own builders do not ask even if a program has turned TFDS's look-ups on.
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", False)
    assert len(tfds.load("lingtext_yelp_review_full", split="test", data_dir=tmp_path / "tfds")) == 1
    assert asked == []
