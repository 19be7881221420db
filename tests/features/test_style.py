"""The features of style agree with published examples, with their definitions, and with a treebank."""

import gzip
import random
import tempfile
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

import lingtext
from lingtext import config as configs
from lingtext.data.sources import Source
from lingtext.extraction.tools import Toolbox
from lingtext.features import syntax
from lingtext.features.pipeline import Pipeline
from lingtext.text.sentences import SPLITTERS, Splitter
from lingtext.training.learned_blocks import train_block


def measured(extractor, texts, /, **options):
    """Fits an extractor of `style` to the texts, and returns each column's values by name."""
    changes = {"data.train": "demo:train", "features": {"it": {"extractor": extractor, **options}}}
    settings = configs.settings_of(configs.load("style", changes))
    pipeline = Pipeline(settings.text, settings.features)
    with tempfile.TemporaryDirectory() as scratch:
        toolbox = Toolbox(settings, scratch=Path(scratch))
        pipeline.add_taggers(toolbox.build)
        toolbox.train = [pipeline.read(texts, {}).with_(labels=np.zeros(len(texts), np.int32), is_training=True)]
        pipeline.fit(toolbox.train, toolbox.build_all(pipeline.needs), train_block)
    values = pipeline.transform(pipeline.read(texts, {}))["it"]
    values = values.toarray() if hasattr(values, "toarray") else values
    return dict(zip(pipeline.extractors["it"].columns, values.T.tolist(), strict=True))


def test_flesch_gives_the_published_worked_examples():
    platypus = "The Australian platypus is seemingly a hybrid of a mammal and reptilian creature."
    found = measured("readability", [platypus, "The cat sat on the mat.", ""])
    assert found["Flesch reading ease"] == pytest.approx([37.5, 116.1, 0], abs=0.06)
    assert found["Flesch-Kincaid grade"][0] == pytest.approx(11.3, abs=0.05)


def test_the_formulas_are_those_of_the_readability_package():
    import readability

    sentences = ["That sun sank behind a distant hill", "It was an important animal with seven habits", "Dogs bark"]
    ours = measured("readability", [". ".join(sentences) + "."])
    theirs = readability.getmeasures([f"{sentence.lower()} ." for sentence in sentences], merge=True)
    names = {"Flesch reading ease": "FleschReadingEase", "Flesch-Kincaid grade": "Kincaid", "ARI": "ARI", "LIX": "LIX"}
    for name, key in (names | {"Gunning fog": "GunningFogIndex"}).items():
        assert ours[name][0] == pytest.approx(theirs[key], abs=1e-4), name
    # It has unrounded coefficients for Coleman-Liau, and McLaughlin's short form of SMOG.
    assert ours["Coleman-Liau"][0] == pytest.approx(theirs["Coleman-Liau"], abs=0.005)
    assert ours["SMOG"][0] == pytest.approx(1.043 * (theirs["SMOGIndex"] - 3) + 3.1291)


def test_diversity_is_that_of_lexicalrichness():
    from lexicalrichness import LexicalRichness

    draw = random.Random(0)
    vocabulary = [a + b for a in "bcdfghjklm" for b in "aeiouy"]
    texts = [" ".join(draw.choices(vocabulary, 1 / np.arange(1, 61), k=size)) for size in (60, 200, 1000)]
    expected = [(t.mtld(0.72), t.mattr(50), t.hdd(42), t.yulek) for t in map(LexicalRichness, texts)]
    np.testing.assert_allclose(np.transpose(list(measured("diversity", texts).values())), expected, rtol=1e-5)


def test_word_frequency_is_wordfreqs_in_the_language_of_the_texts():
    import wordfreq

    text = "der hund und die katze sind nicht in dem haus"
    expected = np.mean([wordfreq.zipf_frequency(word, "de") for word in text.split()])
    assert measured("word_frequency", [text])["mean word frequency"] == pytest.approx([expected], abs=0.01)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_sentences_end_where_a_reader_would_end_them(line_end):
    text = f"Mr. Smith paid $3.50 in the U.S. last{line_end}year. Didn't he? Yes!"
    assert measured("sentences", [text])["mean sentence length"] == pytest.approx([(9 + 2 + 1) / 3])


def test_a_plug_in_can_split_sentences(monkeypatch):
    class AtBars(Splitter):
        def split(self, text):
            return text.split("|")

    monkeypatch.setattr(SPLITTERS, "classes", dict(SPLITTERS.classes))
    SPLITTERS.register("bars.v1")(AtBars)
    assert measured("sentences", ["a b. C d | e f"], splitter="bars")["mean sentence length"] == [3]


def test_punctuation_ignores_the_typesetter_and_the_inside_of_numbers():
    found = measured("punctuation", ["“Yes,” he said — 1,000 times…", "'Yes,' _he_ said -- 1,000 times..."])
    assert found == {name: [rate] * 2 for name, rate in RATES.items()}


RATES = {"comma": 20, "dash or hyphen": 20, "full stop": 0, "quotation mark": 40}


def test_frequent_words_are_culled_and_become_z_scores():
    found = measured("frequent_words", ["a a b rare", "a b b b", "a a a b"], culling=1.0, z_scores=True)
    assert found.keys() == {"a", "b"} and found["a"] == pytest.approx(stats.zscore([2, 1, 3], ddof=1), abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("distance", "metric"), [("burrows", "cityblock"), ("cosine", "cosine")])
def test_delta_chooses_the_class_that_scipy_finds_nearest(tmp_path, distance, metric):
    changes = {f"data.{split}": f"demo:{split}" for split in ("train", "dev")} | {"train.class_weights": "none"}
    changes |= {"features": {"frequent_words": {"limit": 40}}, "heads": {"delta": {"distance": distance}}}
    lingtext.train_and_evaluate(configs.load("style", changes), tmp_path)
    model, (texts, labels) = lingtext.load(tmp_path), zip(*Source("demo:train").examples(), strict=True)
    scores = stats.zscore(np.transpose(list(measured("frequent_words", texts, limit=40).values())))
    centroids = [scores[np.array(labels) == label].mean(axis=0) for label in model.labels]
    assert model.predict(list(texts)) == [model.labels[i] for i in cdist(scores, centroids, metric).argmin(axis=1)]


def test_style_is_blind_to_content_words_names_and_digits(real_data):
    texts = [
        f"In {year}, {name} bought the {thing} and it was very {kind}." for year, name, thing, kind in FILLINGS
    ] * 3
    for name, block in configs.load("style").features.items():
        options = {key: value for key, value in block.to_dict().items() if key != "extractor"}
        words = {word for column in measured(block.extractor, texts, **options) for word in column.lower().split()}
        assert not words & {"bought", *(word.lower() for each in FILLINGS for word in each)}, name


FILLINGS = [("1999", "Maria", "house", "old"), ("2020", "Obama", "piano", "loud")]


def test_passives_pronouns_and_connectives_follow_the_treebank(real_data):
    with gzip.open(real_data / "pos/ud-english-ewt/en_ewt-ud-test.conllu.gz", "rt", encoding="utf-8") as file:
        sentences = [each.splitlines() for each in file.read().strip().split("\n\n")]
    parts = [sum(sentences[i : i + 50], []) for i in range(0, len(sentences), 50)]
    texts = ["\n\n".join(line[9:] for line in part if line.startswith("# text = ")) for part in parts]
    found = measured("grammar", texts)
    for name, column, value in [
        ("passives", 7, "aux:pass"),
        ("personal pronouns", 4, "PRP"),
        ("coordinating connectives", 3, "CCONJ"),
        ("subordinating connectives", 3, "SCONJ"),
    ]:
        tokens = [[cells for line in part if (cells := line.split("\t"))[0].isdigit()] for part in parts]
        gold = [100 * np.mean([cells[column] == value for cells in own if cells[3] != "PUNCT"]) for own in tokens]
        assert np.corrcoef(found[name], gold)[0, 1] > 0.8 and np.mean(found[name]) == pytest.approx(
            np.mean(gold), 0.2
        ), name


def spacy_rules(folder):
    """Saves a pipeline that knows a few words, and returns its path."""
    import spacy

    ruler = (pipeline := spacy.blank("de")).add_pipe("attribute_ruler")
    ruler.add([[{"LOWER": {"IN": ["der", "the"]}}]], {"POS": "DET", "MORPH": "Case=Nom"})
    ruler.add([[{"LOWER": "hund"}]], {"POS": "NOUN"})
    pipeline.to_disk(folder / "rules")
    return str(folder / "rules")


@pytest.mark.slow
def test_syntax_counts_what_a_spacy_pipeline_marks(tmp_path):
    found = measured("syntax", ["Der Hund bellt laut.", "Hund!"], model=spacy_rules(tmp_path))
    assert found == {"morphology Case=Nom": [25, 0], "tag DET": [25, 0], "tag NOUN": [25, 100]}


def test_dependency_measures_follow_a_tree_that_was_worked_by_hand():
    import spacy

    words, heads = ["The", "old", "man", ",", "who", "sang", ",", "left", "."], [2, 2, 7, 2, 5, 2, 2, 7, 7]
    relations = ["det", "amod", "nsubj", "punct", "nsubj", "relcl", "punct", "ROOT", "punct"]
    found = syntax._measures(spacy.tokens.Doc(spacy.blank("en").vocab, words, heads=heads, deps=relations))
    # Without the punctuation the distances are 2, 1, 3, 1 and 2, and `who` is three steps from the root.
    assert (found["mean dependency distance"], found["mean tree depth"]) == (1.8, 3)
    assert (found["share of words before their head"], found["relation nsubj"]) == pytest.approx((0.8, 100 / 3))


@pytest.mark.slow
def test_an_odd_text_gets_a_value_like_those_of_train_and_patterns_are_pruned(tmp_path):
    draw, words = random.Random(0), ["the", "of", "and", "house", "remarkable", "was", "in", "ran"]
    levels = [number % 3 for number in range(60)]
    texts = [" ".join(draw.choices([*words, *["!"] * level, "."], k=80)) for level in levels]
    (tmp_path / "rows.csv").write_text("text,label\n" + "".join(map("{},{}\n".format, texts, levels)))
    changes = {"data.train": str(tmp_path / "rows.csv"), "task": "regression", "log.report": False}
    patterns = {"extractor": "masked_ngrams", "function_tagger": ""}
    changes["features"] = {"sentences": {}, "punctuation": {}, "length_patterns": patterns}
    lingtext.train_and_evaluate(configs.load("style", changes), tmp_path / "run")
    model, odd = lingtext.load(tmp_path / "run"), ["", "!!!!!!!!", "! " * 50, "Hi."]
    model.save(tmp_path / "small", prune=0.5)
    for each in (model, lingtext.load(tmp_path / "small")):
        assert all(-2 < value < 4 for value in each.predict(odd))
        why = each.explain(odd[2])
        assert max(abs(reason.contribution) for reason in why.reasons) < 2
    whole, half = (lingtext.load(tmp_path / name)._model.pipeline.extractors for name in ("run", "small"))
    assert half["length_patterns"].width == round(whole["length_patterns"].width / 2)
