"""The server's routes, limits and batching, over real connections."""

import json
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
from servers import answer_on, in_a_thread, model_with_columns, release_model, wait_until

import lingtext
from lingtext.serving import batching, endpoint

TEXTS = ["What a lovely day!", "", "the train is late AGAIN :(", "naïve 東京 😡\n<b>x</b>\0"]
HELLO = {"texts": ["hello"]}


@pytest.fixture(scope="module")
def client(linear):
    with in_a_thread(lingtext.load(linear)) as client:
        yield client


@pytest.fixture
def gated(linear, monkeypatch):
    """A model whose predictions wait while `gate` is clear. `batches` lists the texts of each that has started."""
    monkeypatch.setattr(batching, "_SECONDS_ON_THE_LOOP", 0)
    model = lingtext.load(linear)
    outputs, model.gate, model.batches = model.shard_outputs, threading.Event(), []

    def gated_outputs(columns):
        model.batches.append(texts := columns[0])
        assert model.gate.wait(60)
        if "bad cell" in texts or "bug" in texts:
            raise RuntimeError("a bug") if "bug" in texts else lingtext.UserError("A bad cell.")
        return outputs(columns)

    model.shard_outputs = gated_outputs
    model.gate.set()
    return model


def behind_one_batch(client, model, pool, bodies):
    """Sends a request that holds the model, and then the bodies, which queue behind it. Returns all their futures."""
    model.gate.clear()
    model.batches.clear()
    futures = [pool.submit(client.ask, "/predict", HELLO)]
    wait_until(lambda: model.batches)
    futures += [pool.submit(client.ask, "/predict", body) for body in bodies]
    wait_until(lambda: client.metric("waiting_requests", path="/predict") == len(futures))
    return futures


def assert_alike(lines, expected):
    """Checks that predictions are equal, but for rounding that depends on the batch."""
    assert len(lines) == len(expected)
    for line, other in zip(lines, expected, strict=True):
        assert list(line) == list(other)
        assert list(line.get("probabilities", ())) == list(other.get("probabilities", ()))
        for key, value in other.items():
            assert line[key] == (pytest.approx(value, abs=1e-6) if key in ("value", "probabilities") else value)


def assert_as_described(client, path, body):
    description = client.ask("/openapi.json")[1]
    operation = description["paths"][path]["post"]
    status, answer = client.ask(path, body)
    for value, part in ((body, operation["requestBody"]), (answer, operation["responses"][str(status)])):
        jsonschema.validate(
            value, part["content"]["application/json"]["schema"] | {"components": description["components"]}
        )


@pytest.mark.parametrize("options", [{}, {"top_k": 2}, {"threshold": 0.999}])
def test_predictions_are_the_lines_of_predict(client, linear, cli, write, options):
    rows = write("texts.jsonl", "".join(json.dumps({"text": text}) + "\n" for text in TEXTS))
    _, out, _ = cli("predict", f"--workdir={linear}", f"--input={rows}", *(f"--{k}={v}" for k, v in options.items()))
    expected = list(map(json.loads, out.splitlines()))
    assert_alike(client.predictions(texts=TEXTS, **options), expected)
    assert_alike(client.predictions(rows=[{"id": 1, " Text": text} for text in TEXTS], **options), expected)
    assert_as_described(client, "/predict", {"texts": TEXTS} | options)


def test_no_texts_many_texts_and_half_an_emoji(client):
    assert client.predictions(texts=[]) == client.predictions("/explain", rows=[]) == []
    assert_alike(client.predictions(texts=TEXTS * 150), client.predictions(texts=TEXTS) * 150)
    assert client.predictions(texts=["lovely \ud83d"]) == client.predictions(texts=["lovely ?"])
    assert client.predictions(rows=[{"text": ["\ud83d"]}]) == client.predictions(texts=['["?"]'])


@pytest.mark.parametrize("label", [None, "negative"])
def test_an_explanation_joins_its_prediction(client, linear, label):
    model, body = lingtext.load(linear), {"texts": TEXTS, "top_k": 1, "threshold": 0.999}
    lines = client.predictions("/explain", label=label, **body)
    assert_alike([{key: line[key] for key in ("label", "probabilities")} for line in lines], client.predictions(**body))
    for text, line in zip(TEXTS, lines, strict=True):
        expected = model.explain(text, label)
        assert (line["text"], line["explained_label"]) == (text, expected.label)
        assert [word["word"] for word in line["words"]] == [word.word for word in expected.words]
        total = sum(feature["contribution"] for feature in line["features"])
        assert total == pytest.approx(expected.score - expected.baseline, abs=1e-4)
    assert_as_described(client, "/explain", body)


@pytest.mark.parametrize("name", ["multilabel", "regression"])
def test_the_other_tasks(tmp_path, name):
    model = release_model(tmp_path, name)
    with in_a_thread(model) as client:
        assert_alike(client.predictions(texts=TEXTS), model.predictions(TEXTS))
        for path in ("/predict", "/explain"):
            assert_as_described(client, path, {"texts": TEXTS})
        assert client.ask("/predict", HELLO | {"top_k": 1})[0] == (422 if name == "regression" else 200)


@pytest.mark.slow
def test_a_model_with_several_columns_takes_rows(tmp_path):
    model = model_with_columns(tmp_path)
    rows = [{"title": "Broken", "body": "it fell apart", "price": 3.5}, {"title": None, "body": "fine", "price": None}]
    with in_a_thread(model) as client:
        expected = model.predictions(rows)
        assert_alike(client.predictions(rows=rows), expected)
        described = client.ask("/model")[1]
        assert (described["text_columns"], described["other_columns"]) == (["title", "body"], ["price"])
        for body, cause in (
            (HELLO, "reads the columns title, body, price"),
            ({"rows": [rows[0], {"title": "a", "body": "b"}]}, "rows[1] has no column 'price'"),
            ({"rows": [rows[0] | {"price": "cheap"}]}, "'cheap' is not a number"),
        ):
            status, answer = client.ask("/predict", body)
            assert status == 422 and cause in answer["error"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not JSON"),
        (b'{"texts": ["a"', "not JSON"),
        (b'{"texts": ["caf\xe9"]}', "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (["a"], "Expected `object`, got `array`"),
        ({}, 'either "texts" or "rows"'),
        ({"texts": [], "rows": []}, 'either "texts" or "rows"'),
        ({"text": "a"}, "unknown field `text`"),
        ({"texts": "a"}, "got `str` - at `$.texts`"),
        ({"texts": ["a", None]}, "got `null` - at `$.texts[1]`"),
        ({"rows": ["a"]}, "at `$.rows[0]`"),
        ({"rows": [{"body": "a"}]}, "rows[0] has no column 'text'"),
        ({"rows": [{"text": None}]}, "rows[0] is null"),
        (HELLO | {"top_k": 0}, "top_k is 0"),
        (HELLO | {"top_k": True}, "at `$.top_k`"),
        (HELLO | {"threshold": 2}, "threshold is 2"),
        (HELLO | {"threshold": float("nan")}, "threshold is nan"),
        (HELLO | {"label": "glad"}, "label"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_body_gets_422_and_its_cause(client, body, cause):
    for path in ("/predict", "/explain"):
        status, answer = client.ask(path, body)
        assert status == 422 and cause in answer["error"]


def test_the_other_routes(client):
    assert client.ask("/health") == (200, {"status": "ok"})
    model = client.ask("/model")[1]
    assert (model["task"], model["labels"]) == ("classification", ["negative", "neutral", "positive"])
    assert client.ask("/nowhere") == (404, {"error": "Not Found"})
    assert client.ask("/predict") == (405, {"error": "Method Not Allowed"})
    gets = [path for path, methods in client.ask("/openapi.json")[1]["paths"].items() if "get" in methods]
    assert [client.ask(path)[0] for path in gets] == [200] * 3


def test_a_request_past_a_limit_gets_413(linear, monkeypatch):
    for name, value in {"BODY_BYTES": "1000", "TEXTS": "3", "EXPLAINED_CHARACTERS": "20"}.items():
        monkeypatch.setenv(f"LINGTEXT_MAX_{name}", value)
    model = lingtext.load(linear)
    model.config.limits.text_characters = 50
    with in_a_thread(model) as client:
        for path, body, setting in (
            ("/predict", b" " * 20_000_000, "LINGTEXT_MAX_BODY_BYTES"),  # still being sent when it is refused
            ("/predict", iter([b" " * 600] * 2), "LINGTEXT_MAX_BODY_BYTES"),  # in chunks, with no declared length
            ("/predict", {"texts": ["a"] * 4}, "LINGTEXT_MAX_TEXTS"),
            ("/predict", {"texts": ["a" * 51]}, "limits.text_characters"),
            ("/explain", {"texts": ["a" * 11] * 2}, "LINGTEXT_MAX_EXPLAINED_CHARACTERS"),
        ):
            status, answer = client.ask(path, body)
            assert status == 413 and setting in answer["error"]
        assert client.ask("/predict", b"", **{"content-length": "1001"})[0] == 413  # without waiting for the body
        assert client.ask("/predict", json.dumps({"texts": ["a" * 50] * 3}).ljust(1000))[0] == 200


def test_concurrent_requests_share_a_batch_and_keep_their_own_answers(gated, linear):
    bodies = [{"texts": TEXTS[i % 4 :], "top_k": 1 + i % 3} for i in range(8)]
    with in_a_thread(gated) as client, ThreadPoolExecutor(9) as pool:
        assert gated.batches  # it was warmed up
        _, *futures = behind_one_batch(client, gated, pool, bodies)
        assert client.ask("/health")[0] == 200
        gated.gate.set()
        model = lingtext.load(linear)
        for body, future in zip(bodies, futures, strict=True):
            assert_alike(future.result()[1]["predictions"], model.predictions(**body))
        assert list(map(len, gated.batches)) == [1, 20]
        counts = [client.metric(name, path="/predict") for name in ("batches_total", "texts_total", "waiting_requests")]
        assert counts == [2, 21, 0]
        assert client.metric("requests_total", path="/predict", status="200") == 9
        assert client.metric("request_seconds_bucket", path="/predict", le="+Inf") == 9


def test_a_request_that_fails_does_not_fail_its_batch(gated, caplog):
    with in_a_thread(gated) as client, ThreadPoolExecutor(5) as pool:
        futures = behind_one_batch(client, gated, pool, [{"texts": [text]} for text in ("a", "bad cell", "bug", "b")])
        gated.gate.set()
        assert [future.result()[0] for future in futures] == [200, 200, 422, 500, 200]
    assert "RuntimeError: a bug" in caplog.text


@pytest.mark.parametrize(("limit", "value", "queued"), [("WAITING_REQUESTS", 3, 2), ("BODY_BYTES", 1000, 9)])
def test_overload_gets_503_until_it_passes(gated, monkeypatch, limit, value, queued):
    monkeypatch.setenv(f"LINGTEXT_MAX_{limit}", str(value))
    body = json.dumps(HELLO).ljust(1000)
    with in_a_thread(gated) as client, ThreadPoolExecutor(10) as pool:
        futures = behind_one_batch(client, gated, pool, [body] * queued)
        with client.connect() as connection:
            connection.request("POST", "/predict", body)
            response = connection.getresponse()
            assert (response.status, response.headers["retry-after"]) == (503, "1")
        gated.gate.set()
        assert {future.result()[0] for future in futures} == {200}
        assert client.ask("/predict", body)[0] == 200


@pytest.mark.slow
def test_a_request_that_has_waited_too_long_gets_503(gated, monkeypatch):
    monkeypatch.setenv("LINGTEXT_MAX_WAITING_SECONDS", "1")
    with in_a_thread(gated) as client, ThreadPoolExecutor(2) as pool:
        futures = behind_one_batch(client, gated, pool, [HELLO])
        threading.Timer(1.1, gated.gate.set).start()
        assert [future.result()[0] for future in futures] == [200, 503]


def test_a_body_that_stalls_gets_408(client, monkeypatch):
    monkeypatch.setattr(endpoint, "_SECONDS_FOR_A_BODY", 0.05)
    with client.connect() as connection:
        connection.request("POST", "/predict", b'{"texts"', {"content-length": "100"})
        assert answer_on(connection)[0] == 408


def test_the_token(linear, monkeypatch):
    monkeypatch.setenv("LINGTEXT_TOKEN", "sesame\n")
    with in_a_thread(linear) as client:
        guarded = {"/predict": HELLO, "/explain": HELLO, "/model": None, "/metrics": None, "/openapi.json": None}
        for path, body in guarded.items():
            assert client.ask(path, body)[0] == 401
            given = ["Bearer", "Bearer sesam", "Bearer sésame", "Basic sesame", "bearer sesame"]
            assert [client.ask(path, body, authorization=each)[0] for each in given] == [401] * 4 + [200]
        assert client.ask("/health")[0] == client.ask("/")[0] == 200


@pytest.mark.parametrize("size", [60_000, 1_000_000])
def test_a_small_request_does_not_wait_for_a_large_one(gated, size):
    outputs, gate, has_begun = gated.shard_outputs, threading.Event(), threading.Event()

    def slow_if_large(columns):
        if len(columns[0][0]) == size:
            has_begun.set()
            assert gate.wait(60)
        return outputs(columns)

    gated.shard_outputs = slow_if_large
    with in_a_thread(gated) as client, ThreadPoolExecutor(1) as pool:
        large = pool.submit(client.predictions, texts=["word " * (size // 5)])
        assert has_begun.wait(60)
        assert len(client.predictions(texts=TEXTS)) == len(TEXTS) and not large.done()
        gate.set()
        assert len(large.result()) == 1


def test_a_foreign_host_is_refused_unless_it_is_allowed(client, linear):
    own = ["localhost", "LOCALHOST.:8000", "127.0.0.1:1", "[::1]:8000"]
    foreign = ["models.example", "localhost.models.example", "127.0.0.1.models.example:80", "192.0.2.1", "[", ""]
    for path, body in (("/predict", HELLO), ("/model", None), ("/", None)):
        assert [client.ask(path, body, host=host)[0] for host in own + foreign] == [200] * 4 + [403] * 6
    assert "--allow_host" in client.ask("/health", host=foreign[0])[1]["error"]
    for allowed, statuses in ((["Models.example"], [200, 403]), (["*"], [200, 200])):
        with in_a_thread(linear, allow_host=allowed) as other:
            assert [other.ask("/health", host=host)[0] for host in ("models.example:443", foreign[1])] == statuses


def test_mistakes_in_starting_it(cli, linear, monkeypatch):
    def refusal(*flags):
        status, out, err = cli("serve", f"--workdir={linear}", *flags)
        assert (status, out, err.count("\n")) == (1, "", 1)
        return err

    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in refusal(f"--port={taken.getsockname()[1]}")
    assert "from 0 to 65535" in refusal("--port=70000")
    assert "takes names such as" in refusal("--port=0", "--allow_host=https://models.example")
    assert "at least 1" in refusal("--workers=0")
    monkeypatch.setenv("LINGTEXT_MAX_TEXTS", "many")
    assert "LINGTEXT_MAX_TEXTS is 'many'" in refusal("--port=0")
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "[serve]" in refusal("--port=0")
