"""`lingtext study`, from a file to its tables and its page."""

import csv
import random
import shutil
import subprocess
from unittest import mock

import pytest
from browsers import browser  # noqa: F401

import lingtext
from lingtext import config as configs
from lingtext.core.errors import UserError
from lingtext.studies import ablation

pytestmark = pytest.mark.slow

# The blocks of `style` that need no tagger, which would have to be downloaded.
BLOCKS = {"sentences": {}, "punctuation": {}, "function_words": {"tagger": ""}}
HARD = "=<b>hard_&%</b>"


def write_articles(path, count=24, by_length=False):
    """Each article has an easy version, and a hard one with longer sentences and more commas."""
    draw, rows = random.Random(0), [("article", "label", "level", "text")]
    for article in range(count):
        words = [
            *["the", "of", "and", "a", "to", "in", "it", "is", "was", "for"],
            *(f"topic{'abcdefghijklmnopqrstuvwx'[article]}{x}" for x in "abc"),
        ]
        for level, label in enumerate(["easy", HARD]):
            style, total = level * (not by_length), draw.randint(100, 140) * (1 + 2 * level * by_length)
            marks = [" ", ", ", ". The "], [20, 1 + 2 * style, 3 - 2 * style]
            text = "".join(draw.choice(words) + draw.choices(*marks)[0] for _ in range(total))
            rows.append((article, label, level + draw.random() / 2, f"{text}<script>."))
    with open(path, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return {"data.train": str(path), "data.group": "article", "data.folds": 3, "features": BLOCKS}


@pytest.fixture(scope="module")
def studied(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    config = configs.load("style", write_articles(folder / "articles.csv"))
    return config, folder / "study", lingtext.study(config, folder / "study")


def rows_of(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_the_ablation_shows_which_blocks_matter(studied):
    rows = {row["blocks"]: row for row in rows_of(studied[1] / "ablation.csv")}
    assert {"all", *BLOCKS, *(f"all but {name}" for name in BLOCKS), "engineered", "learned"} <= set(rows)
    assert all(0 <= float(row["low"]) <= float(row["score"]) <= float(row["high"]) <= 1 for row in rows.values())
    assert float(rows["all"]["low"]) > 0.8 and float(rows["length alone"]["difference_high"]) < 0
    assert float(rows["no features"]["score"]) == 0.5 and not studied[2]["warnings"]


def test_the_planted_features_are_found_with_their_signs(studied):
    rows = {row["feature"]: row for row in rows_of(studied[1] / "features.csv") if row["class"] == f"'{HARD}"}
    for name, sign in {
        "sentences:mean sentence length": 1,
        "punctuation:comma": 1,
        "punctuation:full stop": -1,
    }.items():
        assert (
            min(sign * float(rows[name][end]) for end in ("effect", "low", "high")) > 0
            and float(rows[name]["p"]) < 0.001
        )
    assert float(rows["function_words:of"]["p"]) > 0.05 and not any("topic" in name for name in rows)


def test_it_resumes_after_a_kill_and_refuses_another_study(studied, tmp_path):
    config, _, results = studied
    margins = mock.Mock(wraps=ablation._margins, side_effect=[mock.DEFAULT] * 20 + [KeyboardInterrupt])
    with mock.patch.object(ablation, "_margins", margins):
        with pytest.raises(KeyboardInterrupt):
            lingtext.study(config, tmp_path)
        margins.reset_mock(side_effect=True)
        assert lingtext.study(config, tmp_path) == results
    assert margins.call_count == len(list(tmp_path.glob("folds/*"))) - 20
    with pytest.raises(UserError, match="another study, in which seed differs"):
        lingtext.study(configs.settings_of(config, {"seed": 5}), tmp_path)


def test_length_is_named_as_a_confound(tmp_path):
    changes = write_articles(tmp_path / "a.csv", by_length=True) | {"features": {"surface": {}}}
    assert (
        "Text length alone would give" in lingtext.study(configs.load("style", changes), tmp_path / "s")["warnings"][0]
    )


def test_regression_from_the_command_line(tmp_path, cli):
    write_articles(tmp_path / "a.csv")
    flags = "--label=level", "--task=regression", "--group=article", "--folds=2", "--config=default"
    status, shown, _ = cli("study", f"--train={tmp_path / 'a.csv'}", f"--workdir={tmp_path / 's'}", *flags)
    assert status == 0 and "pearson" in shown
    assert float({row["feature"]: row for row in rows_of(tmp_path / "s/features.csv")}["words:,"]["low"]) > 0.5


def test_too_few_groups_get_a_message(tmp_path):
    results = lingtext.study(configs.load("style", write_articles(tmp_path / "a.csv", 4)), tmp_path / "s")
    assert sum("too few groups" in line for line in results["warnings"]) == 2
    assert all(row["low"] is None and row["p"] is None for row in results["ablation"] + results["features"])


@pytest.mark.parametrize("width", [375, 1280])
def test_the_page_keeps_text_as_text_and_fits_the_screen(browser, studied, width):  # noqa: F811
    (page := browser.new_page(viewport={"width": width, "height": 800})).goto((studied[1] / "study.html").as_uri())
    text = page.inner_text("body")
    assert HARD in text and "3 folds" in text and page.locator("svg").count() and not page.locator("b, script").count()
    assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
@pytest.mark.parametrize("name", ["ablation", "features"])
def test_the_latex_compiles(studied, tmp_path, name):
    subprocess.run(["pdflatex", "-halt-on-error", studied[1] / f"{name}.tex"], cwd=tmp_path, check=True, input=b"")
    assert (tmp_path / f"{name}.pdf").stat().st_size


def test_a_study_that_was_refused_can_be_corrected_in_its_folder(tmp_path, cli, write):
    path = write("rows.csv", "text,a,b\n" + "".join(f"the {i} of it,{i % 2},{i % 3 % 2}\n" for i in range(30)))
    flags = "study", "--config=fast", f"--train={path}", "--label=a,b", "--folds=2", f"--workdir={tmp_path}/study"
    status, _, error = cli(*flags)
    assert status == 1 and "--task=multilabel" in error
    assert cli(*flags, "--task=multilabel")[0] == 0
