import numpy as np
import pytest

from lingtext import config as configs
from lingtext.extraction.tools import Toolbox
from lingtext.features.pipeline import Pipeline
from lingtext.text.vectors import Vectors


def fitted(features, texts=("a b",), **tools):
    config = configs.settings_of({"features": features})
    pipeline = Pipeline(config.text, config.features)
    tools = Toolbox(config).build_all(pipeline.needs) | tools
    pipeline.add_taggers(tools.get)
    pipeline.fit([pipeline.read(texts)], tools)
    return pipeline


def named(pipeline, block, text, row=0):
    values = pipeline.transform(pipeline.read([text]))[block]
    return dict(zip(pipeline.extractors[block].columns, values[row].tolist(), strict=True))


@pytest.fixture(scope="module")
def paper(real_data):
    return fitted(configs.load("semeval_paper", {"vectors.source": "random"}).features.to_dict())


def test_the_five_counts():
    pipeline = fitted({"sentence_counts": {"emoticons": ""}})
    text = "I am SO #DONE with this coooool thing!?!? not good at all... :( :D 1000 @DESK http://example.org/aaa ok!"
    assert named(pipeline, "sentence_counts", text) == {
        "words in capitals": 2,
        "elongated words": 1,
        "emoticons": 2,
        "punctuation sequences": 2,
        "negated words": 3,
    }


def test_sentence_scores_by_group(write):
    lexicon = write("mine.tsv", "love\t3\nmess\t-2\nlate\t-1\n")
    tags = write("tags.conll", "love\tV\nthe\tD\nMESS\tN\n#late\t#\n\n" * 5)
    pipeline = fitted({"sentence_sentiment": {"lexicons": [str(lexicon)], "tagger": str(tags)}})
    found = named(pipeline, "sentence_sentiment", "love the MESS #late")
    expected = {
        "all": [3, 0, 3, -1],
        "hashtags": [1, -1, -1, -1],
        "capitals": [1, -2, -2, -2],
        "tag V": [1, 3, 3, 3],
        "tag N": [1, -2, -2, -2],
        "tag D": [0, 0, 0, 0],
    }
    for group, values in expected.items():
        assert [found[f"mine.tsv {each} ({group})"] for each in ("count", "sum", "max", "last")] == values


def test_version_2_also_scores_the_positive_and_the_negative_words(write):
    lexicon = write("mine.tsv", "love\t3\nnice\t1\nmess\t-2\nlate\t-0.5\nthe\t0\n")
    options = {"extractor": "sentence_sentiment.v2", "lexicons": [str(lexicon)], "tagger": ""}
    found = named(fitted({"scores": options}), "scores", "love the nice mess late")
    expected = {"all": [5, 1.5, 3, -0.5], "positive words": [2, 4, 3, 1], "negative words": [2, 2.5, 2, 0.5]}
    for group, values in expected.items():
        assert [found[f"mine.tsv {each} ({group})"] for each in ("count", "sum", "max", "last")] == values


def test_version_2_gives_a_word_the_clipped_mean_of_its_ngrams_where_version_1_adds_them(write, tmp_path):
    write("nrc/bigrams-pmilexicon.txt", "not bad\t2\nbad luck\t-3\n")
    folder = write("nrc/pairs-pmilexicon.txt", "not---luck\t1\nnot---today\t0.5\n").parent
    options = {"lexicons": [f"nrc_scores:{folder}"]}
    new = {"extractor": "word_sentiment.v2", "limit": 2.5}
    fitted({"word_sentiment": options | {"extractor": "word_sentiment.v1"}, "new": options | new}).save(
        tmp_path / "pipeline"
    )
    pipeline = Pipeline.load(tmp_path / "pipeline")
    blocks = pipeline.transform(pipeline.read(["not bad luck today"]))
    assert pipeline.extractors["new"].columns[1:3] == ["nrc bigram", "nrc skipgram"]
    assert blocks["word_sentiment"][:, 1:3].T.tolist() == [[2, -1, -3, 0], [1.5, 0, 1, 0.5]]
    assert blocks["new"][:, 1:3].T.tolist() == [[2, -0.5, -2.5, 0], [0.75, 0, 1, 0.5]]


def test_vocabulary_is_train_plus_the_most_frequent_plus_unknown():
    vectors = Vectors(["The", "<unk>", "the", "<url>", "rare", "tea"], np.arange(6, dtype=np.float32)[:, None])
    pipeline = fitted({"words": {"frequent": 2}}, ["Tea oolong"], vectors=vectors)
    words = pipeline.extractors["words"]
    assert words.columns == ["<unk>", "oolong", "tea", "the", "<web>"]
    np.testing.assert_array_equal(words.starting_table({"vectors": vectors})[:, 0], [1, np.nan, 5, 0, 3])
    assert pipeline.transform(pipeline.read(["THE rare tea"]))["words"].tolist() == [3, 0, 2]


def test_centring_skips_the_words_that_have_no_vector():
    vectors = Vectors(["tea", "milk"], np.float32([[1, 10], [3, 20]]))
    words = fitted({"words": {"centre": True}}, ["oolong tea"], vectors=vectors).extractors["words"]
    assert words.columns == ["<unk>", "oolong", "tea", "milk"]
    np.testing.assert_array_equal(words.starting_table({"vectors": vectors}), [[np.nan] * 2] * 2 + [[-1, -5], [1, 5]])


def test_a_saved_pipeline_gives_the_same_blocks_without_its_files(write, tmp_path):
    lexicon, tags = write("mine.tsv", "love\t3\nso late\t-1\n"), write("tags.conll", "love\tV\nit\tO\n")
    options = {"lexicons": [str(lexicon)]}
    pipeline = fitted({"words": {}, "word_sentiment": options, "sentence_sentiment": options | {"tagger": str(tags)}})
    pipeline.save(tmp_path / "saved")
    lexicon.unlink()
    tags.unlink()
    texts = ["not so late, love a b", ""]
    loaded = Pipeline.load(tmp_path / "saved")
    np.testing.assert_equal(loaded.transform(loaded.read(texts)), pipeline.transform(pipeline.read(texts)))


def test_the_paper_has_13_word_features_and_605_sentence_features(paper):
    sizes = {name: len(extractor.columns) for name, extractor in paper.extractors.items()}
    assert sizes["word_sentiment"] == 3 * 2 + 2 * 3 + 1
    assert sizes["sentence_counts"] + sizes["sentence_sentiment"] == 5 + 5 * 4 * (3 + 25 + 2)


def test_the_papers_unknown_hashtag_keeps_its_score(paper):
    text = "toast and a hot drink tonight #happydays"
    assert paper.transform(paper.read([text]))["words"][-1] == 0
    found = named(paper, "word_sentiment", text, row=-1)
    assert found["hashtag unigram"] == 1  # the most that a score can be


def test_the_papers_fail_is_negative_in_the_lexicons(paper):
    text = "shiiiiit the exam is tomorrow. i'm going to fail"
    found = named(paper, "word_sentiment", text, row=-1)
    assert found["mpqa negative"] == found["opinion negative"] == 1
    assert (found["sentiment140 unigram"], found["hashtag unigram"]) == pytest.approx((-1, -0.189))  # -1.319, clipped
    assert named(paper, "sentence_counts", text)["elongated words"] == 1


def test_a_text_gets_the_same_features_alone_and_among_others(paper):
    texts = ["i miss", "you so much :(", "", "not bad at all #win"]
    together = paper.transform(paper.read(texts))
    alone = [paper.transform(paper.read([text])) for text in texts]
    for name, block in together.items():
        np.testing.assert_array_equal(block, np.concatenate([each[name] for each in alone]))
