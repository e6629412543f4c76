"""Predictions line up with the rows that pandas reads from a file that has empty rows."""

import numpy as np
import pandas as pd
import pytest
from conftest import codes, customers, quick_fit

CLEAN = customers(60)


def with_empty_rows(frame, positions):
    """`frame` with a row of missing values at each of `positions` in the result."""
    rows = np.arange(len(frame) + len(positions))
    return frame.set_axis(np.delete(rows, positions)).reindex(rows)


def write(frame, path):
    if path.suffix == ".csv":
        frame.to_csv(path, index=False)
    else:
        frame.to_excel(path, index=False)
    return path


@pytest.mark.parametrize("name", ["rows.csv", "rows.xlsx"])
@pytest.mark.parametrize("dropped", [[], ["y"]], ids=["with the target", "only features"])
def test_an_empty_row_is_predicted_as_missing_values(model, tmp_path, name, dropped):
    frame = with_empty_rows(CLEAN.drop(columns=dropped), [0, 7, 8, 40])
    path = write(frame, tmp_path / name)
    assert len(pd.read_csv(path) if name == "rows.csv" else pd.read_excel(path)) == 64
    np.testing.assert_array_equal(model.predict_proba(path), model.predict_proba(frame))


def test_blank_lines_and_trailing_empty_rows_are_no_rows(model, tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("age,spend,plan,y\n30,1,a,no\n\n,,,\n,\n70,2,b,no\n,,,\n\n,,,\n")
    expected = model.predict_proba(pd.read_csv(path)[:4])
    np.testing.assert_array_equal(model.predict_proba(path), expected)


def test_long_runs_of_empty_rows_span_batches(cli):
    cli("fit", "train.csv", "--target", "y", "--output", "m.tabmill")
    empty = ",,,\n" * 100_000
    (cli.folder / "new.csv").write_text(f"age,spend,plan,y\n30,1,a,no\n{empty}70,2,b,no\n{empty}")
    cli(
        "predict", "m.tabmill", "new.csv", "--keep", "age", "--memory", "2MB", "--output", "out.csv"
    )
    ages = pd.read_csv(cli.folder / "out.csv").age
    assert (len(ages), ages.dropna().to_dict()) == (100_002, {0: 30, 100_001: 70})


@pytest.mark.parametrize("name", ["rows.csv", "rows.xlsx"])
@pytest.mark.filterwarnings("ignore:.*every cell is empty")
def test_empty_rows_do_not_change_a_fit(tmp_path, name):
    frame = CLEAN.assign(w=np.arange(60) % 3 + 1.5)
    clean = quick_fit(write(frame, tmp_path / f"clean-{name}"), weight="w")
    path = write(with_empty_rows(frame, [0, 7, 8, 63]), tmp_path / name)
    model = quick_fit(path, weight="w")
    assert model.fingerprint == clean.fingerprint
    assert "missing_target" not in codes(model)
    assert model.evaluate(path) == model.evaluate(frame)
