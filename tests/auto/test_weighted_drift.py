"""A check of drift counts unseen levels by row weights, as it does everything else."""

import numpy as np
import pandas as pd
import pytest

import tabmill


@pytest.fixture(scope="module")
def weighted_model():
    train = pd.DataFrame({"plan": ["a", "b"] * 200, "w": [1.0, 1.0, 2.0, 2.0] * 100})
    train["y"] = np.arange(400.0) % 2 + np.arange(400.0) / 400
    return tabmill.fit(train, "y", weight="w", models="boost")


@pytest.mark.parametrize("source", ["frame", "csv"])
@pytest.mark.parametrize("unseen_weight", [0.0, 0.01, 1.0, 25.0])
def test_unseen_levels_count_by_their_weights(weighted_model, tmp_path, source, unseen_weight):
    new = pd.DataFrame(
        {"plan": ["a", "b", "new", None] * 100, "w": [1.0, 1.0, unseen_weight, 0.5] * 100}
    )
    table = new
    if source == "csv":
        table = tmp_path / "new.csv"
        new.to_csv(table, index=False, na_rep="NA")
    drift = weighted_model.check(table)["plan"]
    assert drift["unseen"] == pytest.approx(unseen_weight / (2.5 + unseen_weight))
    assert drift["missing"] == pytest.approx(0.5 / (2.5 + unseen_weight))


def test_unseen_levels_of_little_weight_are_no_drift(weighted_model):
    new = pd.DataFrame({"plan": ["a", "b", "new"] * 200, "w": [1.0, 1.0, 0.001] * 200})
    assert not weighted_model.check(new)["plan"]["drifted"]
    assert weighted_model.check(new.drop(columns="w"))["plan"]["drifted"]
