"""A file as people save it gives the model and the predictions of its clean twin."""

import gzip
import json

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pytest
from conftest import codes, quick_fit, roles

import tabmill


def orders(rows=200):
    """Each column bears on the target, so that a misread one changes the fingerprint."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "amount": random.integers(-500_000, 500_000, rows) / 100,
            "share": random.integers(0, 100, rows) / 100,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 360, rows), "D"),
            "member": random.random(rows) < 0.5,
            "zip": random.choice(["00501", "01234", "90210"], rows),
            "città": random.choice(["Forlì", "Köln, Süd", 'The "Hague"', "two\nlines"], rows),
            "visits": np.where(random.random(rows) < 0.2, np.nan, random.integers(0, 9, rows)),
        }
    )
    signs = [frame.amount > 0, frame.share > 0.5, frame.day.dt.month > 6, frame.member]
    signs += [frame.zip == "00501", frame["città"] == "Forlì", frame.visits.isna()]
    return frame.assign(y=sum(sign * 1.5 for sign in signs))


CLEAN = orders()


@pytest.fixture(scope="module")
def twin():
    model = quick_fit(CLEAN, task="regression")
    assert list(roles(model).values()) == [
        *("numeric", "numeric", "datetime", "numeric", "categorical", "categorical", "numeric")
    ]
    return model


def text(frame=CLEAN, **options):
    return frame.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def formatted(sep=",", **formats):
    return text(CLEAN.assign(**{c: CLEAN[c].map(how) for c, how in formats.items()}), sep=sep)


def rows_changed(change):
    """Applies `change` to the text of each row, whatever line breaks its cells have."""
    return "".join(map(change, text(lineterminator="\r\n").split("\r\n")[:-1]))


def german(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


TEXTS = {
    "plain": text,
    "semicolons": lambda: text(sep=";"),
    "tabs": lambda: text(sep="\t"),
    "bars": lambda: text(sep="|"),
    "a sep line": lambda: "sep=;\n" + text(sep=";"),
    "all quoted": lambda: text(quoting=1),
    "decimal commas": lambda: text(sep=";", decimal=","),
    "quoted decimal commas": lambda: text(decimal=","),
    "thousands commas": lambda: formatted(amount="{:,.2f}".format),
    "thousands points": lambda: formatted(";", amount=german, share=german, y=german),
    "thousands spaces": lambda: formatted(amount=lambda n: f"{n:,.2f}".replace(",", "\u202f")),
    "thousands apostrophes": lambda: formatted(amount=lambda n: f"{n:,.2f}".replace(",", "'")),
    "dollars": lambda: formatted(amount=lambda n: f"{'-' * (n < 0)}${abs(n):,.2f}"),
    "euros": lambda: formatted(";", amount=lambda n: f"{german(n)} €"),
    "brackets": lambda: formatted(amount=lambda n: f"({-n:,.2f})" if n < 0 else f"{n:,.2f}"),
    "percentages": lambda: formatted(share="{:.0%}".format),
    "yes and no": lambda: formatted(member={True: "Yes", False: "no"}),
    "Y and N": lambda: formatted(member={True: "Y", False: "N"}),
    "TRUE and FALSE": lambda: formatted(member={True: "TRUE", False: "FALSE"}),
    **{
        form: lambda form=form: text(date_format=form)
        for form in ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%Y/%m/%d", "%d-%b-%Y", "%B %d, %Y")
    },
    **{
        f"missing as {token}": lambda token=token: text(na_rep=token)
        for token in ("N/A", "NULL", "-", "#N/A")
    },
    "CRLF": lambda: rows_changed(lambda row: row + "\r\n"),
    "CR": lambda: rows_changed(lambda row: row + "\r"),
    "no last line end": lambda: text().rstrip(),
    "title rows": lambda: "Orders\nExported 2024-12-31,,,,,,,\n\n" + text(),
    "blank rows": lambda: rows_changed(lambda row: row + "\n\n") + ",,,,,,,\n",
    "trailing empty columns": lambda: rows_changed(lambda row: row + ",,\n"),
    "spaces": lambda: text(sep="|").replace("|", " | "),
    "row names from R": lambda: text(
        CLEAN.rename(index=str), index=True, index_label=False, quoting=2
    ),
    "an unnamed index": lambda: text(index=True),
}


def write_lines(path):
    records = CLEAN.assign(day=CLEAN.day.astype(str)).to_dict("records")
    lines = (json.dumps({k: v for k, v in record.items() if v == v}) for record in records)
    path.write_text("\n".join(lines))


def write_stream(path):
    table = pa.Table.from_pandas(CLEAN)
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table, max_chunksize=7)


def write_parts(path):
    path.mkdir()
    (path / "_SUCCESS").touch()
    for part in range(20):
        CLEAN[part * 10 : part * 10 + 10].to_parquet(path / f"part-{part}.parquet", index=False)


FORMS = {
    **{name: lambda p, make=make: p.write_bytes(make().encode()) for name, make in TEXTS.items()},
    **{
        encoding: lambda path, encoding=encoding: path.write_bytes(text().encode(encoding))
        for encoding in ("utf-8-sig", "utf-16")
    },
    "gzip": lambda path: path.write_bytes(gzip.compress(text(sep="\t").encode())),
    "json lines": write_lines,
    "arrow file": lambda path: pyarrow.feather.write_feather(CLEAN, path),
    "arrow stream": write_stream,
    "parquet": CLEAN.to_parquet,
    "parquet parts": write_parts,
    "xlsx": lambda path: CLEAN.to_excel(path.open("wb"), index=False, engine="openpyxl"),
    "xlsx away from the corner": lambda path: CLEAN.to_excel(
        path.open("wb"), startrow=3, startcol=2, index=False, engine="openpyxl"
    ),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.filterwarnings("ignore:.*as the column names")
@pytest.mark.parametrize("write", FORMS.values(), ids=FORMS)
def test_an_export_reads_like_its_clean_twin(write, twin, tmp_path):
    write(path := tmp_path / "orders")
    model = quick_fit(path, task="regression")
    features = [column for column in model.schema["columns"] if column["role"] != "id"]
    assert (model.fingerprint, features) == (twin.fingerprint, twin.schema["columns"])
    assert (twin.predict(path) == twin.predict(CLEAN)).all()


@pytest.mark.parametrize(
    "form", ["decimal commas", "utf-16", "gzip", "json lines", "arrow stream", "parquet", "xlsx"]
)
def test_standard_input_takes_what_a_path_does(form, twin, cli):
    FORMS[form](cli.folder / "orders")
    quick = ("--set", "boost.n_estimators=20", "--set", "boost.early_stopping=false")
    with (cli.folder / "orders").open("rb") as file:
        fitted = cli.json("fit", "-", "--target", "y", "--task", "regression", *quick, stdin=file)
    assert fitted["fingerprint"] == twin.fingerprint


def test_inspect_shows_how_a_table_is_read(cli):
    content = "Orders\n" + formatted(";", amount=german, share="{:.0%}".format, y=german)
    (cli.folder / "t.csv").write_bytes(content.encode("cp1252"))
    shown = cli.json("inspect", "t.csv", "--read", "encoding=cp1252")
    assert (shown["format"], shown["rows"]) == ("csv", len(CLEAN))
    assert shown["dialect"] == {"encoding": "windows-1252", "delimiter": ";", "header_row": 2}
    assert shown["read_as"]["amount"] == "a decimal comma"
    assert shown["read_as"]["share"] == "percent as hundredths"
    assert [note["code"] for note in shown["notes"]] == ["title_rows"]


def test_names_and_levels_match_whatever_their_case_and_outer_spaces(twin):
    loose = CLEAN.assign(città=" " + CLEAN["città"].str.upper()).rename(columns=" {} ".format)
    assert (twin.predict(loose.rename(columns=str.upper), strict=True) == twin.predict(CLEAN)).all()
    twice = CLEAN.rename(columns={"zip": "ZIP"}).assign(Zip="x")
    with pytest.raises(tabmill.DataError, match=r'"ZIP".*"Zip"'):
        twin.predict(twice)


def test_the_schema_decides_types_at_predict(twin, tmp_path):
    rows = CLEAN[CLEAN.zip == "90210"]
    (tmp_path / "t.csv").write_text(text(rows))
    assert (twin.predict(tmp_path / "t.csv", strict=True) == twin.predict(rows)).all()


def test_a_sheet_is_chosen_by_name_or_number_and_never_guessed(twin, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as writer:
        CLEAN.head(9).to_excel(writer, sheet_name="Draft", index=False)
        CLEAN.to_excel(writer, sheet_name="Final", index=False)
    with pytest.raises(tabmill.DataError, match=r'"Draft".*"Final".*sheet'):
        quick_fit(path)
    for sheet in ("Final", 2):
        assert (twin.predict(path, read={"sheet": sheet}) == twin.predict(CLEAN)).all()


def test_an_empty_sheet_does_not_count(tmp_path):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Data")
    for row in [("x", "y"), (1, "a"), (2, "b")]:
        sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    assert roles(quick_fit(tmp_path / "t.xlsx")) == {"x": "numeric"}


def test_the_folders_of_a_partitioned_table_are_a_column(twin, tmp_path):
    CLEAN.to_parquet(tmp_path / "t", partition_cols=["zip"], index=False)
    by_zip = CLEAN.sort_values("zip", kind="stable")
    assert (twin.predict(tmp_path / "t", strict=True) == twin.predict(by_zip)).all()


def test_an_index_is_an_identifier_with_a_note(tmp_path):
    (tmp_path / "t.csv").write_text(text(index=True))
    model = quick_fit(tmp_path / "t.csv")
    assert (roles(model)[""], codes(model)[-1]) == ("id", "identifier")
