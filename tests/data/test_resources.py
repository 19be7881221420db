import dataclasses
import gzip
import hashlib
import re
import types

import pytest
from publishers import Server, tarred, zipped

from lingtext import UserError
from lingtext.data import downloads
from lingtext.data.resources import Address, Resource, catalogue, fetch, fetch_all

CONTENT = b"sunny\t2\n"
DIGEST = hashlib.sha256(CONTENT).hexdigest()
PAGE = b"<html>Please sign in</html>"
LONG = b"".join(b"word%d\t1\n" % number for number in range(1000))
LONG_DIGEST = hashlib.sha256(LONG).hexdigest()


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A loopback server, with an empty cache and data folder."""
    monkeypatch.setenv("LINGTEXT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("LINGTEXT_DATA_DIR", str(tmp_path / "data"))
    with Server() as server:
        yield server


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """Records the pauses between attempts in place of waiting."""
    pauses = []
    monkeypatch.setattr(downloads, "time", types.SimpleNamespace(sleep=pauses.append))
    return pauses


def resource(*addresses, digest=DIGEST, name="words.txt"):
    return Resource(f"lexicons/{name}", digest, "For research only.", addresses)


def cached(tmp_path):
    return [path for path in (tmp_path / "cache").rglob("*") if path.is_file() and path.suffix != ".lock"]


@pytest.mark.parametrize(
    ("name", "member", "content"),
    [
        ("words.txt", "", CONTENT),
        ("renamed.tsv", "", CONTENT),
        ("words.txt.gz", "", gzip.compress(CONTENT)),
        ("all.zip", "", zipped({"old/words.txt": PAGE, "words.txt": CONTENT})),
        ("all.zip", "#new/words.txt", zipped({"old/words.txt": PAGE, "new/words.txt": CONTENT})),
        ("all.zip", "#new/words.txt.gz", zipped({"new/words.txt.gz": gzip.compress(CONTENT)})),
        ("all.tgz", "#new/words.txt", tarred({"./old/words.txt": PAGE, "./new/words.txt": CONTENT})),
        ("all.zip", "#a/in.zip#words.txt", zipped({"a/in.zip": zipped({"words.txt": CONTENT})})),
        ("all.tar.gz", "#in.zip#words.txt", tarred({"in.zip": zipped({"words.txt": CONTENT})})),
        ("all.zip", "#in.tgz#words.txt", zipped({"in.tgz": tarred({"words.txt": CONTENT})})),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_is_downloaded_once_and_its_terms_shown(site, caplog, name, member, content):
    wanted = resource(site.publish(name, content) + member, digest=DIGEST.upper())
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


@pytest.mark.parametrize("name", ["words.txt", "words.txt.gz", "all.zip", "all.tgz"])
def test_a_web_page_in_its_place_is_not_cached(site, tmp_path, name):
    with pytest.raises(UserError, match=f"put it at {tmp_path}/data/lexicons/words.txt"):
        fetch(resource(site.publish(name, PAGE)))
    assert cached(tmp_path) == []


def test_an_archive_that_unpacks_too_far_is_not_cached(site, tmp_path):
    address = site.publish("all.zip", zipped({"words.txt.gz": gzip.compress(bytes(10**6)) * 200}))
    with pytest.raises(UserError, match="LINGTEXT_MAX_EXPANSION"):
        fetch(resource(f"{address}#words.txt.gz"))
    assert cached(tmp_path) == []


def test_an_archive_writes_nothing_where_it_asks_to(site, tmp_path):
    members = {f"{tmp_path}/escaped/words.txt": CONTENT, "../../../escaped.txt": CONTENT}
    address = f"{site.publish('all.zip', zipped(members))}#{tmp_path}/escaped/words.txt"
    assert fetch(resource(address)) == tmp_path / "cache/data/lexicons/words.txt"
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


def test_an_archive_that_is_itself_a_resource_is_downloaded_once(site):
    archive = zipped({"words.txt": CONTENT})
    for name, step in (("first.zip", 1), ("second.zip", -1)):
        addresses = [f"{site.url}/{name}", site.publish(f"copy-of-{name}", archive)]
        whole = Resource(f"{step}/{name}", hashlib.sha256(archive).hexdigest(), "", tuple(addresses))
        member = Resource(f"{step}/words.txt", DIGEST, "", tuple(addresses))
        assert [path.read_bytes() for path in fetch_all([whole, member][::step])] == [archive, CONTENT][::step]
    assert [path for path, _ in site.asked] == ["first.zip", "copy-of-first.zip", "second.zip", "copy-of-second.zip"]


def test_a_wrong_archive_is_downloaded_once_for_all_its_members(site):
    archive, plain = site.publish("all.zip", zipped({"a.txt": PAGE})), site.publish("words.txt", CONTENT)
    fetch_all([resource(archive, plain, name=name) for name in ("a.txt", "b.txt")])
    assert site.starts("all.zip") == [0]


def test_an_archive_put_there_by_hand_is_used_and_kept(site, write):
    archive = write("data/lexicons/all.zip", zipped({"new/words.txt": PAGE}))
    wanted = resource(f"{site.url}/all.zip#new/words.txt")
    with pytest.raises(UserError, match=re.escape(f"{archive} (its SHA-256 is")):
        fetch(wanted)
    archive.write_bytes(zipped({"new/words.txt": CONTENT}))
    assert fetch(wanted).read_bytes() == CONTENT
    assert archive.exists() and len(site.asked) == 1


def test_a_copy_that_was_saved_as_utf8_is_converted_back(site):
    original = "café\n".encode("latin-1")
    wanted = resource(site.publish("words.txt", "café\n".encode()), digest=hashlib.sha256(original).hexdigest())
    assert fetch(dataclasses.replace(wanted, encoding="latin-1")).read_bytes() == original


def test_temporary_failures_are_retried_with_back_off(site, pauses):
    address = site.publish("words.txt", CONTENT, [503, "hang up", 429])
    assert fetch(resource(address)).read_bytes() == CONTENT
    assert pauses == [0.5, 1.0, Server.RETRY_AFTER]


@pytest.mark.parametrize(("status", "attempts"), [(404, 1), (403, 1), (500, 4)])
def test_only_a_temporary_status_is_retried(site, status, attempts):
    with pytest.raises(UserError, match=f"HTTP status {status}"):
        fetch(resource(site.publish("words.txt", CONTENT, [status] * 9)))
    assert len(site.asked) == attempts


def test_a_download_resumes_for_as_long_as_it_gets_further(site):
    assert fetch(resource(site.publish("words.txt", LONG, ["drop"] * 6), digest=LONG_DIGEST)).read_bytes() == LONG
    starts = site.starts("words.txt")
    assert len(starts) == 7 and starts == sorted(set(starts))


def test_a_later_call_resumes_from_the_partial_file(site):
    wanted = resource(site.publish("words.txt", LONG, ["drop", 404]), digest=LONG_DIGEST)
    with pytest.raises(UserError, match="404"):
        fetch(wanted)
    assert fetch(wanted).read_bytes() == LONG
    assert site.starts("words.txt") == [0, len(LONG) // 2, len(LONG) // 2]


def test_a_server_that_ignores_ranges_gives_the_whole_file_once(site):
    site.honours_ranges = False
    assert fetch(resource(site.publish("words.txt", LONG, ["drop"]), digest=LONG_DIGEST)).read_bytes() == LONG
    assert len(site.asked) == 2


def test_a_download_that_never_gets_further_is_given_up(site):
    site.honours_ranges = False
    with pytest.raises(UserError, match="the connection broke"):
        fetch(resource(site.publish("words.txt", LONG, ["drop"] * 99), digest=LONG_DIGEST))
    assert len(site.asked) == 4


@pytest.mark.parametrize("stale", [PAGE, LONG, LONG + PAGE], ids=["of another file", "complete", "too long"])
def test_a_partial_file_that_cannot_be_continued_is_started_again(site, write, stale):
    address = site.publish("words.txt", LONG)
    write(f"{Address(address).download_path}.part", stale)
    assert fetch(resource(address, digest=LONG_DIGEST)).read_bytes() == LONG
    assert site.starts("words.txt") == [len(stale), 0]


def test_the_progress_bar_counts_the_whole_file_across_attempts(site, monkeypatch):
    bars, progress = [], downloads.progress

    def recorded(*arguments, **options):
        bars.append(progress(*arguments, **options))
        return bars[-1]

    monkeypatch.setattr(downloads, "progress", recorded)
    fetch(resource(site.publish("words.txt", LONG, ["drop"]), digest=LONG_DIGEST))
    assert [(bar.n, bar.total) for bar in bars] == [(len(LONG) // 2, len(LONG)), (len(LONG), len(LONG))]


def test_a_mirror_takes_the_place_of_every_host(site, monkeypatch):
    site.publish("copies/example.org/a/words.txt", CONTENT)
    wanted = resource("https://example.org/a/words.txt?dl=1")
    monkeypatch.setenv("LINGTEXT_MIRROR", "copies")
    with pytest.raises(UserError, match="must start with http"):
        fetch(wanted)
    monkeypatch.setenv("LINGTEXT_MIRROR", f"{site.url}/copies/")
    assert fetch(wanted).read_bytes() == CONTENT


def test_with_no_network_one_message_has_each_file_its_addresses_and_its_place(site, tmp_path, pauses):
    site.stop()
    with pytest.raises(UserError) as caught:
        fetch_all([resource(f"{site.url}/words.txt"), resource(f"{site.url}/all.zip#new/more.txt", name="more.txt")])
    assert str(caught.value).splitlines() == [
        "2 published files are needed and could not be had.",
        "",
        "Could not get words.txt from:",
        f"  {site.url}/words.txt (no connection)",
        f"Get it by hand and put it at {tmp_path}/data/lexicons/words.txt",
        "",
        "Could not get more.txt from:",
        f"  {site.url}/all.zip, member new/more.txt (no connection)",
        f"Get it by hand and put it at {tmp_path}/data/lexicons/more.txt",
        "or put all.zip in that folder.",
    ]
    assert pauses == list(downloads.PAUSES)  # the host is not tried again for the second file


def test_every_address_in_a_repository_names_a_commit():
    urls = [address.url for each in catalogue().values() for address in Address.all_of(each)]
    revisions = [url.split("/")[5] for url in urls if "githubusercontent" in url]
    assert revisions and all(re.fullmatch("[0-9a-f]{40}", revision) for revision in revisions)
