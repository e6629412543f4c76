"""Cells that only their column or their file explains: `17.000`, `49:59`, and 45123 for a date."""

import numpy as np
import pandas as pd
import pytest
from conftest import codes, quick_fit, roles

import tabmill

AMOUNTS = [17_000 + 500 * step for step in range(120)]
ROUND = [f"{amount / 1000:.3f}" for amount in AMOUNTS]


def write_csv(folder, sep=",", **columns):
    pd.DataFrame(columns).to_csv(folder / "t.csv", index=False, sep=sep)
    return folder / "t.csv"


def value_range(model):
    summary = model.schema["columns"][0]["summary"]
    return summary["min"], summary["max"]


@pytest.mark.parametrize(
    ("sep", "target"), [(";", range(120)), ("\t", [f"{row},5" for row in range(120)])]
)
def test_the_file_shows_that_round_numbers_have_thousands(sep, target, tmp_path):
    model = quick_fit(write_csv(tmp_path, sep, c=ROUND, y=target))
    assert value_range(model) == (17_000, 76_500)
    assert "maybe_thousands" not in codes(model)
    assert model.predict(write_csv(tmp_path, c=["60.000"])) == model.predict({"c": 60_000})


def test_round_numbers_that_may_have_thousands_are_noted(tmp_path):
    path = write_csv(tmp_path, c=ROUND, y=np.arange(120) + 0.5)
    for data in (path, {"c": ROUND, "y": range(120)}):
        model = quick_fit(data)
        (note,) = (note for note in model.notes if note["code"] == "maybe_thousands")
        assert '"c"' in note["message"]
        assert "decimal=," in note["message"]
        assert value_range(model) == (17, 76.5)
    for mark, expected in {",": (17_000, 76_500), ".": (17, 76.5)}.items():
        model = quick_fit(path, read={"decimal": mark})
        assert value_range(model) == expected
        assert "maybe_thousands" not in codes(model)


def test_measurements_with_three_decimals_get_no_note(tmp_path):
    measured = [f"{17 + row * 0.137:.3f}" for row in range(120)]
    small = [f"{row * 0.031:.3f}" for row in range(120)]
    assert "maybe_thousands" not in codes(quick_fit(write_csv(tmp_path, c=measured, y=range(120))))
    assert "maybe_thousands" not in codes(quick_fit(write_csv(tmp_path, c=ROUND, y=small)))


def stopwatch(seconds):
    minutes = f"{seconds // 60 % 60}:{seconds % 60:02}"
    return minutes if seconds < 3600 else f"{seconds // 3600}:{minutes:0>5}"


def hours_and_minutes(seconds):
    return f"{seconds // 3600}:{seconds // 60 % 60:02}"


DURATIONS = {
    "minutes": (range(300, 3599, 27), stopwatch),
    "minutes and hours": (range(300, 5000, 37), stopwatch),
    "few minutes and one hour": ([*range(300, 1200, 9), 3600], stopwatch),
    "fractions": (np.arange(30, 700, 5) + 0.5, lambda s: f"{int(s // 60):02}:{s % 60:04.1f}"),
    "times of day": (range(0, 86_401, 900), hours_and_minutes),
    "some times with seconds": (
        range(0, 86_400, 630),
        lambda s: hours_and_minutes(s) + ":30" * (s % 60 > 0),
    ),
    "long hours": (
        range(0, 180_000, 1230),
        lambda s: hours_and_minutes(s) + ":30" * (s % 60 > 0),
    ),
}


@pytest.mark.parametrize(("seconds", "format_cell"), DURATIONS.values(), ids=DURATIONS)
def test_durations_are_seconds_at_fit_and_at_predict(seconds, format_cell, tmp_path):
    cells, target = [*map(format_cell, seconds)], range(len(seconds))
    expected = quick_fit({"c": list(seconds), "y": target})
    model = quick_fit(write_csv(tmp_path, c=cells, y=target))
    assert model.fingerprint == quick_fit({"c": cells, "y": target}).fingerprint
    assert model.fingerprint == expected.fingerprint
    model.save(tmp_path / "model")
    model = tabmill.load(tmp_path / "model")
    for row in (0, 10, 30, -1):
        prediction = expected.predict({"c": seconds[row]})
        assert model.predict(write_csv(tmp_path, c=[cells[row]])) == prediction
        assert model.predict({"c": cells[row]}) == prediction


def test_race_times_are_a_regression_target(tmp_path):
    seconds = range(300, 5000, 37)
    rows = range(len(seconds))
    expected = quick_fit({"x": rows, "y": seconds})
    model = quick_fit(write_csv(tmp_path, x=rows, y=[*map(stopwatch, seconds)]))
    assert model.fingerprint == expected.fingerprint
    model.save(tmp_path / "model")
    short = write_csv(tmp_path, x=rows[:20], y=[*map(stopwatch, seconds[:20])])
    scores = expected.evaluate({"x": rows[:20], "y": seconds[:20]})
    assert tabmill.load(tmp_path / "model").evaluate(short) == scores


def test_a_few_ratios_stay_categories():
    model = quick_fit({"c": ["50:50", "60:40", "16:10"] * 20, "y": range(60)})
    assert roles(model) == {"c": "categorical"}


def test_a_model_of_times_of_day_refuses_a_duration():
    cells = [*map(hours_and_minutes, range(0, 86_400, 900))]
    model = quick_fit({"c": cells, "y": range(len(cells))})
    with pytest.raises(tabmill.DataError, match="hours or minutes"):
        model.predict({"c": "49:59"})


def test_excel_serial_numbers_for_dates_are_refused_with_the_cause(tmp_path):
    model = quick_fit(pd.DataFrame({"d": pd.date_range("2023", periods=300), "y": range(300)}))
    path = write_csv(tmp_path, d=[45123, 45124])
    for data in (path, pd.DataFrame({"d": [45123.5]}), {"d": 45123}, np.array([[45123]])):
        with pytest.raises(tabmill.DataError, match=r"Excel serial number.*1899-12-30"):
            model.predict(data)
