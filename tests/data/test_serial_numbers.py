"""A serial number is an identifier under any name, and a quantity that never repeats is not."""

import numpy as np
import pytest
from conftest import quick_fit, roles

RANDOM = np.random.default_rng(0)
ROW = np.arange(300)
OTHER, NOISE = RANDOM.normal(size=(2, 300))
TREND = OTHER + ROW / 50


@pytest.mark.parametrize(
    ("name", "cells", "target", "role"),
    [
        ("application_no", ROW + 1, TREND, "id"),
        ("ticket", ROW + 100_001, OTHER, "id"),
        ("ticket", RANDOM.permutation(900)[:300] * 1.0, OTHER, "id"),
        ("Vorgang", ROW, ROW >= 100, "id"),
        ("Vorgang", ROW, np.sort(NOISE), "id"),
        ("Vorgang", ROW, TREND, "numeric"),
        ("Vorgang", ROW, OTHER + 2 * np.sin(ROW / 15), "numeric"),
        ("day_number", ROW + 1, OTHER, "numeric"),
        ("vintage", ROW + 1720, OTHER, "numeric"),
        ("area", RANDOM.choice(50_000, 300, replace=False), OTHER, "numeric"),
        ("ticket", ROW // 2, OTHER, "numeric"),
    ],
)
def test_whole_numbers_get_their_role(name, cells, target, role):
    assert roles(quick_fit({name: cells, "other": OTHER}, target))[name] == role


def test_a_serial_number_has_no_importance():
    importance = quick_fit({"ticket": ROW, "other": OTHER}, OTHER).explain().importance
    assert (importance["ticket"], list(importance)) == (0, ["other"])


def test_a_serial_number_stays_if_it_is_needed():
    assert roles(quick_fit({"ticket": ROW}, NOISE)) == {"ticket": "numeric"}
    table = {"ticket": ROW, "other": OTHER}
    for options in ({"roles": {"ticket": "numeric"}}, {"monotone": {"ticket": "up"}}):
        assert roles(quick_fit(table, NOISE, **options))["ticket"] == "numeric"


def test_a_serial_number_comes_back_beside_the_predictions(cli, frame):
    frame.assign(application=frame.index + 1).to_csv(cli.folder / "t.csv", index=False)
    assert cli.json("inspect", "t.csv")["schema"]["columns"][-1]["role"] == "id"
    cli("fit", "t.csv", "--target", "y", "-o", "m.tabmill")
    assert cli("predict", "m.tabmill", "t.csv").stdout.startswith("application,")
