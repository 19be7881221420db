import json

import numpy as np
import pytest
from browsers import browser as browser

import lingtext
from lingtext import config as configs
from lingtext.data.sources import Source
from lingtext.inference import forward
from lingtext.workflow.run import train_and_evaluate

TEXTS = ["I do not like this AWFUL bus :(", "", "ok", "what a lovely, lovely day!!!"]
HOSTILE = '<img src=x onerror="document.title=1"><script>document.title=1</script>'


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


def doubt_in(explanation):
    return sum(each.contribution for each in explanation.features if each.block == "doubt")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lingcnn", "stack", "mlp", "deep", "scikit_mlp", "svm", "liblinear"])
def test_contributions_add_up_to_the_models_own_logit_less_the_baseline(models, name):
    model = models[name]
    for text, logits in zip(TEXTS, model.outputs((text, "") for text in TEXTS), strict=True):
        for label in (None, "neutral"):
            found = model.explain(text, label)
            assert found.label == (label or model.labels[logits.argmax()])
            logit = logits[model.labels.index(found.label)] - logits.mean()
            assert sum(each.contribution for each in found.features) == pytest.approx(logit - found.baseline, abs=1e-4)
            if name in ("stack", "mlp"):  # all their blocks are n-grams
                assert found.beyond_words == pytest.approx(doubt_in(found), abs=1e-4)
                blank = model.explain("", found.label)
                assert found.baseline == pytest.approx(blank.score - doubt_in(blank), abs=1e-5)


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
    assert out.startswith("negative (") and "awful[+" in out and "\x1b" not in out
    cli("explain", f"--workdir={linear}", f"--input={path}", f"--output={tmp_path}/why.jsonl")
    assert json.loads((tmp_path / "why.jsonl").read_text())["words"][0]["word"] == "awful"


def opened(browser, path, width=1100):
    """The page, and every address that it asked for."""
    page, asked = browser.new_page(viewport={"width": width, "height": 800}, bypass_csp=True), []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(path.as_uri())
    return page, asked


def test_the_report_in_a_browser(browser, trained):
    page, asked = opened(browser, trained / "report.html", width=400)
    results = json.loads((trained / "results.json").read_text())
    assert asked == [(trained / "report.html").as_uri()]
    assert page.locator("h2").all_inner_texts() == [
        *("Scores", "Learning curves", "Classes", "Confidence", "What each block is worth"),
        *("Strongest features", "What the filters fire on", "Most confident errors"),
    ]
    assert list(map(int, page.locator("#confusion td").all_inner_texts())) == sum(
        results["splits"]["test"]["confusion"]["counts"], []
    )
    assert page.locator("#worth td").nth(1).inner_text() == f"{100 * results['splits']['test']['macro_f1']:.2f}"
    assert [each.bounding_box()["width"] > 20 for each in page.locator("svg polyline").all()] == [True] * 6
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


@pytest.fixture
def hostile(write, tmp_path):
    def train(**overrides):
        rows = [{"text": f"{('secretword', 'pie')[i % 2]} {i}", "label": (HOSTILE, "food")[i % 2]} for i in range(20)]
        data = {"data.train": str(write("train.jsonl", "\n".join(map(json.dumps, rows))))}
        data["data.test"] = str(write("test.jsonl", json.dumps({"text": f"secretword {HOSTILE}", "label": "food"})))
        train_and_evaluate(configs.load("default", data | overrides), tmp_path / "run")
        return tmp_path / "run"

    return train


def test_users_text_stays_text_in_both_pages(browser, hostile, cli, tmp_path):
    run = hostile(**{"text.tokenizer": "whitespace"})
    cli("explain", f"--workdir={run}", f"--input={tmp_path}/test.jsonl", f"--output={tmp_path}/why.html")
    for path in (run / "report.html", tmp_path / "why.html"):
        page, asked = opened(browser, path)
        assert (page.locator("img, script").count(), len(asked)) == (0, 1)
        assert f"secretword {HOSTILE}" in page.inner_text("body")


def test_a_switch_leaves_users_text_out(hostile):
    report = (hostile(**{"log.report_texts": False}) / "report.html").read_text()
    assert "What each block is worth" in report
    assert not any(part in report for part in ("secr", "word ", "pie"))


def test_the_switch_also_rewrites_the_report_of_a_finished_run(hostile):
    assert "secretword" in (hostile() / "report.html").read_text()
    assert "secretword" not in (hostile(**{"log.report_texts": False}) / "report.html").read_text()
