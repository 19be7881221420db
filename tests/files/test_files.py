import gzip
import io

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from lingtext import UserError
from lingtext.data.sources import Source
from lingtext.files import Dialect

ROWS = [('slow, "very" slow café', "bad"), ("NA", "null")]
CSV = 'text,label\n"slow, ""very"" slow café",bad\nNA,null\n'
TWO_ROWS_OR_ONE = 'text,label\n"tea,x\npie",y\n'


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def as_parquet(**columns):
    parquet.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.csv", CSV),
        ("excel.CSV", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("packed.csv.gz", gzip.compress(CSV.encode(), mtime=0)),
        ("loose.csv", "\n" + CSV.replace("text,label", "Text, LABEL").replace("bad\n", "bad ,\n\n")),
        ("western.csv", CSV.encode("cp1252")),
        ("late.csv", CSV.replace("label\n", "label\n" + ",\n" * 50_000).encode("cp1252")),
        ("wide.csv", CSV.encode("utf-16")),
        ("mac.csv", CSV.replace("\n", "\r")),
        ("titled.csv", "Tickets, 2024\n,\n" + CSV + ",\n"),
        ("joined.csv", CSV.replace("NA", "text,label\nNA")),
        ("spaced.csv", 'label, text\nbad, "slow, ""very"" slow café"\nnull, NA\n'),
        ("german.csv", 'sep=;\nid, old;text;label\n1;"slow, ""very"" slow café";bad\n2;NA;null\n'),
        ("unicode.txt", 'text\tlabel\r\n"slow, ""very"" slow café"\tbad\r\nNA\tnull\r\n'.encode("utf-16")),
        ("fasttext.train", '__label__bad slow, "very" slow café\n\nNA __label__null\n'),
        ("book.xlsx", workbook(notes=[["about"]], data=[["Title"], [], ["Text", "label"], ROWS[0], [], ROWS[1]])),
        ("table.parquet", as_parquet(text=[row[0] for row in ROWS], label=[row[1] for row in ROWS])),
        ("tabs.tsv", 'label\ttext\nbad\tslow, "very" slow café\nnull\tNA'),
        ("lines.jsonl", '{"text": "slow, \\"very\\" slow café", "label": "bad"}\n\n{"label": "null", "text": "NA"}\n'),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_every_form_gives_the_same_rows(write, name, content):
    assert list(Source(str(write(name, content))).examples()) == ROWS


def test_a_pattern_reads_its_files_in_order_and_parallel_files_their_lines(write, tmp_path):
    write("part2.csv", "label,text\ny,b\n"), write("part1.jsonl.gz", gzip.compress(b'{"text": "a", "label": "x"}'))
    assert list(Source(f"{tmp_path}/part*").examples()) == [("a", "x"), ("b", "y")]
    texts, labels = write("texts", "café\r\nb".encode("utf-16")), write("labels", "x\ny\n")
    assert list(Source(f"{texts},label={labels}").examples()) == [("café", "x"), ("b", "y")]


def test_typed_cells_read_as_a_csv_would_hold_them(write):
    book = write("a.xlsx", workbook(data=[["text", "label"], [12, 1.0], [None, 2.5]]))
    table = write("a.parquet", as_parquet(text=["12", None], label=[1.0, 2.5]))
    assert list(Source(str(book)).examples()) == list(Source(str(table)).examples()) == [("12", "1"), ("", "2.5")]


def test_the_dialect_can_be_named(write):
    path = str(write("a.csv", 'text:label\n"привет":x\n'.encode("cp1251")))
    assert list(Source(path, dialect=Dialect("cp1251", ":", quotes=False)).examples()) == [('"привет"', "x")]
    path = str(write("a.xlsx", workbook(one=[["text"], ["a"]], two=[["text"], ["b"]])))
    assert list(Source(path, dialect=Dialect(sheet="two")).texts()) == ["b"]


@pytest.mark.parametrize("mark", [",", "\t"])
def test_lone_quotes_are_text(write, mark):
    texts = ['"Great" she said', 'a 5" nail', '"never closed', "last"]
    path = write("a.csv", "".join(f"{text}{mark}label\n" for text in ["text", *texts]))
    assert list(Source(str(path)).texts()) == texts


def test_a_tsv_from_a_spreadsheet_keeps_its_line_breaks(write):
    assert list(Source(str(write("a.tsv", 'label\ttext\nx\t"one\r\ntwo"\n'))).texts()) == ["one\ntwo"]


def test_in_a_file_of_one_column_a_comma_is_text(write):
    assert list(Source(str(write("a.csv", 'text\na, b\n"c, d"\n'))).texts()) == ["a, b", "c, d"]


@pytest.mark.parametrize("space", "\xa0\u3000\u2028\x85\x1f")
def test_a_fasttext_line_is_split_only_where_fasttext_splits_it(space, write, caplog):
    lines = f"__label__New{space}York big{space}apple\n__label__Zürich\0city\vof\flight\t\n"
    rows = list(Source(str(write("places.txt", lines))).examples())
    assert rows == [(f"big{space}apple", f"New{space}York"), ("city of light", "Zürich")]
    assert "line 1: '__label__New" in caplog.text  # its writer may have meant the space to end the label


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
        ("a.csv", 'text,label\n"open, and,x\nb,y\n', "line 2: a quote"),
        ("a.csv", ("text,label\né,x\n" + "a,x\n" * 20_000).encode() + b"\xe9,x\n", "not utf-8 text, near .*--encoding"),
        ("a.csv", "text,label\none\ntwo,x\n", "line 2: 1 cells.*line break"),
        ("a.csv", "text,Label,LABEL\na,b,c\n", "several columns named 'label'"),
        ("a.xlsx", "text,label\n", "not an xlsx workbook"),
        ("a.parquet", "text,label\n", "not Parquet"),
        ("a.csv", "", "is empty"),
        ("a.csv", "text,label\n", "no labelled rows"),
        ("a.csv.gz", gzip.compress(CSV.encode(), mtime=0)[:-9], "damaged gzip"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text"\n', "line 2 is not JSON"),
        ("a.txt", "a\n", "no column named 'text'"),
        ("a.doc", "a\n", "ends in .csv"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_bad_input_names_its_cause(write, name, content, message):
    with pytest.raises(UserError, match=message):
        list(Source(str(write(name, content))).examples())


def test_a_table_saved_as_txt_is_a_table_without_its_labels_too(write):
    assert list(Source(str(write("new.txt", "id\tText\n1\ttea, please\n"))).texts()) == ["tea, please"]
    assert list(Source(str(write("lines.txt", "text me, please\ntea\n"))).texts()) == ["text me, please", "tea"]


def test_a_character_cut_by_the_end_of_a_block_is_still_utf8(write):
    text = "a" * (2**16 - len("text,label\n") - 1) + "é"
    assert list(Source(str(write("a.csv", f"text,label\n{text},x\n"))).examples()) == [(text, "x")]


def test_nanoseconds_and_escaped_emoji_are_read(write):
    times = {"at": pa.timestamp("ns"), "took": pa.duration("ns"), "clock": pa.time64("ns")}
    columns = {name: pa.array([1_000_001_001], kind) for name, kind in times.items()}
    path = write("a.parquet", as_parquet(text=["tea"], label=["x"], **columns))
    expected = ("tea", "x", "1970-01-01 00:00:01.000001", "0:00:01.000001", "00:00:01.000001")
    assert list(Source(str(path), columns=list(times)).examples()) == [expected]
    path = write("a.xlsx", workbook(data=[["text", "label"], ["ok _xD83D__xDE00_", "x"]]))
    assert list(Source(str(path)).examples()) == [("ok 😀", "x")]


@pytest.mark.parametrize("flag", ["--encoding=ansi", "--encoding=base64", "--delimiter=||"])
def test_a_dialect_that_cannot_be_is_refused_by_every_verb(flag, write, cli, linear, tmp_path):
    path = write("a.csv", CSV)
    for command in (
        ["train", f"--train={path}", f"--workdir={tmp_path}/run"],
        ["predict", f"--workdir={linear}", f"--input={path}"],
        ["tokenize", f"--input={path}"],
    ):
        status, _, message = cli(*command, flag)
        assert status == 1 and repr(flag.partition("=")[2]) in message


def test_quotes_can_be_turned_off_when_predicting(write, cli, linear):
    command = ["predict", f"--workdir={linear}", "--keep=text", f"--input={write('a.csv', TWO_ROWS_OR_ONE)}"]
    assert len(cli(*command)[1].splitlines()) == 1
    assert len(cli(*command, "--noquotes")[1].splitlines()) == 2
