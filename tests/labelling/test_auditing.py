import csv
import json

import numpy as np
import openpyxl
import pytest

from lingtext import config as configs
from lingtext.labelling.auditing import audit
from lingtext.labelling.doubts import least_listed, true_classes

TOPICS = {
    "billing": ["invoice", "refund", "charge", "payment"],
    "login": ["password", "account", "locked", "reset"],
    "shipping": ["parcel", "courier", "delivery", "tracking"],
}


def tickets(count):
    """Returns distinct texts whose labels are plain from their words."""
    random, rows = np.random.default_rng(0), []
    for number, label in zip(range(count), [*TOPICS] * count, strict=False):
        rows.append([f"please {' '.join(random.permutation(TOPICS[label])[:3])} case {number}", label])
    return rows


@pytest.fixture
def messy(write):
    """A file whose row 2 has no label, whose rows 4 and 20 are wrong, and whose row 61 contradicts row 9."""
    rows = tickets(60)
    rows[1][1], rows[3][1], rows[19][1], rows[6][1] = "", "login", "shipping", "Billing"
    rows.append([rows[8][0].upper(), "billing"])
    return write("messy.csv", "id,text,label\n" + "".join(f"t{i},{t},{label}\n" for i, (t, label) in enumerate(rows)))


@pytest.mark.slow
def test_wrong_labels_and_conflicts_are_listed_with_their_words(cli, messy):
    status, out, _ = cli("audit", f"--train={messy}")
    found = [json.loads(line) for line in out.splitlines()]
    assert status == 0
    assert {row["row"]: (row["label"], row["suggested"], row["conflicts_with"]) for row in found} == {
        4: ("login", "billing", []),
        20: ("shipping", "login", []),
        61: ("billing", "shipping", [9]),
        9: ("shipping", "shipping", [61]),
    }
    assert [row["doubt"] for row in found] == sorted((row["doubt"] for row in found), reverse=True)
    assert all(row["words"][0].lower() in TOPICS[row["suggested"]] for row in found[:3])


@pytest.mark.slow
def test_a_sheet_can_be_corrected_and_audited_again(cli, messy, tmp_path):
    assert cli("audit", f"--train={messy}", f"--output={tmp_path}/sheet.xlsx")[0] == 0
    book = openpyxl.load_workbook(tmp_path / "sheet.xlsx")
    header, *rows = book.active.rows
    names = [cell.value for cell in header]
    assert names == ["id", "text", "label", "suggested_label", "doubt", "words_behind", "conflicts_with"]
    assert [row[0].value for row in rows] == [f"t{i}" for i in range(61)]
    assert [i + 1 for i, row in enumerate(rows) if row[3].value] == [4, 20, 61]
    for row in rows:
        row[2].value = row[3].value or row[2].value
    book.save(tmp_path / "sheet.xlsx")

    assert cli("audit", f"--train={tmp_path}/sheet.xlsx", f"--output={tmp_path}/again.csv")[0] == 0
    header, *rows = csv.reader((tmp_path / "again.csv").open(encoding="utf-8-sig"))
    assert header == names and len(rows) == 61
    assert not any(row[3] or row[6] for row in rows)


@pytest.mark.slow
def test_a_multilabel_row_gains_or_loses_a_label(write):
    rows = tickets(120)
    rows = [[f"{a} {b}", sorted({x, y})] for (a, x), (b, y) in zip(rows[:60], rows[:59:-1], strict=True)]
    rows += [[text, [label]] for text, label in tickets(30)]
    rows[0][1], rows[61][1] = ["billing"], ["login", "shipping"]
    path = write("rows.jsonl", "".join(json.dumps({"text": text, "label": labels}) + "\n" for text, labels in rows))
    found = audit(configs.load("default", {"data.train": str(path), "task": "multilabel"}))
    assert {row["row"]: row["suggested"] for row in found} == {1: ["billing", "shipping"], 62: ["login"]}
    assert all(row["words"][0] in TOPICS["shipping"] for row in found if row["row"] == 1)


def test_doubts_are_calibrated_whatever_the_scale_of_the_logits():
    random = np.random.default_rng(0)
    logits = 4 * random.standard_normal((20_000, 4))
    truth = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    given = np.where(random.random(len(truth)) < 0.25, (truth + random.integers(1, 4, len(truth))) % 4, truth)
    doubts = 1 - true_classes(logits / 10, given, np.eye(4)[given])[np.arange(len(given)), given]
    for rows in np.array_split(np.argsort(doubts), 10):
        assert doubts[rows].mean() == pytest.approx((given != truth)[rows].mean(), abs=0.04)


@pytest.mark.parametrize(
    "doubts, listed",
    [
        ([0.99] * 10 + [0.3] * 5 + [0.001] * 85, 10),
        ([0.3] * 20 + [0.05] * 80, 20),  # classes that overlap
        ([0.02] + [0.001] * 99, 0),  # a clean file
    ],
)
def test_the_list_reaches_lower_doubts_only_where_most_wrong_labels_are(doubts, listed):
    assert (np.array(doubts) >= least_listed(np.array(doubts))).sum() == listed


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--task=regression"], "not for regression"),
        (["--output=FILE"], "would overwrite"),
        (["--test=FILE"], "does not take --test"),
        ([], "few.csv has too few rows"),
    ],
)
def test_refusals(cli, write, flags, message):
    path = write("few.csv", "text,label\ngood,a\nbad,b\nfine,a\n")
    status, _, errors = cli("audit", f"--train={path}", *(flag.replace("FILE", str(path)) for flag in flags))
    assert status == 1 and message in errors
