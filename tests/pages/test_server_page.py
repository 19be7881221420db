"""The server's page, in Chromium."""

import contextlib
import shutil
import socket
import subprocess
import threading

import pytest
from browsers import browser as browser
from playwright.sync_api import expect
from servers import Client, in_a_thread, model_with_columns, release_model, wait_until

import lingtext
from lingtext.core.wording import percent, readable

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


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def shows(page, text):
    expect(page.locator("#result")).to_have_attribute("aria-busy", "false")
    expect(page.locator(".typed").first).to_have_text(text)


@pytest.mark.parametrize("width", [360, 1100])
def test_typing_shows_the_label_and_what_is_behind_it(browser, linear, monkeypatch, width):
    monkeypatch.setenv("LINGTEXT_TOKEN", "sésame ключ")
    monkeypatch.setenv("LINGTEXT_MAX_EXPLAINED_CHARACTERS", "100")
    model, text = lingtext.load(linear), "What a lovely, sunny day!"
    with in_a_thread(model) as client:
        page, problems = opened(browser, client, viewport={"width": width, "height": 700})
        expect(page.get_by_label("token")).to_be_focused()
        page.keyboard.type("wröng\n")
        expect(page.get_by_role("alert")).to_contain_text("not the server's token")
        page.get_by_label("token").fill("sésame ключ")
        page.keyboard.press("Enter")

        expect(page.get_by_label("text")).to_be_focused()
        page.keyboard.type(text)
        shows(page, text)
        explanation, probabilities = model.explain(text), model.predict_proba([text])[0]
        expect(page.locator("#answer")).to_have_text(explanation.label)
        ranked = sorted(zip(probabilities, model.labels, strict=True), reverse=True)
        expect(page.locator("#labels button")).to_have_text([f"{label} {percent(p)}" for p, label in ranked])
        expect(page.locator(".reasons .name").first).to_have_text(explanation.reasons[0].meaning)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator(".reasons .number").first.bounding_box()["x"] < width - 40

        for key in ("Tab", "Tab", "Tab", "Tab", "Enter"):
            page.keyboard.press(key)
        expect(page.locator("#why h3")).to_contain_text(f"for and against {ranked[-1][1]}")
        expect(page.get_by_role("button", name=ranked[-1][1], pressed=True)).to_be_focused()
        model.threshold = 1.0
        page.get_by_role("button", name="Predict").click()
        expect(page.locator("#answer")).to_have_text("No label")
        page.get_by_label("text").fill("a" * 101)
        expect(page.get_by_role("alert")).to_contain_text("at most 100")
        expect(page.locator("#result")).to_be_hidden()
    assert problems == []


def test_a_slow_server_gets_one_request_at_a_time_and_a_hung_one_times_out(browser, linear, monkeypatch):
    model, is_open, asked = lingtext.load(linear), threading.Event(), []
    explain_rows = model.explain_rows

    def slowly(rows, *rest):
        asked.append(rows[0][0])
        is_open.wait()
        return explain_rows(rows, *rest)

    with in_a_thread(model) as client, contextlib.ExitStack() as stack:
        stack.callback(is_open.set)
        page, problems = opened(browser, client)
        page.get_by_label("text").fill("good")
        shows(page, "good")
        monkeypatch.setattr(model, "explain_rows", slowly)
        page.get_by_label("text").fill("bad")
        expect(page.get_by_role("status")).to_contain_text("Waiting")
        page.get_by_label("text").press_sequentially(" day", delay=300)
        expect(page.locator("#result")).to_have_attribute("aria-busy", "true")
        assert client.metric("waiting_requests", path="/explain") == 1
        is_open.set()
        shows(page, "bad day")
        assert len(asked) <= 2

        is_open.clear()
        page.evaluate("() => { const real = AbortSignal.timeout; AbortSignal.timeout = () => real(500); }")
        page.get_by_label("text").fill("hung")
        expect(page.get_by_role("alert")).to_contain_text("did not answer")
        expect(page.locator("#result")).to_be_hidden()
        is_open.set()
        shows(page, "hung")
    assert problems == []


def test_the_text_outlives_a_restart_with_another_token_or_model(browser, linear, tmp_path, monkeypatch):
    model, port = lingtext.load(linear), free_port()
    with in_a_thread(model, port=port) as client:
        page, problems = opened(browser, client)
        page.get_by_label("text").fill("one")
        shows(page, "one")
    page.get_by_label("text").fill("two")
    expect(page.get_by_role("alert")).to_have_text("The server cannot be reached.")
    monkeypatch.setenv("LINGTEXT_TOKEN", "new")
    with in_a_thread(model, port=port):
        expect(page.get_by_role("alert")).to_have_text("The server now needs a token.")
        page.get_by_label("token").fill("new")
        page.keyboard.press("Enter")
        shows(page, "two")
    with in_a_thread(model_with_columns(tmp_path), port=port):
        page.get_by_role("button", name="Predict").click()
        expect(page.get_by_label("title")).to_have_value("two")
        shows(page, "two")
    assert problems == []


@pytest.mark.skipif(not shutil.which("nginx"), reason="nginx is not installed")
def test_behind_nginx_under_a_prefix(browser, linear, tmp_path):
    front, back = free_port(), free_port()
    folders = "".join(f"{kind}_temp_path {tmp_path};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    routes = "".join(f"location {path} {{ proxy_pass http://127.0.0.1:{back}/; }}" for path in ("= /a/b", "/a/b/"))
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {tmp_path}/pid; events {{}} "
        f"http {{ access_log off; {folders} server {{ listen 127.0.0.1:{front}; {routes} }} }}"
    )
    with (
        subprocess.Popen(["nginx", "-e", "stderr", "-c", tmp_path / "nginx.conf"]) as nginx,
        contextlib.ExitStack() as stack,
    ):
        stack.callback(nginx.terminate)
        wait_until((tmp_path / "pid").exists)
        with in_a_thread(lingtext.load(linear), port=back):
            page, problems = opened(browser, Client(f"http://127.0.0.1:{front}/a/b"))
            page.get_by_label("text").fill("a lovely day")
            shows(page, "a lovely day")
        page.get_by_role("button", name="Predict").click()
        expect(page.get_by_role("alert")).to_contain_text("such as a proxy, answered in its place (502 Bad Gateway)")
        with in_a_thread(lingtext.load(linear), port=back):
            shows(page, "a lovely day")
            expect(page.get_by_role("alert")).to_be_hidden()
    assert problems == []


def test_texts_labels_and_features_stay_text(browser, tmp_path):
    with in_a_thread(model_with_columns(tmp_path, labels=(MARKUP, "so <b>bad</b> here"))) as client:
        page, problems = opened(browser, client, bypass_csp=True)  # the page must not depend on its policy for this
        page.get_by_label("price").fill(MARKUP[:20])
        expect(page.get_by_role("alert")).to_contain_text(MARKUP[:20])
        page.get_by_label("price").fill("3")
        page.get_by_label("title").fill("Great")
        page.get_by_label("body").fill(MARKUP)
        expect(page.locator(".typed")).to_have_text(["Great", MARKUP])
        expect(page.locator("#answer")).to_have_text(MARKUP)
        expect(page.locator("#labels bdi")).to_have_text([MARKUP, "so <b>bad</b> here"])
        assert (page.locator("img, b").count(), page.title(), problems) == (0, "lingtext", [])


@pytest.mark.parametrize("name", ["multilabel", "regression"])
def test_the_page_shows_the_other_tasks(browser, tmp_path, name):
    model, text = release_model(tmp_path, name), "what a lovely morning"
    (line,) = model.predictions([text])
    with in_a_thread(model) as client:
        page, problems = opened(browser, client)
        page.get_by_label("text").fill(text)
        expected = readable(line["value"], digits=4) if "value" in line else ", ".join(line["labels"]) or "No label"
        expect(page.locator("#answer")).to_have_text(expected)
        expect(page.locator(".typed")).to_have_text([text] * max(len(line.get("labels", ())), 1))
    assert problems == []
