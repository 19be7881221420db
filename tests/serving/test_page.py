"""The server's page, in Chromium."""

import pytest
from browsers import browser as browser
from playwright.sync_api import expect
from servers import in_a_thread, model_with_columns, release_model

import lingtext

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)

MARKUP = '<img src=x onerror="document.title=1">'


def opened(browser, client, **options):
    """Returns the page, and a list that collects its errors and any request to another server."""
    page, problems = browser.new_page(**options), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: "Content Security" in message.text and problems.append(message.text))
    page.on("request", lambda request: request.url.startswith(client.url) or problems.append(request.url))
    page.goto(client.url)
    return page, problems


def test_typing_shows_the_label_and_what_is_behind_it(browser, linear, monkeypatch):
    monkeypatch.setenv("LINGTEXT_TOKEN", "sesame")
    monkeypatch.setenv("LINGTEXT_MAX_EXPLAINED_CHARACTERS", "100")
    model, text = lingtext.load(linear), "What a lovely, sunny day!"
    with in_a_thread(model) as client:
        page, problems = opened(browser, client, viewport={"width": 360, "height": 700})
        page.get_by_label("token").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("not the server's token")
        page.get_by_label("token").fill("sesame")
        page.keyboard.press("Enter")

        page.get_by_label("text").fill(text)
        explanation, probabilities = model.explain(text), model.predict_proba([text])[0]
        expect(page.locator("#answer")).to_have_text(explanation.label)
        ranked = sorted(zip(probabilities, model.labels, strict=True), reverse=True)
        expect(page.locator("#probabilities button")).to_have_text([f"{label}{p:.1%}" for p, label in ranked])
        expect(page.locator("#words span")).to_have_text([word for word, _ in explanation.words])
        expect(page.locator("#features td").first).to_have_text(explanation.features[0].name)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

        page.get_by_role("button", name=ranked[-1][1]).click()
        expect(page.locator("#explained")).to_have_text(f"Why “{ranked[-1][1]}”")
        model.threshold = 1.0
        page.get_by_role("button", name="Predict").click()
        expect(page.locator("#answer")).to_have_text("No label is likely enough")
        page.get_by_label("text").fill("a" * 101)
        expect(page.get_by_role("alert")).to_contain_text("at most 100")
        expect(page.locator("#result")).to_be_hidden()
    assert problems == []


def test_texts_labels_and_features_stay_text(browser, tmp_path):
    with in_a_thread(model_with_columns(tmp_path, labels=(MARKUP, "so <b>bad</b> here"))) as client:
        page, problems = opened(browser, client, bypass_csp=True)  # the page must not depend on its policy for this
        page.get_by_label("price").fill(MARKUP[:20])
        expect(page.get_by_role("alert")).to_contain_text(MARKUP[:20])
        page.get_by_label("price").fill("3")
        page.get_by_label("title").fill("Great")
        page.get_by_label("body").fill(MARKUP)
        expect(page.locator("#words")).to_contain_text("onerror")
        expect(page.locator("#answer")).to_have_text(MARKUP)
        expect(page.locator("#probabilities bdi")).to_have_text([MARKUP, "so <b>bad</b> here"])
        assert (page.locator("img, b").count(), page.title(), problems) == (0, "lingtext", [])


@pytest.mark.parametrize("name", ["multilabel", "regression"])
def test_the_page_shows_the_other_tasks(browser, tmp_path, name):
    model, text = release_model(tmp_path, name), "what a lovely morning"
    (line,) = model.predictions([text])
    with in_a_thread(model) as client:
        page, problems = opened(browser, client)
        page.get_by_label("text").fill(text)
        expected = (
            f"{line['value']:#.4g}" if "value" in line else ", ".join(line["labels"]) or "No label is likely enough"
        )
        expect(page.locator("#answer")).to_have_text(expected)
        expect(page.locator("#words span")).to_have_text(text.split())
    assert problems == []
