"""A target is read in later tables as it was in training."""

import pytest
from conftest import codes, quick_fit

import tabmill


def write(path, delimiter, targets):
    rows = (f"{row % 20}{delimiter}{target}\n" for row, target in enumerate(targets))
    path.write_text(f"x{delimiter}y\n" + "".join(rows))
    return path


def test_a_target_keeps_its_thousands_in_a_file_with_other_delimiters(tmp_path):
    prices = [f"{10 + row % 20}.{row % 2 * 5}00" for row in range(200)]
    train = write(tmp_path / "train.csv", ";", prices)
    quick_fit(train).save(tmp_path / "model.tabmill")
    model = tabmill.load(tmp_path / "model.tabmill")
    assert model.predict(train).min() > 1000
    commas = write(tmp_path / "commas.csv", ",", prices)
    assert model.evaluate(commas)["rmse"] == model.evaluate(train)["rmse"]


def test_a_target_of_hours_and_minutes_does_not_become_minutes_and_seconds(tmp_path):
    times = [f"{4 + row % 20}:{10 + row % 7}" for row in range(200)]
    train = write(tmp_path / "train.csv", ",", times)
    model = quick_fit(train)
    assert "hours_and_minutes" in codes(model)
    assert model.evaluate(write(tmp_path / "few.csv", ",", times[:3]))["rmse"] < 10 * 3600
    with pytest.raises(tabmill.DataError, match="read as hours and minutes"):
        model.evaluate(write(tmp_path / "later.csv", ",", [*times, "33:07"]))
