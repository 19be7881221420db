"""The JavaScript runtime, in Node and in a browser. test_format_page.py runs it on a model of every kind."""

import functools
import http.server
import itertools
import json
import random
import shutil
import sys
import threading

import node
import pytest
import regex
from browsers import browser  # noqa: F401
from test_format_page import PHRASES

import lingtext
from lingtext import config as configs
from lingtext.core.model_files import read_description, write_description
from lingtext.data.sources import Source
from lingtext.features.pipeline import Pipeline

pytestmark = pytest.mark.slow

TEXTS = [*PHRASES, "what a lovely day", "cut \ud83d emoji \ude00", "", None]


def export(folder, changes, config="default"):
    common = {"data.train": "demo:train", "log.report": False, "log.tensorboard": False}
    lingtext.train_and_evaluate(configs.load(config, common | changes), folder / "run")
    lingtext.load(folder / "run").save(folder / "model")
    return folder / "model"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return export(tmp_path_factory.mktemp("javascript"), {})


@functools.cache
def odd_texts():
    """Each assigned character of the alphabets and a sample of the rest, and then random mixtures."""
    draw, characters = (
        random.Random(0),
        regex.findall(r"[^\p{Cn}\p{Co}\p{Cs}]", "".join(map(chr, range(sys.maxunicode)))),
    )
    characters = [each for each in characters if regex.match(r"[\p{LC}\p{M}\p{Z}\p{C}]", each) or draw.random() < 0.03]
    parts = [*" ".join(PHRASES).split(), *"".join(PHRASES) * 2, *"ıİIiſ:;=()-_.&/<>3^oO0xXdD@#' \u1039\u17d2ក" * 8]
    mixed = (draw.choices(draw.choices([characters, parts], [1, 9])[0], k=draw.randint(1, 6)) for _ in range(6000))
    return [f"a{each}b {each}. {each}\u0301" for each in characters] + list(map("".join, mixed))


@pytest.mark.parametrize("tokenizer", ["prose", "simple", "tweet"])
@pytest.mark.parametrize("lowercase", [True, False])
def test_words_are_pythons_in_any_characters(tmp_path, tokenizer, lowercase):
    changes = {"text.tokenizer": tokenizer, "text.lowercase": lowercase}
    folder, texts = export(tmp_path, changes, "fast"), odd_texts()
    corpus = Pipeline(configs.settings_of(configs.load("fast", changes)).text, {}).tokenizer(texts)
    found = zip(texts, node.ask(folder, words=texts), corpus.spell(corpus.words).to_pylist(), strict=True)
    assert [each for each in found if each[1] != each[2]][:5] == []


@pytest.mark.parametrize("config", ["default", "fast"])
def test_the_answers_are_pythons_on_real_texts(real_data, tmp_path, config):
    if not (paths := sorted(real_data.glob("jobs/*/test.csv.gz"))):
        pytest.skip("the jobs are not in the data folder")
    folder = export(
        tmp_path, {"data.train": f"{real_data}/jobs/languages/train.csv.gz", "data.train_rows": 1500}, config
    )
    columns = {"issues": ["title", "body"], "pairs": ["first"]}
    sources = (Source(str(path), columns.get(path.parent.name, ["text"]), "") for path in paths)
    node.check_predictions(folder, [text for each in sources for text in itertools.islice(each.texts(), 0, 2000, 10)])


@pytest.mark.parametrize("options", [{}, {"top_k": 2}, {"threshold": 0.6}, {"top_k": 1, "threshold": 0.0}], ids=str)
def test_options_and_odd_inputs_are_taken_as_python_takes_them(model, options):
    node.check_predictions(model, TEXTS, **options)


def test_a_text_of_one_very_long_piece_is_read(model):
    node.check_predictions(model, ["a" * 50_000, "é-" * 20_000, "中" * 20_000, "a" + "\u0301" * 50_000, "." * 50_000])


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"inputs": "a text"}, "takes an array"),
        ({"inputs": [{"body": "a"}]}, "lacks text"),
        ({"inputs": [{"text": ["a"]}]}, "must be a string"),
        ({"inputs": ["a"], "options": {"threshold": 2}}, "from 0 to 1"),
        ({"inputs": ["a " * 6_000_000]}, "more than"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_bad_input_is_refused(model, request_, message):
    assert message in node.ask(model, **request_)["error"]


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors", "TERMS.txt"])
def test_a_damaged_or_missing_file_is_named(model, tmp_path, name):
    path = shutil.copytree(model, tmp_path / "model") / name
    path.write_bytes(path.read_bytes()[:-2] + b"??")
    assert regex.match(f"{name} in .* is damaged", node.ask(path.parent, inputs=[])["error"])
    path.unlink()
    assert f"Cannot read {name}" in node.ask(path.parent, inputs=[])["error"]


def test_a_newer_format_and_a_work_folder_are_refused(model, tmp_path):
    folder = shutil.copytree(model, tmp_path / "model")
    write_description(folder, read_description(folder) | {"format": 99})
    assert "has format 99" in node.ask(folder, inputs=[])["error"]
    assert "Export the model" in node.ask(model.parent / "run/heads/stack/model", inputs=[])["error"]


def test_export_and_the_runtime_name_a_block_that_it_cannot_run(model, tmp_path, cli):
    folder = export(tmp_path, {"features.shape": {"extractor": "surface"}})
    assert "cannot run the block shape (surface.v1)" in node.ask(folder, inputs=[])["error"]
    assert "cannot run the block shape." in cli("export", f"--workdir={folder}", f"--output={tmp_path / 'a'}")[1]
    assert "runtime can run it" in cli("export", f"--workdir={model}", f"--output={tmp_path / 'b'}")[1]


def test_the_tarball_is_small_and_works_in_an_empty_project(model, tmp_path):
    (packed,) = json.loads(node.run("npm", "pack", "--json", node.PACKAGE, cwd=tmp_path))
    assert sum(each["size"] for each in packed["files"] if each["path"].endswith(".mjs")) < 50_000
    (tmp_path / "package.json").write_text("{}")
    node.run("npm", "install", "--offline", "--no-audit", "--no-fund", packed["filename"], cwd=tmp_path)
    script = 'import { load } from "lingtext"; const model = await load(process.argv[1]);'
    script += 'console.log(JSON.stringify(model.predict(["what a lovely day"])));'
    found = node.run("node", "--input-type=module", "-e", script, model.as_uri(), cwd=tmp_path)
    node.assert_same(json.loads(found), lingtext.load(model).predictions(["what a lovely day"]))


@pytest.fixture
def site(model, tmp_path):
    """The package and the model under a path prefix, behind a static server."""
    shutil.copytree(node.PACKAGE, tmp_path / "a b", ignore=shutil.ignore_patterns("node_modules", "model"))
    shutil.copytree(model, tmp_path / "a b/example/model")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/a%20b/example/"
        server.shutdown()


def test_a_browser_gives_pythons_answers(browser, site, model):  # noqa: F811
    (page := browser.new_page()).goto(site)
    texts = [*TEXTS, *odd_texts()[::10]]
    script = 'async (texts) => (await (await import("../index.mjs")).load("model")).predict(JSON.parse(texts))'
    node.assert_same(page.evaluate(script, json.dumps(texts)), lingtext.load(model).predictions(texts))
    node.assert_same(node.ask(f"{site}model/", inputs=TEXTS), lingtext.load(model).predictions(TEXTS))


def test_the_example_labels_and_colours_what_is_typed(browser, site, model, tmp_path):  # noqa: F811
    from playwright.sync_api import expect

    (page := browser.new_page()).goto(site)
    page.fill("#text", text := "I love this, <b>what a great day</b>")
    expect(page.locator("#answer")).to_contain_text(lingtext.load(model).predict([text])[0])
    expect(page.locator("#words")).to_have_text(text)
    assert {"love", "great"} & set(page.locator(".for").all_inner_texts())
    shutil.rmtree(tmp_path / "a b/example/model")
    page.reload()
    expect(page.locator("#answer")).to_contain_text("The server answered 404")
