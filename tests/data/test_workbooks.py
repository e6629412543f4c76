"""Merged cells, formulas and remarks, in each format of workbook."""

import csv
import datetime
import zipfile

import openpyxl
import pandas as pd
import pytest
from conftest import quick_fit, roles
from openpyxl.worksheet.cell_range import CellRange
from reading import Inspection, fingerprint

import tabmill


def write_xlsx(path, rows, merges=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for merge in merges:
        book.active.merge_cells(merge)
    book.save(path)
    return path


def ods_cell(value):
    match value:
        case None:
            return ""
        case str() if value.startswith("="):
            return f'table:formula="of:{value}"'
        case str():
            return f'office:value-type="string" office:string-value="{value}"'
        case datetime.date():
            return f'office:value-type="date" office:date-value="{value.isoformat()}"'
        case datetime.time():
            return f'office:value-type="time" office:time-value="{value:PT%HH%MM%SS}"'
    return f'office:value-type="float" office:value="{value}"'


def write_ods(path, rows, merges=()):
    cells = [[f"table:table-cell {ods_cell(value)}" for value in row] for row in rows]
    for merge in map(CellRange, merges):
        for row, column in list(merge.cells)[1:]:
            cells[row - 1][column - 1 : column] = ["table:covered-table-cell"]
        spans = 'table:number-rows-spanned="{rows}" table:number-columns-spanned="{columns}"'
        cells[merge.min_row - 1][merge.min_col - 1] += " " + spans.format(**merge.size)
    rows = ("".join(f"<{cell}/>" for cell in row) for row in cells)
    table = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="R&amp;D">{table}</table:table>')
    return path


@pytest.fixture(params=[write_xlsx, write_ods], ids=["xlsx", "ods"])
def sheet(request, tmp_path):
    return lambda *content: request.param(tmp_path / "book", *content)


NAMES = ["region", "a", "b", "y"]
ROWS = [[["north", "south"][n // 30], n % 7, n % 4, n // 30 * 10 + n % 7] for n in range(60)]
CLEAN = pd.DataFrame(ROWS, columns=NAMES)


def test_dates_and_times_keep_their_values(sheet, cli):
    rows = [[datetime.date(1970, 1, day), datetime.time(day, 30)] for day in (2, 3)]
    columns = Inspection(cli, sheet([["day", "time"], *rows])).columns
    assert [column["summary"]["max"] for column in columns.values()] == [172_800, 12_600]
    assert columns["day"]["role"] == "datetime"


def test_a_merged_cell_fills_its_region(sheet):
    merges = ["A2:A31", "A32:A61", "B3:C3"]
    assert ROWS[1][1] == ROWS[1][2]
    path = sheet([NAMES, *ROWS], merges)
    assert quick_fit(path).schema == quick_fit(CLEAN).schema
    assert (quick_fit(CLEAN).predict(path) == quick_fit(CLEAN).predict(CLEAN)).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("top", "merges", "names"),
    [
        ([["Report"], NAMES], ["A1:D1"], NAMES),
        ([["Report"], NAMES], ["A1:C1"], NAMES),
        ([[None, "size", None, None], NAMES], ["B1:C1"], NAMES),
        ([NAMES, [None] * 4], ["A1:A2", "B1:B2", "C1:C2", "D1:D2"], NAMES),
        (
            [["Report"], ["region", "size", None, "y"], [None, "a", "b"]],
            ["A1:D1", "A2:A3", "B2:C2", "D2:D3"],
            NAMES,
        ),
        (
            [["region", "size", None, "y"], [None, 2023, 2024]],
            ["A1:A2", "B1:C1", "D1:D2"],
            ["region", "2023", "2024", "y"],
        ),
        (
            [["old", None, "new", None], ["a", "b", "a", "b"]],
            ["A1:B1", "C1:D1"],
            ["old a", "old b", "new a", "new b"],
        ),
        ([["region", "size", None, "y"]], ["B1:C1"], ["region", "size", "size 2", "y"]),
    ],
)
def test_merged_headers_name_every_column(sheet, cli, top, merges, names):
    shown = Inspection(cli, sheet([*top, *ROWS], merges))
    assert (list(shown.columns), shown.rows) == (names, len(ROWS))


def test_cells_that_are_merged_only_to_be_wider_are_one_column(sheet):
    rows = [[row[0], None, *row[1:]] for row in [NAMES, *ROWS]]
    path = sheet(rows, [f"A{line}:B{line}" for line in range(1, 62)])
    assert quick_fit(path).schema == quick_fit(CLEAN).schema


def test_a_formula_with_no_stored_value_is_refused_only_where_it_is_needed(sheet):
    path = sheet([NAMES, *([row[0], row[1], "=1+1", row[3]] for row in ROWS)])
    for read in (quick_fit, quick_fit(CLEAN).predict):
        with pytest.raises(tabmill.DataError, match='column "b": cell C2 has a formula'):
            read(path)
    assert fingerprint(path, drop="b") == fingerprint(CLEAN, drop="b")
    assert len(quick_fit(CLEAN, drop="b").predict(path)) == len(ROWS)


def test_totals_need_no_stored_value(sheet):
    path = sheet([NAMES, *ROWS, ["Total", "=SUM(B2:B61)", None, "=SUM(D2:D61)"]])
    assert fingerprint(path) == fingerprint(CLEAN)


@pytest.mark.parametrize("largest", ["6.729", 6729])
def test_text_with_a_decimal_comma_may_stand_among_numbers(sheet, cli, largest):
    path = sheet([["c"], [2.125], [largest], ["4.907,44"], [3.5]])
    summary = Inspection(cli, path).columns["c"]["summary"]
    assert (summary["min"], summary["max"]) == (2.125, 6729)


def test_a_few_lines_on_another_sheet_are_no_table(tmp_path):
    book = openpyxl.load_workbook(path := write_xlsx(tmp_path / "t.xlsx", [NAMES, *ROWS]))
    book.create_sheet("Read me", 0).append(["Exported in May"])
    book.save(path)
    assert fingerprint(path) == fingerprint(CLEAN)


def with_stored_results(path, results):
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in files.items():
            for result in results:
                text = text.replace("<v />", "<v></v>").replace("<v></v>", f"<v>{result}</v>", 1)
            archive.writestr(name, text)
    return path


def test_the_zeros_of_a_writer_that_cannot_calculate_are_not_results(tmp_path):
    rows = [["x", "y"], ["=1-1", 0], ["=1+1", 1]]
    with pytest.raises(tabmill.DataError, match="cell A2 has a formula"):
        quick_fit(with_stored_results(write_xlsx(tmp_path / "t", rows), [0, 0]))
    model = quick_fit(with_stored_results(write_xlsx(tmp_path / "t", rows), [0, 2]))
    assert model.schema["columns"][0]["summary"]["max"] == 2


def write_csv(path, rows):
    width = max(map(len, rows))
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(row + [None] * (width - len(row)) for row in rows)
    return path


@pytest.mark.slow
@pytest.mark.parametrize("write", [write_xlsx, write_ods, write_csv])
@pytest.mark.parametrize("line", [2, 7, 150, 184])
@pytest.mark.parametrize("remark", [["check this"], [None, "Total", 12]])
def test_a_remark_beside_the_table_is_left_out(cli, write, line, remark):
    rows = [NAMES, *ROWS * 3, *[[None] * 4] * 3]
    rows[line - 1] = rows[line - 1] + remark
    shown = Inspection(cli, write(cli.folder / "t", rows))
    assert (list(shown.columns), shown.rows, "remarks" in shown.notes) == (NAMES, 180, True)


def test_a_full_column_with_no_name_is_a_column(sheet):
    path = sheet([["region", "y"], *([row[0], row[3], row[1]] for row in ROWS)])
    assert roles(quick_fit(path)) == {"region": "categorical", "Unnamed: 2": "numeric"}
