"""The report and the page of explanations, in Chromium."""

import json
import random

import pytest
from browsers import browser as browser

from lingtext import config as configs
from lingtext.workflow.run import train_and_evaluate

HOSTILE = '<img src=x onerror="document.title=1"><script>document.title=1</script>'


def opened(browser, path, width=1100):
    """The page, and every address that it asked for."""
    page, asked = browser.new_page(viewport={"width": width, "height": 800}, bypass_csp=True), []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(path.as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    return page, asked


def trained_on(rows, write, tmp_path, **overrides):
    path = write("train.jsonl", "\n".join(map(json.dumps, rows)))
    train_and_evaluate(configs.load("default", {"data.train": str(path)} | overrides), tmp_path / "run")
    return tmp_path / "run"


@pytest.mark.parametrize("width", [360, 1100])
def test_the_report_answers_its_questions_in_order(browser, trained, width):
    page, asked = opened(browser, trained / "report.html", width)
    test = json.loads((trained / "results.json").read_text())["splits"]["test"]
    assert asked == [(trained / "report.html").as_uri()]
    assert page.locator("h2").all_inner_texts() == [
        *("How good the model is", "What it confuses", "What those mistakes look like"),
        *("What it relies on", "What to try next"),
    ]
    assert f"90 rows of demo:test (test), the model's label is right for {test['accuracy']:.1%}" in page.inner_text(
        ".lead"
    )
    assert list(map(int, page.locator("#confusion td").all_inner_texts())) == sum(test["confusion"]["counts"], [])
    assert page.locator("#worth td").nth(1).inner_text() == f"{100 * test['macro_f1']:.2f}"
    page.get_by_text("can be trusted").click()
    assert [each.bounding_box()["width"] > 20 for each in page.locator("svg polyline").all()] == [True] * 6
    assert page.locator("#errors mark").count() and "<bdi>" not in page.inner_text("body")


@pytest.mark.slow
def test_numbered_classes_are_in_order_and_mistakes_are_varied(browser, write, tmp_path):
    chance, words = random.Random(0), ["red", "green", "blue", "cat", "dog", "tree", "house", "river", "stone", "cloud"]
    rows = [
        {"text": f"w{min(i % 14, 12)} {' '.join(chance.sample(words, 3))}", "shop": f"s{i % 3}", "label": i % 14 + 1}
        for i in range(700)
    ]
    rows += [
        {"text": f"w0 the very same long sentence once more {i}", "shop": "s0", "label": 1 + i % 2} for i in range(60)
    ]
    run = trained_on(rows, write, tmp_path, **{"features.categories": {"names": "shop"}, "data.dev_share": 0.3})
    page, _ = opened(browser, run / "report.html", 360)
    names = list(map(str, range(1, 15)))
    assert page.locator("#confusion [scope=col]").all_inner_texts() == names
    assert page.locator("#confusion [scope=row]").all_inner_texts() == names
    assert "“1” (5" in page.inner_text("body") and "“13” taken for “14”" in page.inner_text("#commonest")
    assert page.locator("#errors h3").first.inner_text() == page.locator("#commonest td").first.inner_text()
    texts = page.locator("#errors .typed").all_inner_texts()
    assert 0 < sum("very same" in text for text in texts) <= 2 < len(texts)  # one for each direction
    assert page.inner_text("#errors").count("shop: “s") == len(texts)
    assert "so it may now get them right" in page.inner_text("body")


@pytest.mark.slow
@pytest.mark.parametrize("task", ["classification", "multilabel", "regression"])
def test_the_report_stays_short_with_many_labels_and_for_values(browser, write, tmp_path, task):
    chance = random.Random(0)
    rows = [{"text": f"w{i % 300 + chance.randrange(2)} x{i}", "label": 1000 * (i % 300)} for i in range(1500)]
    page, _ = opened(browser, trained_on(rows, write, tmp_path, task=task) / "report.html", 360)
    assert page.locator("tr:visible").count() < 350 and "e+" not in page.inner_text("body")
    assert page.locator("#errors .typed").count() and page.locator("#strongest tr").count()


@pytest.fixture
def hostile(write, tmp_path):
    def train(**overrides):
        rows = [{"text": f"{('secretword', 'pie')[i % 2]} {i}", "label": (HOSTILE, "food")[i % 2]} for i in range(20)]
        test = write("test.jsonl", json.dumps({"text": f"secretword {HOSTILE}\n  שלום!", "label": "food"}))
        return trained_on(rows, write, tmp_path, **overrides, **{"data.test": str(test)})

    return train


@pytest.mark.parametrize("width", [360, 1100])
def test_users_text_stays_as_typed_in_both_pages(browser, hostile, cli, tmp_path, width):
    run = hostile()
    cli("explain", f"--workdir={run}", f"--input={tmp_path}/test.jsonl", f"--output={tmp_path}/why.html")
    for path in (run / "report.html", tmp_path / "why.html"):
        page, asked = opened(browser, path, width)
        assert (page.locator("img, script").count(), len(asked)) == (0, 1)
        assert page.inner_text(".typed") == f"secretword {HOSTILE}\n  שלום!"
        assert "secretword" in page.locator(".typed mark.for[data-amount^='+']").all_inner_texts()


def test_a_switch_leaves_users_text_out(hostile):
    report = (hostile(**{"log.report_texts": False}) / "report.html").read_text()
    assert "What each block is worth" in report
    assert not any(part in report for part in ("secr", "word ", "pie"))


def test_the_switch_also_rewrites_the_report_of_a_finished_run(hostile):
    assert "secretword" in (hostile() / "report.html").read_text()
    assert "secretword" not in (hostile(**{"log.report_texts": False}) / "report.html").read_text()
