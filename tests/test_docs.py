import re
import shlex
import subprocess
from pathlib import Path

import openpyxl
import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_the_tutorial_runs(cli, tmp_path, monkeypatch, capsys):
    (tmp_path / "lingtext").symlink_to(ROOT / "lingtext")
    monkeypatch.chdir(tmp_path)
    for language, code in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S):
        if language == "python":
            exec(code)
            continue
        for program, *arguments in map(shlex.split, code.splitlines()):
            if program == "lingtext":
                status, _, errors = cli(*arguments)
                assert status == 0, errors
            else:
                subprocess.run([program, *arguments], check=True)
    assert "['positive', 'negative']" in capsys.readouterr().out
    assert openpyxl.load_workbook("labelled.xlsx").active.max_row == 91
    assert all(Path(name).exists() for name in ("run/report.html", "why.html", "run2/results.json"))


def test_links_between_pages_lead_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    links = [
        (page, page.parent / target if target else page, anchor)
        for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert len(links) > 20
    assert [link for link in links if not link[1].exists() or (link[2] and link[2] not in anchors(link[1]))] == []
