"""Numbers as spreadsheets and surveys write them, and those too long for a float."""

import decimal
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import codes, quick_fit, roles

import tabmill

AMOUNTS = [100 + step * 499 for step in range(200)]
SIGNED = [(step % 7 - 3) * 411.5 * (1 + step % 5) for step in range(200)]


def written(folder, cells, targets=None, sep=","):
    targets = range(len(cells)) if targets is None else targets
    pd.DataFrame({"c": cells, "y": targets}).to_csv(folder / "t.csv", index=False, sep=sep)
    return folder / "t.csv"


def german(text):
    return text.translate(str.maketrans(",.", ".,"))


GROUPED = {
    "commas": "{:,}".format,
    "dollars": "${:,}".format,
    "points": lambda n: german(f"{n:,}"),
    "euros": lambda n: german(f"{n:,} €"),
}


@pytest.mark.parametrize("sep", ",\t;")
@pytest.mark.parametrize("format_cell", GROUPED.values(), ids=GROUPED)
def test_whole_numbers_beside_groups_of_three_show_thousands(format_cell, sep, tmp_path):
    clean = pd.DataFrame({"c": AMOUNTS, "y": range(200)})
    model, path = quick_fit(clean), written(tmp_path, [*map(format_cell, AMOUNTS)], sep=sep)
    assert quick_fit(path).fingerprint == model.fingerprint
    assert (model.predict(path) == model.predict(clean)).all()
    expected = model.predict({"c": 85221})
    assert model.predict(written(tmp_path, [format_cell(85221)], sep=sep)) == expected
    assert model.predict({"c": format_cell(85221)}) == expected


@pytest.mark.parametrize(
    ("cells", "greatest"),
    [
        (["500", "1.500", "2.500", "12.000"], 12000),
        (["1.570 €", "23.104 €", "88.993 €"], 88993),
        (["1.459 €", "1.519 €", "1.609 €"], 1.609),
        (["$1.459", "$12.519", "$31.609"], 31.609),
        (["1.459%", "12.519%", "31.609%"], 0.31609),
        (["(5.5%)", "-%", "12.0%"], 0.12),
    ],
)
def test_a_column_is_read_by_itself_beside_one_with_points(cells, greatest, tmp_path):
    summary = quick_fit(written(tmp_path, cells * 12, np.arange(len(cells) * 12) + 0.5)).schema[
        "columns"
    ][0]["summary"]
    assert (summary["max"], summary["missing"]) == (greatest, 0)


def test_fractions_of_three_digits_stay_fractions(tmp_path):
    cells = [f"{n / 1000:.3f}" for n in AMOUNTS[3:]] + ["999", "-1", "0"]
    model = quick_fit(written(tmp_path, cells))
    assert model.schema["columns"][0]["summary"]["min"] == -1
    assert model.schema["columns"][0]["summary"]["cuts"][-1] < 100
    assert model.predict(written(tmp_path, ["85.221"])) == model.predict({"c": 85.221})


def test_a_mark_that_training_does_not_resolve_is_refused(tmp_path):
    model = quick_fit(pd.DataFrame({"c": [n**3 for n in range(50)], "y": range(50)}))
    with pytest.raises(tabmill.DataError, match="decimal="):
        model.predict(written(tmp_path, ["85.221"], sep="\t"))


ACCOUNTS = {
    "dollars": lambda n: " $ -   " if n == 0 else f" $ ({-n:,.2f})" if n < 0 else f" $ {n:,.2f} ",
    "no currency": lambda n: " -   " if n == 0 else f"({-n:,.2f})" if n < 0 else f"{n:,.2f}",
    "euros": lambda n: " -   € " if n == 0 else german(f"{n:,.2f} €"),
    "minus first": lambda n: f"{'-' * (n < 0)}${abs(n):,.2f}",
    "minus last": lambda n: german(f"{abs(n):,.2f}".removesuffix(".00")) + "-" * (n < 0),
    "no cents": lambda n: german(f"{n:,.2f}").replace(",00", ",-"),
}


@pytest.mark.parametrize("format_cell", ACCOUNTS.values(), ids=ACCOUNTS)
def test_accounts_read_like_their_numbers(format_cell, tmp_path):
    clean = pd.DataFrame({"c": SIGNED, "y": SIGNED})
    model, cells = quick_fit(clean), [*map(format_cell, SIGNED)]
    path = written(tmp_path, cells, cells)
    fitted = quick_fit(path)
    assert fitted.fingerprint == quick_fit(clean.assign(c=cells)).fingerprint == model.fingerprint
    assert (model.predict(path) == model.predict(clean)).all()
    assert fitted.predict(written(tmp_path, [format_cell(0)])) == model.predict({"c": 0})


def test_a_dash_beside_a_written_zero_is_missing(tmp_path):
    model = quick_fit(written(tmp_path, ["(1,200.50)", "0.00", "-", "3.25"] * 10))
    assert model.schema["columns"][0]["summary"]["missing"] == 10


def test_limits_keep_their_place_among_numbers(tmp_path):
    cells = ["<1", *map(str, range(1, 21)), ">20"] * 20
    model = quick_fit(written(tmp_path, cells, [*range(22)] * 20))
    summary = model.schema["columns"][0]["summary"]
    assert (summary["min"], summary["max"]) == (0.5, 20.5)
    assert "limits_as_numbers" in codes(model)
    for text, number in {"< 1": 0.5, "more than 20": 20.5, "20+": 20, "<=3": 3}.items():
        assert model.predict({"c": text}) == model.predict({"c": number})


SHOPS = np.arange(400) % 8
LONG = [2**60 + int(shop) for shop in SHOPS]
TARGETS = SHOPS % 2 * 10.5


def saved(write, name):
    def convert(folder):
        write(pd.DataFrame({"c": LONG, "y": TARGETS}), folder / name)
        return folder / name

    return convert


LONG_FORMS = {
    "numpy": lambda _: {"c": np.array(LONG), "y": TARGETS},
    "unsigned": lambda _: {"c": np.array(LONG, np.uint64), "y": TARGETS},
    "list": lambda _: {"c": LONG, "y": TARGETS},
    "text": lambda _: {"c": [*map(str, LONG)], "y": TARGETS},
    "decimals": lambda _: {"c": [*map(decimal.Decimal, LONG)], "y": TARGETS},
    "nullable": lambda _: pd.DataFrame({"c": pd.array(LONG, "Int64"), "y": TARGETS}),
    "arrow": lambda _: pa.table({"c": LONG, "y": TARGETS}),
    "polars": lambda _: pl.DataFrame({"c": pl.Series(LONG, dtype=pl.Int128), "y": TARGETS}),
    "csv": saved(lambda frame, path: frame.to_csv(path, index=False), "t.csv"),
    "parquet": saved(pd.DataFrame.to_parquet, "t.parquet"),
    "jsonl": saved(lambda frame, path: frame.to_json(path, orient="records", lines=True), "t.json"),
}


@pytest.mark.parametrize("make", LONG_FORMS.values(), ids=LONG_FORMS)
def test_long_whole_numbers_stay_apart(make, tmp_path):
    model = quick_fit(data := make(tmp_path), task="regression")
    assert model.schema["columns"][0]["levels"] == [*map(str, LONG[:8])]
    assert ((model.predict(data, strict=True) > 5) == (TARGETS > 5)).all()
    assert model.predict({"c": LONG[1]}) > 5 > model.predict({"c": LONG[2]})


def test_json_keeps_the_digits_of_a_number_beyond_64_bits(tmp_path):
    lines = (json.dumps({"c": 2**70 + row % 2, "x": 1e30, "y": row % 2}) for row in range(40))
    (tmp_path / "t.jsonl").write_text("\n".join(lines))
    codes_, floats = quick_fit(tmp_path / "t.jsonl").schema["columns"]
    assert (codes_["levels"], floats["role"]) == ([str(2**70), str(2**70 + 1)], "numeric")


def test_a_float_that_has_lost_its_digits_is_no_level():
    model = quick_fit({"c": LONG}, TARGETS)
    with pytest.warns(tabmill.TabmillWarning, match="training did not have"):
        model.predict({"c": float(LONG[1])})


def test_nanoseconds_stay_a_quantity():
    assert roles(quick_fit({"c": 2**60 + SHOPS * 10**9}, TARGETS)) == {"c": "numeric"}
