"""Files and folders as other tools lay them out."""

import dataclasses
import gzip
import io
import json
import os
import random
import shlex
import sys
import threading
import tracemalloc

import arff
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from lingtext import UserError
from lingtext.data.sources import Source
from lingtext.data.tool_files import lexicon_files, tagger_files
from lingtext.features.exports import Arff, Table
from lingtext.files import Dialect, decoding, delimited, read_table

ROWS = [('it\'s "late", 50% {off}', "shipping"), ("my café bill\nis wrong", "billing"), ("?", "billing")]
FRAME = pd.DataFrame(ROWS, columns=["text", "label"])
NAMED = Dialect(columns=("text", "label"))


def examples(path, **options):
    return list(Source(str(path), **options).examples())


def texts_or_none(path, **options):
    return [text for *_, table in Source(str(path), label="", **options).blocks() for text in table["text"].to_pylist()]


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.csv", lambda path: FRAME.to_csv(path, header=False, index=False)),
        ("a.csv", lambda path: FRAME.to_csv(path, header=False, index=False, sep=";", encoding="utf-8-sig")),
        ("a.tsv", lambda path: FRAME.to_csv(path, header=False, index=False, sep="\t")),
        ("a.txt", lambda path: FRAME.to_csv(path, header=False, index=False, sep="\t")),
        ("a.xlsx", lambda path: FRAME.to_excel(path, header=False, index=False)),
        ("a.json", lambda path: FRAME.to_json(path, orient="values")),
    ],
)
def test_a_file_without_a_header_is_recognised_and_read_once_its_columns_are_named(tmp_path, name, save):
    save(path := tmp_path / name)
    with pytest.raises(UserError, match="seems to have no header.*--columns="):
        examples(path)
    assert examples(path, dialect=NAMED) == ROWS
    assert list(Source(str(path), dialect=NAMED).texts()) == [text for text, _ in ROWS]


def test_the_example_of_columns_follows_the_file(write):
    path = write("a.tsv", "1\tspam\twin a prize, now\n2\tham\tsee you at six\n3\tham\tfine by me\n")
    with pytest.raises(UserError, match="--columns=other,label,text"):
        examples(path)
    with pytest.raises(UserError, match="line 1: 3 cells, but --columns names 2"):
        examples(path, dialect=Dialect(columns=("label", "text"), delimiter="\t"))
    with pytest.raises(UserError, match="--columns has no column named 'label'"):
        examples(path, dialect=Dialect(columns=("id", "tag", "text")))


def test_a_file_with_a_header_keeps_it_when_columns_are_named(write):
    assert examples(write("a.csv", "Label,Text\nx,tea\n"), dialect=NAMED) == [("tea", "x")]


def test_named_columns_change_the_digest_and_no_others_do(write):
    source = Source(str(write("a.csv", "a,b\n")))
    assert source.digest() == "90beb77e46bb9a18"  # as in the first release
    assert dataclasses.replace(source, dialect=NAMED).digest() != source.digest()


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
@pytest.mark.parametrize(
    "content",
    [
        *(FRAME.to_json(orient=orient) for orient in ("columns", "records", "index", "split", "table")),
        FRAME.to_json(orient="records", indent=2),
        FRAME.to_json(orient="records", lines=True, force_ascii=False),
        json.dumps(FRAME.to_dict("list")),
        json.dumps({"version": 1, "examples": FRAME.to_dict("records")}),
        "".join(json.dumps(record, indent=1) for record in FRAME.to_dict("records")),
    ],
    ids=range(10),
)
def test_every_layout_of_json_gives_the_same_rows(write, name, content):
    assert examples(write(name, content)) == ROWS


@pytest.mark.parametrize("indent", [None, 1])
def test_a_json_array_is_read_in_chunks_wherever_they_end(write, monkeypatch, indent):
    monkeypatch.setattr(decoding, "_BLOCK_BYTES", 1001)
    monkeypatch.setattr(decoding, "_SAMPLE_BYTES", 7)
    rows = [(f"é😀 {i} " + "x" * (i * i % 3000), str(i % 3)) for i in range(200)]
    path = write("a.json", json.dumps([{"text": text, "label": int(label)} for text, label in rows], indent=indent))
    assert examples(path, dialect=Dialect(longest_line=5000)) == rows


def test_an_array_of_strings_is_texts(write):
    assert texts_or_none(write("a.json", '["tea", null, ""]')) == ["tea", None, ""]


def test_label_studios_full_export_has_a_column_for_each_question(write, caplog):
    def task(text, *answers):
        results = [[{"from_name": "topic", "type": "choices", "value": {"choices": answer}}] for answer in answers]
        return {"id": 1, "data": {"text": text}, "annotations": [{"result": result} for result in results]}

    tasks = [task("a", ["x"], ["x"]), task("b", ["y", "x"]), task("c", ["x"], ["y"]), task("d")]
    assert examples(write("a.json", json.dumps(tasks)), label="topic") == [("a", "x"), ("b", '["x", "y"]')]
    assert "annotations disagree" in caplog.text


def test_arff_is_read_as_liac_arff_writes_it(write):
    attributes = [("text", "STRING"), ("size", "REAL"), ("label", ["billing", "shipping"])]
    data = [[text, 1.5, label] for text, label in ROWS[:2]] + [[None, None, "billing"], ["tea", 1, None]]
    path = write(
        "a.arff", arff.dumps({"relation": "a b", "description": "it's", "attributes": attributes, "data": data})
    )
    assert examples(path) == [*ROWS[:2], ("", "billing")]
    assert texts_or_none(path)[2:] == [None, "tea"]


def test_arff_may_have_dates_comments_sparse_rows_and_weights(write):
    content = (
        "% it's a file\n@RELATION r\n@ATTRIBUTE\t'the text' STRING\n@attribute at date 'yyyy-MM-dd'\n"
        "@attribute label{a, 'b c'} % two\n@DATA\n'?', 2024-01-01, 'b c', {2}\n{0 \"tea\"}\n{0 pie,2 'b c'},{0.5}\n"
    )
    assert examples(write("a.arff", content), text=["the text"]) == [("?", "b c"), ("tea", "a"), ("pie", "b c")]


def test_our_own_arff_reads_back(tmp_path):
    names, classes = ["it's", "50%", "{", "?", "a\\b\n'\""], ["good, mostly", "?"]
    Arff().write(
        tmp_path / "a.arff", Table.of(np.eye(2, 5, dtype=np.float32) / 2, names, np.arange(2), classes, classes)
    )
    found = examples(tmp_path / "a.arff", text=names[:1], columns=names[1:])
    assert found == [("0.5", classes[0], "0", "0", "0", "0"), ("0", "?", "0.5", "0", "0", "0")]


ARFF = "@relation r\n@attribute text string\n@attribute label {a,b}\n@data\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '[{"text": "a", "label": 1},\n{"text": "b", "label": 1}', "cut off"),
        ("a.json", '[{"text": "a", "label": 1},\n{"text": "b",\n "label": oops}]', "line 3 is not JSON"),
        ("a.json", '[{"text": "a", "label": 1},\n7]', "line 2 is not a JSON object"),
        ("a.json", '{"train": [{"text": "a"}], "test": [{"text": "b"}]}', "several tables: train, test"),
        ("a.arff", ARFF + "'open,a\n", "line 5: a quote"),
        ("a.arff", ARFF + "two words,a\n", "line 5: 3 values"),
        ("a.arff", ARFF + "tea,c\n", "line 5: 'c' is not a value of label"),
        ("a.arff", ARFF + "{2 a}\n", "line 5: expected pairs"),
        ("a.arff", "text,label\n", "line 1: expected @data"),
        ("a.spacy", "x", "expected a file that ends in"),
    ],
    ids=range(10),
)
def test_a_broken_layout_is_refused_with_its_line(write, name, content, message):
    with pytest.raises(UserError, match=message):
        examples(write(name, content))


@pytest.fixture
def mail(write, tmp_path):
    for name, content in {
        "spam/2": "win\r\na prize\r\n",
        "ham/1.txt": "café at six".encode("utf-16"),
        "ham/empty.txt": "",
        "ham/scan.pdf": "%PDF-1.4",
        "ham/.DS_Store": b"\0\1",
        ".git/config": "x",
        "README": "About",
    }.items():
        write(f"mail/{name}", content)
    return tmp_path / "mail"


def test_a_folder_for_each_class(mail, caplog):
    assert examples(mail) == [("café at six", "ham"), ("", "ham"), ("win\na prize", "spam")]
    assert "such as README, are in no class's folder" in caplog.text and "ham/scan.pdf, are not plain" in caplog.text
    before = Source(str(mail)).digest()
    (mail / "spam").rename(mail / "junk")
    assert Source(str(mail)).digest() != before


def test_a_folder_of_documents_has_a_row_for_each_file_with_its_name(mail):
    (mail / "ham/loop").symlink_to(mail)
    source = Source(str(mail), text=["body"], label="")
    header, cells, table = list(source.blocks())[-1]
    assert source.is_documents and header == ["file", "body"]
    assert dict(zip(cells[0].to_pylist(), table["text"].to_pylist(), strict=True)) == {
        "README": "About",
        "ham/1.txt": "café at six",
        "ham/empty.txt": "",
        "ham/scan.pdf": None,
        "spam/2": "win\na prize",
    }


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["train/a/1", "train/b/1", "test/a/1"], "holds splits, not classes"),
        (["1.txt"], "a folder for each class"),
        (["dataset_info.json", "state.json", "data.arrow"], "to_parquet"),
    ],
)
def test_a_folder_that_is_not_one_of_classes_is_refused(write, tmp_path, names, message):
    for name in names:
        write(f"in/{name}", "tea")
    with pytest.raises(UserError, match=message):
        examples(tmp_path / "in")


def test_a_folder_of_tables_and_an_expanded_pattern_give_their_files_in_order(write, tmp_path):
    parts = [
        write("in/it's 1.csv", "text,label\na,x\n"),
        write("in/part2.json.gz", gzip.compress(b'{"text": "b", "label": 1}')),
    ]
    write("in/_SUCCESS", ""), write("in/.part2.crc", "x")
    assert examples(tmp_path / "in") == examples(shlex.join(map(str, parts))) == [("a", "x"), ("b", "1")]


def test_a_missing_text_is_null_and_an_empty_one_is_not(write, tmp_path):
    frame = pd.DataFrame({"text": ["tea", None, "", None], "title": ["hot", None, None, "pie"]})
    frame.to_parquet(tmp_path / "a.parquet")
    lines = '{"text": "tea", "title": "hot"}\n{"id": 1}\n{"text": ""}\n{"text": NaN, "title": "pie"}\n'
    for path in (tmp_path / "a.parquet", write("a.jsonl", lines)):
        assert texts_or_none(path) == ["tea", None, "", None]
        assert texts_or_none(path, text=["title", "text"]) == ["hot tea", None, "", "pie"]
        assert list(Source(str(path)).texts()) == ["tea", "", "", ""]


def test_hugging_faces_class_of_minus_one_is_no_label(tmp_path):
    features = {"info": {"features": {"label": {"names": ["a", "b"], "_type": "ClassLabel"}}}}
    table = pa.table({"text": ["tea", "pie"], "label": [1, -1]})
    parquet.write_table(table, tmp_path / "plain.parquet")
    parquet.write_table(table.replace_schema_metadata({"huggingface": json.dumps(features)}), tmp_path / "hub.parquet")
    assert examples(tmp_path / "plain.parquet") == [("tea", "1"), ("pie", "-1")]
    assert examples(tmp_path / "hub.parquet") == [("tea", "1")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "one\rtwo\nthree\n"),
        ("a.txt", "one\rtwo\r\nthree\r\n".encode("utf-16")),
        ("a.csv", "text\none\rtwo\nthree\n"),
        ("a.csv", "id,text\r\n1,one\rtwo\r\n2,three\r\n"),
        ("a.csv", 'id,text\r\r\n1,"one\rtwo"\r\r\n2,three\r\r\n'),
        ("a.tsv", "text\tid\none\rtwo\t1\nthree\t2"),
    ],
    ids=range(6),
)
def test_a_lone_carriage_return_is_part_of_its_text(write, name, content):
    assert texts_or_none(write(name, content)) == ["one\rtwo", "three"]


def test_a_carriage_return_ends_the_lines_of_a_classic_mac(write):
    assert texts_or_none(write("a.txt", "one\rtwo\r")) == ["one", "two"]
    assert texts_or_none(write("a.csv", 'id,text\r1,"one\ntwo"\r2,three\r')) == ["one\ntwo", "three"]


def test_pipes_are_read_once_by_the_same_rules(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"\xef\xbb\xbf1\tone\rtwo\r\n2\tthree\n")))
    assert texts_or_none("-", dialect=Dialect(columns=("id", "text"))) == ["one\rtwo", "three"]
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[b"one\rtwo\nthree\n"], daemon=True).start()
    assert texts_or_none(pipe) == ["one\rtwo", "three"]


def test_files_joined_with_their_byte_order_marks_gain_no_row(write):
    assert examples(write("a.csv", "\ufefftext,label\ntea,x\n" * 2)) == [("tea", "x")] * 2
    assert examples(write("a.txt", "\ufeff__label__x tea\n" * 2)) == [("tea", "x")] * 2


@pytest.mark.parametrize(
    ("text", "encoding", "found"),
    [
        ("我的密码被拒绝了，请帮我重置", "gbk", "GB18030"),
        ("這張發票錯了，請幫我聯絡 丂", "gbk", "GB18030"),
        ("привет, где моя посылка", "cp1251", "Windows-1251"),
    ],
    ids=["decodes as Windows-1252", "does not", "Cyrillic"],
)
def test_another_encoding_is_refused_by_the_name_that_reads_it(write, caplog, text, encoding, found):
    path = write("a.tsv", ("text\tlabel\n" + "plain words\tx\n" * 50 + f"{text}\tx\n" * 3).encode(encoding))
    with pytest.raises(UserError, match=f"--encoding={found}") as refusal:
        examples(path)
    assert "\\x" not in str(refusal.value) and not caplog.text
    assert examples(path, dialect=Dialect(found))[-1] == (text, "x")


def test_characters_that_are_replaced_get_a_notice(write, tmp_path, caplog):
    parquet.write_table(pa.table({"text": [b"caf\xe9"]}), tmp_path / "a.parquet")
    paths = [
        write("a.jsonl", '{"text": "cut \\ud83d"}'),
        write("b.jsonl", '{"text": ["\\ud83d"], "id": 1}'),
        tmp_path / "a.parquet",
    ]
    assert [texts_or_none(path) for path in paths] == [["cut ?"], ['["?"]'], ["caf\ufffd"]]
    assert all(f"{path} has characters that are not valid Unicode" in caplog.text for path in paths)


@pytest.mark.parametrize(
    ("name", "start", "line"),
    [
        ("a.txt", "tea\n", 2),
        ("a.csv", "text,id\n", 2),
        ("a.csv", "text,id\n" + "tea,1\n" * 99, 101),
        ("a.jsonl", '{"text": "tea"}\n{"text": "', 2),
        ("a.arff", ARFF, 5),
    ],
    ids=range(5),
)
def test_an_overlong_line_is_refused_without_being_held(write, name, start, line):
    path = write(name, start.encode() + b"a" * 30_000_000)
    tracemalloc.start()
    with pytest.raises(UserError, match=rf"line {line}\b.* over 1,000 characters.*limits.text_characters"):
        texts_or_none(path, dialect=Dialect(longest_line=1000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000_000


@pytest.mark.parametrize(
    ("name", "content", "messages"),
    [
        ("a.csv", 'text;label\na;x\nb;c;x\n"d;e;x\nf;y\n', ["line 3: 3 cells", "line 4: a quote"]),
        (
            "a.jsonl",
            '{"text": "a"}\n{"text"\n[1]\n{"text": "f"}',
            ["line 2 is not JSON", "line 3 is not a JSON object"],
        ),
        ("a.arff", ARFF + "a,a\nb c,a\n'd,a\nf,b\n", ["line 6: 3 values", "line 7: a quote"]),
    ],
    ids=["csv", "jsonl", "arff"],
)
def test_a_bad_row_keeps_its_place_and_spoils_no_other(write, name, content, messages):
    blocks = [parse() for parse in read_table(str(write(name, content)), ["text"], 1, Dialect()).blocks]
    assert [text for block in blocks for text in block.wanted[0].to_pylist()] == ["a", None, None, "f"]
    faults = [fault for block in blocks for fault in block.faults.values()]
    assert all(message in fault for message, fault in zip(messages, faults, strict=True))


@pytest.mark.parametrize("use", [examples, lexicon_files, tagger_files, lambda name: examples(f"{name},label={name}")])
def test_an_overlong_name_is_a_users_error(use):
    with pytest.raises(UserError):
        use("a" * 5000 + ".csv")


@pytest.mark.filterwarnings("error")
def test_a_stray_nul_is_text_and_says_nothing_of_the_encoding(write, caplog):
    content = "a text from a fixed-width export\n" * 9 + "and its padding\0\n"
    assert texts_or_none(write("in/a.txt", content))[-1] == "and its padding\0" and not caplog.text
    assert texts_or_none(write("in/a.txt", content).parent) == [content[:-1]]


@pytest.mark.parametrize(
    ("name", "header"), [("a.txt", ""), ("a.csv", "text,id\n" + "tea,1\n" * 30)], ids=["txt", "csv"]
)
def test_rows_and_their_lines_are_the_same_wherever_the_blocks_end(write, monkeypatch, name, header):
    def placed_texts(path):
        blocks = [parse() for parse in read_table(path, ["text"], 1, Dialect("utf-8")).blocks]
        return [(block.place(row), text) for block in blocks for row, text in enumerate(block.wanted[0].to_pylist())]

    chance, ending = random.Random(0), ",2" if header else ""
    for _ in range(100):
        texts = chance.choices(
            ["tea", "", "é", "\ufeffa", "a\rb", "__label__x b", '"a\r\nb"'], [9, 3, 3, 1, 1, 1, 1], k=8
        )
        content = (
            header + "x" + "".join(text + ending + chance.choice(["\n", "\r\n", "\r\r\n"]) for text in ["", *texts])
        )
        path = str(write(name, "\ufeff" + content.removesuffix(chance.choice(["", "\n"]))))
        with monkeypatch.context() as patch:
            patch.setattr(delimited, "parse_plain_rows", lambda *_: ([], 0))
            expected = placed_texts(path)
        with monkeypatch.context() as patch:
            patch.setattr(decoding, "_BLOCK_BYTES", chance.randrange(3, 30))
            patch.setattr(decoding, "_SAMPLE_BYTES", 12)
            assert placed_texts(path) == expected


@pytest.mark.parametrize("name", ["a.tsv", "a.csv"])
def test_fasttexts_lines_are_recognised_under_a_tables_name(write, name):
    assert examples(write(name, "__label__a\ttea, hot\n__label__b pie\n")) == [("tea, hot", "a"), ("pie", "b")]
    assert examples(write(name, "__label__a,text\n1,tea\n"), label="__label__a") == [("tea", "1")]


def test_a_column_that_partitions_a_folder_is_read_from_its_names(tmp_path):
    FRAME.assign(label=["a/b c", None, "d"]).to_parquet(tmp_path / "parts", partition_cols=["label"])
    assert examples(tmp_path / "parts") == [(ROWS[0][0], "a/b c"), ("?", "d")]


def test_the_example_of_columns_takes_no_record_for_the_text(write):
    with pytest.raises(UserError, match="--columns=text,label"):
        examples(write("a.json", json.dumps([[f"tea {i}", {"cats": {"hot": 1.0, "cold": 0.0}}] for i in range(3)])))


def test_wekas_csv_is_refused_with_the_way_out(write):
    with pytest.raises(UserError, match="line 2: 3 cells.*as ARFF"):
        examples(write("a.csv", "text,label\n'tea, hot',drink\n"))


def test_a_pipe_with_named_columns_gives_its_first_row_without_waiting_for_more(tmp_path):
    os.mkfifo(pipe := tmp_path / "rows")
    has_answer, answered_in_time = threading.Event(), []

    def send():
        with pipe.open("w") as file:
            print('"tea, hot",drink', file=file, flush=True)
            answered_in_time.append(has_answer.wait(10))
            print("pie,food", file=file)

    (sender := threading.Thread(target=send)).start()
    rows = Source(str(pipe), dialect=NAMED).examples()
    first = next(rows)
    has_answer.set()
    assert [first, *rows] == [("tea, hot", "drink"), ("pie", "food")]
    sender.join()
    assert answered_in_time == [True]
