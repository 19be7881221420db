"""A loopback server that fails on request, and made-up files in the layouts of the catalogue's publishers."""

import collections
import csv
import gzip
import http.server
import io
import tarfile
import threading
import zipfile
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

import lingtext
from lingtext.data.resources import Address

TWEET_ARCHIVE = "sentiment140/trainingandtestdata.zip"


class Server(http.server.ThreadingHTTPServer):
    """Serves `files` by path. Each request for a path uses up the next of its `faults`.

    A fault is an HTTP status, "hang up" (before the headers) or "drop" (after half of the body).
    """

    RETRY_AFTER = 7

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.faults, self.honours_ranges = {}, {}, True
        self.asked = []  # the path and the first byte of each request
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def publish(self, path, content, faults=()):
        self.files[path], self.faults[path] = content, list(faults)
        return f"{self.url}/{path}"

    def starts(self, path):
        return [start for asked, start in self.asked if asked == path]

    def stop(self):
        self.shutdown()
        self.server_close()

    def __exit__(self, *_):
        self.stop()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, self.path.removeprefix("/")
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").removesuffix("-"))
        server.asked.append((path, start))
        start = start if server.honours_ranges else 0
        fault = server.faults[path].pop(0) if server.faults.get(path) else None
        content = server.files.get(path)
        if fault == "hang up":
            return
        if isinstance(fault, int):
            self.answer(fault, {"Retry-After": server.RETRY_AFTER} if fault == 429 else {})
        elif content is None or start >= len(content):
            self.answer(404 if content is None else 416, {})
        else:
            body = content[start:]
            span = {"Content-Range": f"bytes {start}-{len(content) - 1}/{len(content)}"} if start else {}
            self.answer(206 if start else 200, {"Content-Length": len(body), **span})
            self.wfile.write(body[: len(body) // 2] if fault == "drop" else body)

    def answer(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 1)
    return buffer.getvalue()


def tarred(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def served_at(address):
    """The path at which a mirror has an address's remote file."""
    parts = urlsplit(address.url)
    return parts.netloc + parts.path


def lay_out(contents):
    """Returns what a mirror serves, by path, given the content of each resource."""
    files, archives = {}, collections.defaultdict(dict)
    for resource, content in contents.items():
        for address in Address.all_of(resource):
            name = address.members[-1] if address.members else address.name
            stored = gzip.compress(content, 1) if name.endswith(".gz") else content
            if not address.members:
                files[served_at(address)] = stored
                continue
            if resource.encoding:  # the one such archive holds a copy in UTF-8
                stored = content.decode(resource.encoding).encode()
            # As in SemEval's archive, an earlier member has the same name and holds only the ids of the tweets.
            archives[served_at(address)] |= {f"DOWNLOAD/{PurePosixPath(name).name}": b"1\tneutral\n", name: stored}
    packed = {path: (zipped if path.endswith(".zip") else tarred)(members) for path, members in archives.items()}
    return packed | files


def tweet_archive(rows, test_file):
    """Sentiment140's archive, from rows of a polarity and a text."""
    members = {"testdata.manual.2009.06.14.csv": test_file}
    return zipped(members | {"training.1600000.processed.noemoticon.csv": _six_columns(rows)})


def _six_columns(rows):
    text = io.StringIO()
    cells = ((polarity, 1, "a date", "NO_QUERY", "desk", post) for polarity, post in rows)
    csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(cells)
    return text.getvalue().encode("latin-1", "replace")


def _posts(split):
    """The text and label of each of lingtext's own demo posts."""
    lines = (Path(lingtext.__file__).parent / f"data/demo/{split}.tsv").read_text("utf-8").splitlines()
    return [line.split("\t") for line in lines[1:]]


def made_up(path):
    """Returns a few made-up rows in the format of the file at a catalogue path."""
    name, train, dev, test = PurePosixPath(path).name, _posts("train"), _posts("dev"), _posts("test")
    polarity = {"negative": 0, "neutral": 2, "positive": 4}
    if path.startswith("sentiment140/"):
        test_file = _six_columns((polarity[label], text) for text, label in test)
        noisy = [(polarity[label], text) for text, label in train if label != "neutral"]
        return tweet_archive(noisy, test_file) if path == TWEET_ARCHIVE else test_file
    if name == "negative-words.txt":
        return "; A header.\n\nlost\nblasé\n".encode("latin-1")

    task9 = [(text, label, "Twitter2013" if row % 3 else "Twitter2014") for row, (text, label) in enumerate(dev)]
    year = train[:200] if "2013train" in name else train[200:260] if "2013dev" in name else test
    lines_by_part_of_path = {
        "task9-test-B-input": [f"NA\t1\tunknwn\t{text}" for text, _, _ in task9],
        "task9-test-B-gold": [f"NA\t{part}\t{label}" for _, label, part in task9],
        "semeval/": [f"1\t{label}\t{text}" for text, label in year],
        "_text.txt": [f"{text} today" for text, _ in train[:40]],
        "_labels.txt": [str(row % 20) for row in range(40)],
        "ark-twpos/": ["the\tD", "cat\tN", "purrs\tV", "loudly\tR", ":)\tE", "", "nice\tA", "#tea\t#", ""],
        "mpqa/": ["type=weaksubj word1=nice priorpolarity=positive", "type=weaksubj word1=lost priorpolarity=negative"],
        "positive-words": ["; A header.", "", "purring"],
        "nrc-emotion/": ["A preface.", "cat\tpositive\t1", "cold\tnegative\t1", "cold\tjoy\t0"],
        "unigrams": ["cat\t1.5\t9\t2", "lost\t-2.0\t1\t8"],
        "bigrams": ["cold night\t-0.5\t3\t5", "my suitcase\t-1.0\t2\t6"],
        "pairs": ["purring---night\t2.0\t8\t1"],
        "sentistrength/": [":)\t1", ":(\t-1"],
        "afinn/": ["nicer\t2", "lost\t-2"],
    }
    lines = next((lines for part, lines in lines_by_part_of_path.items() if part in path), [path])
    return "".join(f"{line}\n" for line in lines).encode()
