import shutil

import numpy as np
import pytest

import lingtext


@pytest.fixture(scope="module")
def model(trained):
    return lingtext.load(trained)


def test_empty_and_short_texts_get_probabilities(model):
    for texts in (["", "   ", "ok"], [""]):
        probabilities = model.predict_proba(texts)
        assert probabilities.shape == (len(texts), 3)
        np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert model.predict([]) == []


def test_a_long_neighbour_changes_nothing(model):
    np.testing.assert_allclose(model.predict_proba(["fine"])[0], model.predict_proba(["so bad " * 150, "fine"])[1])


def test_the_end_of_a_long_text_is_read(model):
    filler = "the " * 5000
    assert model.predict([filler + "love it, wonderful :)", filler + "hate it, awful :("]) == ["positive", "negative"]


def test_a_lone_string_is_not_taken_for_its_letters(model):
    with pytest.raises(TypeError, match="in a list"):
        model.predict("fine")


def test_an_unseen_label_counts_as_an_error(model):
    scores = model.evaluate([("love it, wonderful :)", "positive"), ("hm", "mixed")])
    assert (scores["accuracy"], scores["classes"]["mixed"]["recall"]) == (0.5, 0)


def test_a_moved_folder_predicts_the_same_with_an_empty_cache(model, trained, tmp_path, monkeypatch):
    monkeypatch.setenv("LINGTEXT_CACHE_DIR", str(tmp_path / "empty"))
    moved = lingtext.load(shutil.copytree(trained, tmp_path / "moved"))
    np.testing.assert_array_equal(moved.predict_proba(["not great"]), model.predict_proba(["not great"]))
