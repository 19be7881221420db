"""The main job from an empty cache and with no data folder. A loopback mirror stands in for all the publishers.

The mirror serves made-up files, and the catalogue gets their digests. With BARE_MACHINE=real it serves the files of
the data folder under the catalogue's own digests, and the job takes as long as it does for a user.
"""

import csv
import dataclasses
import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from publishers import TWEET_ARCHIVE, Server, lay_out, made_up, served_at, tweet_archive

from lingtext import config as configs
from lingtext.core.storage import open_bytes, open_text, read_json
from lingtext.data import downloads
from lingtext.data.resources import Address, catalogue, copies, fetch
from lingtext.data.splits import sources
from lingtext.extraction.preflight import published_inputs

IS_REAL = os.environ.get("BARE_MACHINE") == "real"
CONFIG = Path(__file__).parents[2] / "configs/semeval.py"
PAGE = b"<html>Please sign in</html>"

# Python runs this before the job. It puts the mirror's digests into the catalogue, and forbids other hosts.
STARTUP = """
import dataclasses, json, os, sys

from lingtext.data import downloads, resources


def loopback_only(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        raise RuntimeError(f"the job looked up {arguments[0]}")


sys.addaudithook(loopback_only)
downloads.PAUSES = (0, 0, 0)
known = resources.catalogue()
for path, sha256 in json.loads(os.environ["DIGESTS"]).items():
    known[path] = dataclasses.replace(known[path], sha256=sha256)
"""


def real_contents(folder):
    """The data folder has only a sample of Sentiment140's archive, so an archive is built from that."""
    contents, rows = {}, []
    for path, resource in catalogue().items():
        if resource.addresses and (found := copies(path, folder)):
            with open_bytes(found[0]) as file:
                contents[resource] = file.read()
    if catalogue()[TWEET_ARCHIVE] not in contents:
        for shard in sorted(folder.glob("sentiment140/train_en-*")):
            with open_text(shard, newline="") as file:
                rows += csv.reader(file)
        test_file = contents[catalogue()["sentiment140/testdata.manual.2009.06.14.csv"]]
        contents[catalogue()[TWEET_ARCHIVE]] = tweet_archive(rows, test_file)
    return contents


@pytest.fixture(scope="module")
def published(request):
    """The resources on the mirror, the mirror's files, and the digests that differ from the catalogue's."""
    if IS_REAL:
        contents = real_contents(request.getfixturevalue("real_data"))
    else:
        contents = {resource: made_up(path) for path, resource in catalogue().items() if resource.addresses}
    changed = [resource for resource in contents if not IS_REAL or resource.path == TWEET_ARCHIVE]
    digests = {resource.path: hashlib.sha256(contents[resource]).hexdigest() for resource in changed}
    return [resource.path for resource in contents], lay_out(contents), digests


@pytest.fixture
def mirror(published, tmp_path, monkeypatch):
    """Makes this process, and any that it starts, a machine that has no data and can reach only the mirror."""
    _, files, digests = published
    for path, sha256 in digests.items():
        monkeypatch.setitem(catalogue(), path, dataclasses.replace(catalogue()[path], sha256=sha256))
    (tmp_path / "home").mkdir()
    monkeypatch.chdir(tmp_path / "home")
    monkeypatch.delenv("LINGTEXT_DATA_DIR", raising=False)
    monkeypatch.setenv("LINGTEXT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("DIGESTS", json.dumps(digests))
    monkeypatch.setattr(downloads, "PAUSES", (0, 0, 0))
    with Server() as server:
        server.files |= files
        monkeypatch.setenv("LINGTEXT_MIRROR", server.url)
        yield server


def places(path):
    """Where the mirror has each address of a resource."""
    return [served_at(address) for address in Address.all_of(catalogue()[path])]


@pytest.mark.slow
def test_each_address_alone_gives_its_file(published, mirror):
    fetched = 0
    for resource in (catalogue()[path] for path in published[0]):
        for address in resource.addresses:
            path = fetch(dataclasses.replace(resource, addresses=(address,)))
            assert hashlib.sha256(path.read_bytes()).hexdigest() == resource.sha256
            path.unlink()
            fetched += 1
    assert fetched > len(published[0]) > 30


@pytest.mark.parametrize("verb", ["train", "prepare"])
def test_all_missing_files_are_named_before_any_long_work(mirror, cli, tmp_path, verb):
    gone = ["lexicons/mpqa/subjclueslen1-HLTEMNLP05.tff", "pos/ark-twpos/oct27.dev", "semeval/twitter-2015test-A.txt"]
    wrong = "tweeteval-emoji/val_text.txt"
    mirror.files = {place: file for place, file in mirror.files.items() if not any(place in places(p) for p in gone)}
    mirror.publish(places(wrong)[0], PAGE)
    status, _, errors = cli(verb, f"--config={CONFIG}")
    assert status == 1 and "4 published files are needed" in errors
    for path in [*gone, wrong]:
        assert f"put it at {tmp_path}/home/data/{path}\n" in errors
        assert all(f"{mirror.url}/{place}" in errors for place in places(path))
    built = [path for path in (tmp_path / "cache").glob("*/*") if path.is_dir() and path.parent.name != "data"]
    assert built == []


def test_a_file_that_only_the_student_needs_is_missed_before_its_teacher_trains(mirror, cli):
    student = ["--config.distil.teacher=default", "--config.distil.texts=emoji:all"]
    for place in places("tweeteval-emoji/val_text.txt"):
        del mirror.files[place]
    status, _, errors = cli("--config=fast", "--train=demo:train", *student)
    assert status == 1 and "val_text.txt" in errors
    assert not Path("runs").exists()


@pytest.mark.slow
def test_the_main_job_gets_past_failing_publishers(mirror, cli, write, tmp_path):
    semeval, (stanford, second_archive) = places("semeval/twitter-2013train-A.txt")[0], places(TWEET_ARCHIVE)
    tagged, ark_release = places("pos/ark-twpos/oct27.train")
    hashtags, emoji = places("lexicons/nrc-hashtag/pairs-pmilexicon.txt")[0], places("tweeteval-emoji/val_text.txt")[0]
    mirror.faults |= {semeval: ["drop", "drop"], second_archive: ["drop"], emoji: [503, "hang up"]}
    del mirror.files[stanford], mirror.files[places("lexicons/opinion-lexicon/negative-words.txt")[0]]
    mirror.files |= {tagged: PAGE, hashtags: PAGE}

    startup = write("startup/sitecustomize.py", STARTUP).parent
    own = {"PYTHONPATH": os.pathsep.join([str(startup), str(CONFIG.parents[1])]), "JAX_NUM_CPU_DEVICES": "1"}
    own |= {"XLA_FLAGS": ""} if IS_REAL else {}
    command = [sys.executable, "-m", "lingtext.main", f"--config={CONFIG}"]
    done = subprocess.run(command, env=os.environ | own, capture_output=True, text=True)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    print(done.stdout)
    (results,) = map(read_json, Path("runs").glob("*/results.json"))
    assert {"dev", "test", "sentiment140"} <= set(results["splits"])
    assert results["data"]["train"]["rows"] >= (11_338 if IS_REAL else 260)

    # Dropped downloads went on from where they were. Nothing else was asked for twice, even for several members.
    for place, requests in ((semeval, 3), (second_archive, 2)):
        assert len(set(mirror.starts(place))) == len(mirror.starts(place)) == requests
    others = [place for place, _ in mirror.asked if place not in (semeval, second_archive, emoji)]
    assert len(others) == len(set(others)) and {stanford, tagged, ark_release, hashtags} <= set(others)

    # Once the features are cached, the downloads are not needed.
    mirror.asked.clear()
    for folder in ("data", "downloads"):
        shutil.rmtree(tmp_path / "cache" / folder)
    assert [cli(verb, f"--config={CONFIG}")[0] for verb in ("prepare", "train")] == [0, 0]
    assert mirror.asked == []
    # To extract them again takes the labelled rows, but not the files behind the cached lexicons, tagger and vectors.
    config = configs.settings_of(configs.load(str(CONFIG)))
    assert set(published_inputs(config)) == {file for source in sources(config).values() for file in source.resources()}
