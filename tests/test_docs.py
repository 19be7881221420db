"""Runs the manual's examples, and checks its links and the commands and keys that its text mentions.

A page's blocks run in order, in a folder that holds what the tutorial made. The words after a block's fence say how:

    sh                 each line is a command, which must succeed
    console            the same for lines that start with `$ `, and the lines below one are what it prints
    python             the code must run; with `file=NAME` it is saved under that name, for a later block to use
    ... not-run        it needs a download, a cluster or minutes, so its commands are only parsed
"""

import ast
import configparser
import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lingtext import config as configs
from lingtext.commands.arguments import settings_from
from lingtext.commands.flags import FLAGS, DataFlags
from lingtext.commands.parsing import parse
from lingtext.core.errors import UserError
from lingtext.core.settings import OPEN
from lingtext.features import EXTRACTORS
from lingtext.main import execute

ROOT = Path(__file__).parents[1]
TUTORIAL = ROOT / "docs/tutorial.md"
PAGES = [ROOT / "README.md", *(page for page in sorted(ROOT.glob("docs/*.md")) if page.name != "api.md")]
FENCE = re.compile(r"^```(.*)\n((?s:.*?))^```\n", re.M)
LINGTEXT = ["lingtext", "./launch.sh"]
NOT_KEYS = ("json", "py", "predict_files")  # as in model.json


def by_page(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


def blocks(page):
    """Returns the language, the other words after the fence, and the text of each block."""
    return [(*info.partition(" ")[::2], text) for info, text in FENCE.findall(page.read_text("utf-8"))]


def commands(language, text):
    """Returns each command of a block, with what it is shown to print."""
    if language == "console":
        return [part.partition("\n")[::2] for part in re.split(r"^\$ ", text, flags=re.M)[1:]]
    return [(line, "") for line in text.splitlines()] if language == "sh" else []


def is_shown(printed, shown):
    """`...` stands for any lines. Numbers may differ, since processors round differently."""

    def masked(text):
        return re.sub(r" *\d[\d.]*", "#", text)

    return re.fullmatch(".*".join(map(re.escape, masked(shown).split("...\n"))), masked(printed), re.S)


@contextlib.contextmanager
def serving(words):
    """Runs a server's command on a free port, and yields its address."""
    words = [word.replace("--port=8000", "--port=0") for word in words]
    with subprocess.Popen([sys.executable, "-m", *words], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"127\.0\.0\.1:\d+", server.stdout.readline())[0]
        finally:
            server.terminate()


def output_of(command):
    """Runs a command that must succeed. A plain one of ours runs in this process, which spares its imports."""
    words = shlex.split(command)
    if words[0] in LINGTEXT:
        with open("stdout.txt", "w", encoding="utf-8") as file, contextlib.redirect_stdout(file):
            assert execute(words) == 0, command
        return Path("stdout.txt").read_text("utf-8")
    command = re.sub(r"\| (lingtext|\./launch\.sh) ", f"| {shlex.quote(sys.executable)} -m lingtext ", command)
    return subprocess.check_output(["bash", "-o", "pipefail", "-c", command], text=True)


def run_examples(text_blocks, folder):
    with contextlib.chdir(folder), contextlib.ExitStack() as servers, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        address = "127.0.0.1:0"  # until a server has started, so that no request reaches another program's
        for language, mark, text in text_blocks:
            if mark == "not-run":
                continue
            if language == "python" and mark:
                Path(mark.removeprefix("file=")).write_text(text, "utf-8")
            elif language == "python":
                subprocess.run([sys.executable, "-c", text], check=True)
            for command, shown in commands(language, text):
                if command.endswith(" &"):
                    address = servers.enter_context(serving(shlex.split(command)[:-1]))
                    continue
                printed = output_of(command.replace("127.0.0.1:8000", address)).rstrip("\n") + "\n"
                assert not shown or is_shown(printed, shown), f"{command}\nprinted:\n{printed}"


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """A folder in which the tutorial has been followed."""
    folder = tmp_path_factory.mktemp("tutorial")
    shutil.copytree(ROOT / "lingtext/data/demo", folder / "lingtext/data/demo")
    run_examples(blocks(TUTORIAL), folder)
    return folder


@pytest.mark.slow
@by_page([page for page in PAGES if page != TUTORIAL and any(mark != "not-run" for _, mark, _ in blocks(page))])
def test_the_examples_run(page, tutorial, tmp_path, monkeypatch):
    monkeypatch.setattr(EXTRACTORS, "classes", dict(EXTRACTORS.classes))  # keeps an example's plug-in from later tests
    run_examples(blocks(page), shutil.copytree(tutorial, tmp_path / "page"))


def check_command(command):
    """Checks a command as far as can be done without running it."""
    program, *words = (word for word in shlex.split(command, comments=True) if not re.match(r"[A-Z_]+=", word))
    if program == "sbatch":
        assert (ROOT / words[0]).exists(), command
        program, words = "lingtext", words[1:]
    if program == "./launch.sh" and words[:1] == ["test"]:
        assert all((ROOT / word).exists() for word in words if word.startswith("tests/")), command
    elif program in LINGTEXT:
        with contextlib.suppress(SystemExit):  # help has been printed
            flags = parse([program, *words])[1]
            if isinstance(flags, DataFlags) and (flags.train or flags.config) and flags.config != "auto":
                settings_from(flags)
    elif program == "pip":
        folder, _, extras = words[1].rstrip("]").partition("[")
        (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg")
        assert (ROOT / folder / "pyproject.toml").exists(), command
        assert set(filter(None, extras.split(","))) <= set(setup["options.extras_require"]), command
    elif program == "python" and words[0] == "-m":
        # Experiments import peers that the tests do without, so their flags are looked for in their source.
        path = ROOT / words[1].replace(".", "/")
        source = (path / "__main__.py" if path.is_dir() else path.with_suffix(".py")).read_text("utf-8")
        for flag, _, values in (word.removeprefix("--").partition("=") for word in words[2:]):
            assert f'("{flag}",' in source, command
            assert flag != "parts" or all(f'"{part}"' in source for part in values.split(",")), command


@by_page(PAGES)
def test_the_commands_that_are_not_run_are_valid(page):
    for language, mark, text in blocks(page):
        if language == "python":
            ast.parse(text)
        for command, _ in commands(language, text) if mark == "not-run" else ():
            check_command(command)
    prose = FENCE.sub("", page.read_text("utf-8"))
    for command in re.findall(r"`((?:lingtext|\./launch\.sh|python -m|pip) [^`]+)`", prose):
        if not re.search(r"\b(VERB|DIR)\b", command):
            check_command(command)


@by_page(PAGES)
def test_the_flags_and_keys_in_the_text_exist(page):
    prose, defaults = FENCE.sub("", page.read_text("utf-8")), configs.defaults().to_dict()
    flags = {name for declaration in FLAGS.values() for name in declaration.declared()}
    assert set(re.findall(r"`--(\w+)", prose)) <= flags | {"help", "table"}  # an experiment has --table
    groups = "|".join(name for name, group in defaults.items() if isinstance(group, dict) and name not in OPEN)
    keys = re.findall(rf"`(?:--config\.)?({groups})\.(\w+)[`=.]", prose)
    assert [(group, key) for group, key in keys if key not in defaults[group] and key not in NOT_KEYS] == []


@pytest.mark.parametrize(
    "block",
    [
        ("sh", "", "lingtext predict --workdir=absent --input=absent.csv\n"),
        ("sh", "", "false | cat\n"),
        ("console", "", "$ echo positive 0.9\nnegative 0.9\n"),
        ("python", "", "import lingtext\nlingtext.absent\n"),
    ],
)
def test_a_broken_example_fails(block, tmp_path):
    with pytest.raises((AssertionError, subprocess.CalledProcessError)):
        run_examples([block], tmp_path)


@pytest.mark.parametrize(
    "command",
    [
        "lingtext predict --workdir=run --absent=1",
        "./launch.sh --config=semeval --config.train.absent=1",
        "pip install '.[absent]'",
        "python -m experiments.benchmark --parts=absent",
    ],
)
def test_a_broken_command_that_is_not_run_fails(command):
    with pytest.raises((AssertionError, UserError)):
        check_command(command)


def test_links_between_pages_lead_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    links = [
        (page, page.parent / target if target else page, anchor)
        for page in [*PAGES, ROOT / "docs/api.md"]
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert len(links) > 20
    assert [link for link in links if not link[1].exists() or (link[2] and link[2] not in anchors(link[1]))] == []
