"""Choosing a small set of columns."""

import numpy as np
import pandas as pd
import pytest
from conftest import codes, customers

import tabmill


def features(model):
    return set(model.explain().feature_names)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"models": "boost"}, {"effort": "fast"}])
def test_it_finds_an_interaction_and_takes_one_of_two_copies(options):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(2000, 12)), columns=list("abcdefghijkl"))
    X["l"] = X.a + 0.01 * random.normal(size=2000)
    y = 3 * X.a + 2 * (X.b > 0) * X.c + 0.3 * random.normal(size=2000)
    model = tabmill.fit(X, y, max_features=3, monotone={"k": "up"}, **options)
    assert features(model) in ({"a", "b", "c"}, {"l", "b", "c"})
    assert "features_selected" in codes(model)
    assert (model.predict(X[sorted(features(model))]) == model.predict(X)).all()


@pytest.mark.slow
def test_the_choice_does_not_flatter_the_score_of_a_wide_table():
    scores = []
    for seed in range(4):
        random = np.random.default_rng(seed)
        X, y = random.normal(size=(240, 150)), random.random(240) < 0.5
        model = tabmill.fit(X, y, models="glm", max_features=8)
        scores.append(model.leaderboard[0]["scores"]["roc_auc"])
        assert (model.oof[:, 0] > 0).sum() == 80
    assert np.mean(scores) < 0.57


def test_enough_room_changes_nothing(frame):
    one, other = (tabmill.fit(frame, "y", models="glm", max_features=n) for n in (None, 3))
    assert one.fingerprint == other.fingerprint


def test_the_column_that_orders_the_rows_is_kept():
    frame = customers().assign(week=np.arange(600) // 10)
    model = tabmill.fit(frame, "y", models="boost", order_by="week", max_features=2)
    assert features(model) == {"week", "age"}
    with pytest.raises(tabmill.ParameterError, match="max_features is 0"):
        tabmill.fit(frame, "y", max_features=0)
