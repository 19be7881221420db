import dataclasses
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from processes import in_a_process

import lingtext
from lingtext import UserError
from lingtext import config as configs
from lingtext.core.model_files import read_description, write_description
from lingtext.core.storage import file_digest
from lingtext.features import EXTRACTORS, Extractor
from lingtext.testing import check_extractor
from lingtext.text.perceptron import Perceptron
from lingtext.workflow.run import prepare

PLUGIN = '''
import dataclasses
import numpy as np
from lingtext.features import EXTRACTORS, Extractor
from lingtext.features.exports import FORMATS, Format
from lingtext.heads import HEADS, MatrixHead
from lingtext.text.tagger import TAGGERS, Tagger
from lingtext.text.tokenizers import TOKENIZERS, Tokenizer

@TOKENIZERS.register("hyphens.v1")
class Hyphens(Tokenizer):
    def split(self, piece):
        return piece.replace("-", " ").split()

@TAGGERS.register("sizes.v1")
class Sizes(Tagger):
    tags = ["short", "long"]
    def tag(self, tokens):
        return [self.tags[len(token) > 3] for token in tokens]

@EXTRACTORS.register("is_long.v1")
@dataclasses.dataclass
class IsLong(Extractor):
    """Marks long words."""
    kind = "token"
    value: float = 1.0
    columns = ["long"]
    def needs(self):
        return ["tags:sizes"]
    def transform(self, corpus):
        return self.value * corpus.stream("tags:sizes").ids[:, None]

@HEADS.register("centroid.v1")
class Centroid(MatrixHead):
    def fit(self, train, judge):
        self.state["means"] = np.array([train.matrix[train.labels == i].mean(axis=0) for i in range(train.classes)])
    def scores(self, examples):
        return -((examples.matrix[:, None] - self.state["means"]) ** 2).sum(axis=2)

@FORMATS.register("shape.v1")
class Shape(Format):
    suffix = ".shape"
    def write(self, path, table):
        path.write_text(f"{table.matrix.shape} {table.columns}")
'''
CONFIG = """
def get_config():
    return {
        "plugins": ["mine.py"],
        "text": {"tokenizer": "hyphens"},
        "features": {"is_long": {"value": 2}},
        "heads": {"centroid": {}, "softmax": {"learning_rate": 0.3, "max_epochs": 8}},
        "model": {"widths": 1, "filters": 8},
        "train": {"batch_size": 6, "patience": 0},
    }
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A run with one plug-in of each kind, made by another process so that this one registers nothing."""
    folder = tmp_path_factory.mktemp("project")
    (folder / "mine.py").write_text(PLUGIN)
    (folder / "config.py").write_text(CONFIG)
    (folder / "rows.csv").write_text("text,label\n" + "".join(f"ab-cd-{i},s\nabcdef-{i},l\n" for i in range(20)))
    done = in_a_process(f"--config={folder}/config.py", f"--train={folder}/rows.csv", f"--workdir={folder}/run")
    assert done.returncode == 0, done.stderr
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("head", ["centroid", "softmax"])
def test_a_model_finds_its_plugins_again(project, head):
    done = in_a_process("predict", f"--workdir={project}/run", "--input=-", f"--head={head}", stdin="x-y-z\nlonger-9\n")
    assert [json.loads(line)["label"] for line in done.stdout.splitlines()] == ["s", "l"], done.stderr


@pytest.mark.slow
def test_plugins_are_listed_and_export(project):
    listed = in_a_process("features", f"--config={project}/config.py").stdout
    assert all(name in listed for name in ("hyphens.v1", "sizes.v1", "centroid.v1", "shape.v1", "Marks long words."))
    flags = [f"--config={project}/config.py", f"--train={project}/rows.csv", f"--output={project}/out"]
    in_a_process("features", *flags, "--format=shape")
    assert (project / "out.train.shape").read_text() == "(40, 1) ['is_long:long']"


def with_plugin_at(project, folder, path):
    """A copy of the run that names another file as its plug-in."""
    shutil.copytree(project / "run", folder)
    run = json.dumps(read_description(folder, "run.json")).replace(str(project / "mine.py"), str(path))
    write_description(folder, json.loads(run), "run.json")
    return folder


@pytest.mark.slow
def test_a_model_never_imports_code_from_its_own_folder(project, tmp_path):
    folder = with_plugin_at(project, tmp_path / "run", tmp_path / "run/mine.py")
    (folder / "mine.py").write_text(PLUGIN)
    with pytest.raises(UserError, match="not in a place that a model may import from"):
        lingtext.load(folder)
    assert "is_long.v1" not in EXTRACTORS.classes


def test_a_model_cannot_bring_code_beside_its_folder(trained, tmp_path, write, cli):
    code = write("beside.py", f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    folder = shutil.copytree(trained, tmp_path / "run")
    saved = read_description(folder, "run.json")
    saved["config"]["plugins"], saved["plugins"][str(code)] = [str(code)], file_digest(code)
    write_description(folder, saved, "run.json")
    assert lingtext.load(folder).predict(["lovely"]) == lingtext.load(trained).predict(["lovely"])
    status, _, errors = cli("train", f"--start_from={folder}", "--train=demo:dev", f"--workdir={tmp_path}/more")
    assert status == 1 and "not one that you have run before" in errors
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_a_changed_or_missing_plugin_must_be_named(project, tmp_path):
    folder = with_plugin_at(project, tmp_path / "run", tmp_path / "moved.py")
    with pytest.raises(UserError, match="moved.py is missing. Name the file to use with --plugins"):
        lingtext.load(folder)
    (tmp_path / "moved.py").write_text(PLUGIN + "# edited")
    with pytest.raises(UserError, match="has changed since training"):
        lingtext.load(folder)
    flags = [f"--workdir={folder}", "--input=-", f"--plugins={tmp_path}/moved.py", "--head=centroid"]
    assert json.loads(in_a_process("predict", *flags, stdin="x-y\n").stdout)["label"] == "s"


@pytest.mark.slow
def test_a_package_registers_through_its_entry_point(write, tmp_path):
    write("their_package.py", PLUGIN)
    write("theirs-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: theirs\nVersion: 1.0\n")
    write("theirs-1.0.dist-info/entry_points.txt", "[lingtext.plugins]\ntheirs = their_package\n")
    command = [sys.executable, "-m", "lingtext.main", "tokenize", "--input=-", "--config.text.tokenizer=hyphens"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    assert (
        subprocess.run(command, input="a-b\n", capture_output=True, text=True, env=environment).stdout == '["a", "b"]\n'
    )


def test_a_broken_plugin_is_named_with_its_line(write):
    with pytest.raises(UserError, match="broken.py, line 2: NameError"):
        configs.resolve({"plugins": str(write("broken.py", "import os\nmistake\n"))})


def test_a_shared_need_is_computed_once(write, small, monkeypatch):
    of, texts, tag_all = f"tags:{write('tags.conll', 'tea' + chr(9) + 'NN')}", [], Perceptron.tag_all
    monkeypatch.setattr(Perceptron, "tag_all", lambda self, corpus: texts.append(len(corpus)) or tag_all(self, corpus))
    features = {name: {"of": of} for name in ("ngrams", "lexical", "language_model", "quantiles")}
    prepare(small({"features": features | {"mixed": {"extractor": "ngrams", "of": of.replace("tags:", "mixed:")}}}))
    assert sum(texts) == 480 + 90 + 90


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda self, corpus: corpus.lengths[:, None] - corpus.lengths.mean(), "other values alone"),
        (lambda self, corpus: np.full((len(corpus), 1), getattr(self, "unsaved", 0)), "not in its state"),
        (lambda self, corpus: np.full((len(corpus), 1), self.state["first"]), "how the training rows are sharded"),
        (lambda self, corpus: np.where(corpus.lengths, 1, np.nan)[:, None], "not a finite number"),
        (lambda self, corpus: np.zeros((len(corpus), 2)), r"the shape \(16, 2\), not \(16, 1\)"),
        (lambda self, corpus: corpus.annotations["negation"], "not among its needs"),
    ],
)
def test_the_contract_catches_faults(transform, message, monkeypatch):
    @dataclasses.dataclass
    class Faulty(Extractor):
        kind = "dense"

        def fit(self, shards, tools):
            self.unsaved, self.state = 1, {"columns": ["one"], "first": len(next(iter(shards)))}

    Faulty.transform = transform
    monkeypatch.setitem(EXTRACTORS.classes, "faulty.v1", Faulty)
    with pytest.raises((AssertionError, UserError), match=message):
        check_extractor("faulty")
