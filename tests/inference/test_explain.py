import json

import numpy as np
import pytest

import lingtext
from lingtext.data.sources import Source
from lingtext.inference import forward
from lingtext.workflow.run import train_and_evaluate

TEXTS = ["I do not like this AWFUL bus :(", "", "ok", "what a lovely, lovely day!!!"]


@pytest.fixture(scope="module")
def models(trained, linear, small, tmp_path_factory):
    """Between them, every way in which a block can enter a model."""
    folder = tmp_path_factory.mktemp("mixed")
    settings = {
        "features.ngrams": {"buckets": 999, "signed": True, "values": "mean"},
        "features.character_ngrams": {"min_count": 5},
    }
    settings |= {"model.blocks": {"character_ngrams": {"embedding": 3}, "sentence_counts": {"layer": -1}}}
    heads = {"deep": {"head": "mlp", "hidden": (12, 8)}, "scikit_mlp": {"hidden": 5}, "svm": {"costs": (0.1, 1.0)}}
    heads["liblinear"] = {"costs": 1.0, "rank": 200}
    train_and_evaluate(small(settings | {"heads": heads, "model.sentence_scaling": "standard"}), folder)
    found = {name: lingtext.load(folder, head=name) for name in heads}
    return (
        found
        | {name: lingtext.load(linear, head=name) for name in ("stack", "mlp")}
        | {"lingcnn": lingtext.load(trained)}
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lingcnn", "stack", "mlp", "deep", "scikit_mlp", "svm", "liblinear"])
def test_contributions_add_up_to_the_models_own_log_odds_less_a_typical_texts(models, name):
    model = models[name]
    for text, logits in zip(TEXTS, model.outputs((text, "") for text in TEXTS), strict=True):
        for label in (None, "neutral"):
            found = model.explain(text, label)
            assert found.label == (label or model.predict([text])[0])
            own = model.labels.index(found.label)
            odds = logits[own] - np.logaddexp.reduce(np.delete(logits, own))
            for parts, rest in ((found.features, 0), (found.reasons, 0), (found.spans, found.beyond_words)):
                assert sum(each.contribution for each in parts) + rest == pytest.approx(odds - found.baseline, abs=1e-4)
            assert found.has_typical and found.baseline == pytest.approx(model.explain("", found.label).baseline)
            if name in ("stack", "mlp"):  # all their blocks are n-grams
                apart = [
                    each.contribution for each in found.features if each.name == "(absent)" or each.block == "doubt"
                ]
                assert found.beyond_words == pytest.approx(sum(apart), abs=1e-4)


@pytest.mark.slow
def test_a_deep_networks_contributions_are_its_integrated_gradients(models, monkeypatch):
    coarse = models["deep"].explain(TEXTS[0]).words
    monkeypatch.setattr(forward, "_SEGMENTS", 2000)
    fine = [word.contribution for word in models["deep"].explain(TEXTS[0]).words]
    assert [word.contribution for word in coarse] == pytest.approx(fine, abs=0.01 * np.abs(fine).max())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lingcnn", "stack", "mlp"])
def test_deleting_the_top_words_moves_the_prediction_more_than_deleting_random_ones(models, name):
    model, random, drops = models[name], np.random.default_rng(0), []
    for found in model.explain_rows(Source("demo:test").rows()):
        words, amounts = map(np.array, zip(*found.words, strict=True))
        texts = [
            " ".join(np.delete(words, gone)) for gone in (np.argsort(-amounts)[:2], random.permutation(len(words))[:2])
        ]
        drops.append(found.probability - model.predict_proba(texts)[:, model.labels.index(found.label)])
    top, chance = np.mean(drops, axis=0)
    assert top > 2 * abs(chance)


@pytest.mark.slow
def test_engineered_features_are_named_with_their_values(models):
    values = {(each.block, each.name): each.value for each in models["lingcnn"].explain(TEXTS[0]).features}
    assert values["sentence_counts", "negated words"] == values["word_sentiment", "negated"] == 4
    assert values["words", "bus"] == 1


def test_the_terminal_gets_no_commands_from_a_text(linear, cli, write, tmp_path):
    path = write("new.txt", "awful \x1b]0;title\x07 day\n")
    out = cli("explain", f"--workdir={linear}", f"--input={path}", "--top_k=3")[1]
    assert out.startswith("Row 1: negative (") and "awful[+" in out and "\x1b" not in out
    cli("explain", f"--workdir={linear}", f"--input={path}", f"--output={tmp_path}/why.jsonl")
    assert json.loads((tmp_path / "why.jsonl").read_text())["words"][0]["word"] == "awful"
