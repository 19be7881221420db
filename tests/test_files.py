import gzip

import pytest

from lingtext import UserError
from lingtext.data.sources import Source

ROWS = [('slow, "very" slow', "bad"), ("NA", "null")]
CSV = 'text,label\n"slow, ""very"" slow",bad\nNA,null\n'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.csv", CSV),
        ("excel.CSV", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("packed.csv.gz", gzip.compress(CSV.encode(), mtime=0)),
        ("loose.csv", "\n" + CSV.replace("text,label", "Text, LABEL").replace("bad\n", "bad ,\n\n")),
        ("tabs.tsv", 'label\ttext\nbad\tslow, "very" slow\nnull\tNA'),
        ("lines.jsonl", '{"text": "slow, \\"very\\" slow", "label": "bad"}\n\n{"label": "null", "text": "NA"}\n'),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_every_form_gives_the_same_rows(write, name, content):
    assert list(Source(str(write(name, content))).examples()) == ROWS


def test_a_quoted_text_may_span_lines(write):
    assert list(Source(str(write("a.csv", 'text,label\n"one\ntwo",x\n'))).texts()) == ["one\ntwo"]


def test_a_lone_quote_in_a_tsv_merges_no_rows(write):
    assert list(Source(str(write("a.tsv", 'text\tlabel\n"one\tx\ntwo"\ty\n'))).texts()) == ['"one', 'two"']


@pytest.mark.parametrize("ending", ["", "\n", "\r\n"])
def test_the_last_line_needs_no_ending(write, ending):
    assert list(Source(str(write("a.txt", f"a\u2028b\n\nslow lift{ending}"))).texts()) == ["a\u2028b", "", "slow lift"]


def test_an_empty_text_in_a_file_of_one_column_keeps_its_row(write):
    assert list(Source(str(write("a.csv", "text\none\n\nthree\n"))).texts()) == ["one", "", "three"]


def test_several_text_columns_are_joined(write):
    assert list(Source(str(write("a.csv", "body,subject\nb,s\n")), ("subject", "body")).texts()) == ["s b"]


def test_blank_labels_are_counted(write, caplog):
    assert list(Source(str(write("a.csv", "text,label\na,\nb,x\n"))).examples()) == [("b", "x")]
    assert "set aside 1 rows" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "body,tag\nx,y\n", "no column named 'text'. Its columns are 'body', 'tag'"),
        ("a.csv", "text,label\na,x\nb,c,x\n", "line 3: 3 cells"),
        ("a.csv", 'text,label\n"open,x\nb,y\n', "line 2: a quote"),
        ("a.csv", "text,label\ncafé,x\n".encode("cp1252"), "not UTF-8"),
        ("a.csv", "", "is empty"),
        ("a.csv", "text,label\n", "no labelled rows"),
        ("a.csv.gz", gzip.compress(CSV.encode(), mtime=0)[:-9], "damaged gzip"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text"\n', "line 2 is not JSON"),
        ("a.txt", "a\n", "without a column 'label'"),
        ("a.doc", "a\n", "ends in .csv"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_bad_input_names_its_cause(write, name, content, message):
    with pytest.raises(UserError, match=message):
        list(Source(str(write(name, content))).examples())
