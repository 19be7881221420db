import functools
import gzip
import hashlib
import http.server
import io
import threading
import types
import zipfile

import pytest

from lingtext import UserError
from lingtext.data.resources import Resource, fetch

CONTENT = b"sunny\t2\n"
DIGEST = hashlib.sha256(CONTENT).hexdigest()
PAGE = b"<html>Please sign in</html>"


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.fixture
def site(tmp_path, monkeypatch, write):
    """A loopback server, with an empty cache and data folder."""
    monkeypatch.setenv("LINGTEXT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("LINGTEXT_DATA_DIR", str(tmp_path / "data"))
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    server = http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path / "site"))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def publish(name, content):
        write(f"site/{name}", content)
        return f"http://127.0.0.1:{server.server_port}/{name}"

    def stop():
        server.shutdown()
        server.server_close()

    yield types.SimpleNamespace(publish=publish, asked=asked, stop=stop)
    stop()


def resource(*addresses, digest=DIGEST, name="words.txt"):
    return Resource(f"lexicons/{name}", digest, "For research only.", addresses)


def cached(tmp_path):
    return [path for path in (tmp_path / "cache").rglob("*") if path.is_file() and path.suffix != ".lock"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("words.txt", CONTENT),
        ("words.txt.gz", gzip.compress(CONTENT)),
        ("all.zip", zipped({"../../folder/words.txt": CONTENT})),
        ("all.zip", zipped({"folder/words.txt.gz": gzip.compress(CONTENT)})),
    ],
    ids=["plain", "gzipped", "zipped", "gzipped in a zip"],
)
def test_it_is_downloaded_once_and_its_terms_shown(site, caplog, name, content):
    wanted = resource(site.publish(name, content), digest=DIGEST.upper())
    assert fetch(wanted).read_bytes() == fetch(wanted).read_bytes() == CONTENT
    assert len(site.asked) == caplog.text.count("For research only.") == 1


def test_one_archive_serves_several_files(site):
    address = site.publish("all.zip", zipped({"words.txt": CONTENT, "more.txt": CONTENT}))
    assert fetch(resource(address)) != fetch(resource(address, name="more.txt"))
    assert len(site.asked) == 1


def test_a_local_copy_comes_first_and_is_checked(site, write):
    wanted = resource(site.publish("words.txt", CONTENT))
    local = write("data/lexicons/words.txt.gz", gzip.compress(CONTENT))
    assert fetch(wanted) == local
    local.write_bytes(gzip.compress(b"edited"))
    with pytest.raises(UserError, match="is not the published file"):
        fetch(wanted)
    assert site.asked == []


def test_a_damaged_download_is_fetched_again(site):
    wanted = resource(site.publish("words.txt", CONTENT))
    fetch(wanted).write_bytes(CONTENT[:3])
    assert fetch(wanted).read_bytes() == CONTENT


def test_a_wrong_digest_shows_both_values(site, tmp_path):
    with pytest.raises(UserError, match=f"{DIGEST}, not {'0' * 64}"):
        fetch(resource(site.publish("words.txt", CONTENT), digest="0" * 64))
    assert cached(tmp_path) == []


@pytest.mark.parametrize("name", ["words.txt", "words.txt.gz", "all.zip"])
def test_a_web_page_in_its_place_is_not_cached(site, tmp_path, name):
    with pytest.raises(UserError, match=f"put it at {tmp_path}/data/lexicons/words.txt"):
        fetch(resource(site.publish(name, PAGE)))
    assert cached(tmp_path) == []


def test_an_archive_that_unpacks_too_far_is_not_cached(site, tmp_path):
    address = site.publish("all.zip", zipped({"words.txt.gz": gzip.compress(bytes(10**6)) * 200}))
    with pytest.raises(UserError, match="LINGTEXT_MAX_EXPANSION"):
        fetch(resource(address))
    assert cached(tmp_path) == []


def test_an_archive_writes_nothing_where_it_asks_to(site, tmp_path):
    members = {f"{tmp_path}/escaped/words.txt": CONTENT, "../../../escaped.txt": CONTENT}
    assert fetch(resource(site.publish("all.zip", zipped(members)))) == tmp_path / "cache/data/lexicons/words.txt"
    assert list(tmp_path.parent.glob("escaped*")) == list(tmp_path.rglob("escaped*")) == []


def test_the_next_address_is_tried(site):
    good = site.publish("words.txt", CONTENT)
    assert fetch(resource(good + ".gone", site.publish("all.zip", PAGE), good)).read_bytes() == CONTENT


def test_a_cut_off_archive_in_the_cache_is_fetched_again(site, tmp_path):
    wanted = resource(site.publish("all.zip", zipped({"words.txt": CONTENT})))
    fetch(wanted).unlink()
    (archive,) = cached(tmp_path)
    archive.write_bytes(archive.read_bytes()[:40])
    assert fetch(wanted).read_bytes() == CONTENT


def test_with_no_network_the_message_has_the_file_the_address_and_the_place(site, tmp_path):
    address = site.publish("words.txt", CONTENT)
    site.stop()
    with pytest.raises(UserError) as caught:
        fetch(resource(address))
    assert str(caught.value).splitlines() == [
        f"Could not download words.txt from {address} (no connection).",
        f"Get it by hand and put it at {tmp_path}/data/lexicons/words.txt",
    ]
