"""What a workbook can hold and a CSV cannot: errors, formulas, merged cells and hidden sheets."""

import zipfile

import openpyxl
import pyarrow as pa
import pytest
from openpyxl.xml.constants import SHARED_STRINGS

from lingtext import UserError
from lingtext.data.sources import Source
from lingtext.files.writers import write_table

HEADER = ["text", "label", "note"]


@pytest.fixture
def saved(tmp_path):
    def save(rows, change=lambda sheet: None, replace=()):
        """Writes a workbook. `replace` edits its XML, for what openpyxl cannot write."""
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        change(book.active)
        book.save(tmp_path / "draft.xlsx")
        with zipfile.ZipFile(tmp_path / "draft.xlsx") as draft, zipfile.ZipFile(tmp_path / "a.xlsx", "w") as final:
            for name in draft.namelist():
                content = draft.read(name).decode().replace(" />", "/>").replace("<v></v>", "<v/>")
                for old, new in replace:
                    content = content.replace(old, new)
                final.writestr(name, content)
        return Source(str(tmp_path / "a.xlsx"))

    return save


def test_an_error_is_missing_and_is_counted(saved, caplog):
    source = saved([HEADER, ["tea", "#N/A"], ["#NAME?", "x"], ["pie", "y", "#REF!"]])
    assert list(source.examples()) == [("", "x"), ("pie", "y")]
    assert "2 cells hold an error, such as #N/A in B2" in caplog.text
    _, cells, table = list(source.blocks())[-1]
    assert table["text"].to_pylist() == ["tea", None, "pie"] and cells[2].to_pylist() == ["", "", "#REF!"]


@pytest.mark.parametrize("value", ["<v/>", "<v>0</v>"], ids=["openpyxl", "XlsxWriter"])
def test_a_formula_without_a_saved_value_is_refused_where_it_is_needed(saved, caplog, value):
    with pytest.raises(UserError, match=r"cell B3: the formula '=B2' has no saved value"):
        list(saved([HEADER, ["tea", "x"], ["pie", "=B2"]], replace=[("<v/>", value)]).examples())
    assert list(saved([HEADER, ["tea", "x", "=B2"]], replace=[("<v/>", value)]).examples()) == [("tea", "x")]


def test_a_formula_gives_its_saved_value_even_if_that_is_zero_or_empty(saved):
    values = [("A1</f><v/>", "A1</f><v>0</v>"), ('r="B3"', 'r="B3" t="str"'), ('fullCalcOnLoad="1"', "")]
    source = saved([HEADER, ["tea", "=A1"], ["pie", '=""']], replace=values)
    assert list(source.rows()) == [("tea", "0"), ("pie", "")]


def test_a_merged_label_belongs_to_each_of_its_rows(saved):
    def merge(sheet):
        for cells in ("A1:C1", "B3:B5", "A7:B7"):
            sheet.merge_cells(cells)

    rows = [["Title"], HEADER, ["a", "x"], [], ["b"], ["c"], ["A section"], ["d", "y"]]
    assert list(saved(rows, merge).examples()) == [("a", "x"), ("b", "x"), ("d", "y")]


def test_a_hidden_sheet_gives_way_to_a_visible_one(saved):
    def hide(sheet):
        shown = sheet.parent.create_sheet("new")
        shown.append(HEADER), shown.append(["fresh", "y"])
        sheet.parent.active, sheet.sheet_state = shown, "hidden"

    assert list(saved([HEADER, ["stale", "x"]], hide).examples()) == [("fresh", "y")]


def test_an_escape_that_was_typed_stays_as_typed(tmp_path, caplog):
    typed = ["a_x0020_b", "_x005F_", "x005F_", "tab\x0b"]
    write_table(tmp_path / "ours.xlsx", "predict", iter([pa.table({"text": typed})]))
    assert list(Source(str(tmp_path / "ours.xlsx")).texts()) == typed

    # Excel keeps its strings in a shared table.
    strings = ["text", "a_x005F_x0020_b", "_x005F_x005F_", "x005F_", "tab_x000B_", "cut_xD83D_"]
    main = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
    rows = "".join(f'<row><c t="s"><v>{i}</v></c></row>' for i in range(len(strings)))
    parts = {
        "xl/sharedStrings.xml": f"<sst {main}>{''.join(f'<si><t>{text}</t></si>' for text in strings)}</sst>",
        "xl/worksheets/sheet1.xml": f"<worksheet {main}><sheetData>{rows}</sheetData></worksheet>",
    }
    with zipfile.ZipFile(tmp_path / "ours.xlsx") as ours, zipfile.ZipFile(tmp_path / "excel.xlsx", "w") as excel:
        listed = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{SHARED_STRINGS}"/></Types>'
        parts["[Content_Types].xml"] = ours.read("[Content_Types].xml").decode().replace("</Types>", listed)
        for name, content in ({name: ours.read(name) for name in ours.namelist()} | parts).items():
            excel.writestr(name, content)
    assert list(Source(str(tmp_path / "excel.xlsx")).texts()) == [*typed, "cut?"]
    assert "not valid Unicode" in caplog.text
