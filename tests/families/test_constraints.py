"""Monotone and interaction constraints."""

import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from conftest import quick_fit
from sklearn.ensemble import HistGradientBoostingRegressor

import tabmill
from tabmill import BoostClassifier, BoostRegressor


def wavy(rows=3000, seed=0):
    """The target rises with x0 and falls with x1 on the whole, but not everywhere."""
    random = np.random.default_rng(seed)
    X = random.integers(-20, 20, (rows, 4)) / 10
    trend = X[:, 0] + np.sin(4 * X[:, 0]) - X[:, 1] * (1 + X[:, 2]) + np.cos(3 * X[:, 3])
    return X, trend + random.normal(size=rows)


def steps(model, X, column):
    """The change in each of 1,000 rows' raw scores from each value of a column to the next."""
    swept = np.repeat(X[None, :1000], 42, axis=0)
    swept[:, :, column] = np.arange(-21, 21)[:, None] / 10
    return np.diff(model.predict_raw(swept.reshape(-1, X.shape[1])).reshape(42, -1), axis=0)


@pytest.mark.parametrize("growth", ["leafwise", "depthwise"])
@pytest.mark.parametrize("loss", ["squared_error", "log_loss", "poisson", "gamma"])
def test_no_row_goes_the_wrong_way_at_any_threshold(loss, growth):
    X, y = wavy()
    X[::11, 0] = np.nan
    y = {"squared_error": y, "log_loss": y > 0}.get(loss, np.exp(y / 3))
    options = {"loss": loss, "params": {"boost.growth": growth, "boost.subsample": 0.8}}
    assert steps(quick_fit(X, y, **options), X, 0).min() < 0
    model = quick_fit(X, y, monotone={0: "up", "x1": "down"}, **options)
    up_steps, down_steps = steps(model, X, 0), steps(model, X, 1)
    assert up_steps.min() == 0 < up_steps.max()
    assert down_steps.min() < 0 == down_steps.max()


def test_a_monotone_model_is_as_good_as_scikit_learns():
    (X, y), (X_test, y_test) = wavy(), wavy(seed=1)
    ours = BoostRegressor(early_stopping=False, monotone={0: "up", 1: "down"})
    theirs = HistGradientBoostingRegressor(monotonic_cst=[1, -1, 0, 0], l2_regularization=1)
    assert ours.fit(X, y).score(X_test, y_test) > theirs.fit(X, y).score(X_test, y_test) - 0.01


def test_constraints_give_one_model_from_any_container_and_thread_count():
    X, y = wavy(20_000)
    X[abs(X) < 1.7] = 0
    options = {"monotone": {0: "up", 3: "down"}, "params": {"boost.interaction_cst": [[0, 1]]}}
    forms = [(X, 1), (X, 3), (scipy.sparse.csr_array(X), 2)]
    assert len({quick_fit(table, y, n_jobs=n, **options).fingerprint for table, n in forms}) == 1


def test_only_columns_of_one_group_interact():
    X = np.random.default_rng(0).integers(0, 2, (2000, 5))
    y = sum(X[:, a] * X[:, b] * (1 + a + b) for a, b in itertools.combinations(range(5), 2))
    groups = [["x0", "x1"], np.array([1, 2])]
    model = quick_fit(X, y, params={"boost.interaction_cst": groups, "boost.max_features": 0.6})
    corners = model.predict(np.array(list(itertools.product([0, 1], repeat=5)))).reshape([2] * 5)
    joint = {
        pair
        for pair in itertools.combinations(range(5), 2)
        if abs(np.diff(np.diff(corners, axis=pair[0]), axis=pair[1])).max() > 1e-9
    }
    assert joint == {(0, 1), (1, 2), (3, 4)}


def test_the_command_takes_and_shows_directions(cli, frame):
    fitted = cli.json("fit", "train.csv", "--target", "y", "--monotone", "age=down")
    assert fitted["monotone"] == {"age": "down"}
    assert "monotone: age=down" in cli("inspect", "train.tabmill").stdout
    both = ("--monotone", "age=up", "--monotone", "age=down")
    assert "both up and down" in cli("fit", "train.csv", "--target", "y", *both, status=2).stderr
    estimator = BoostClassifier(monotone={"age": "down"}).fit(frame.drop(columns="y"), frame.y)
    assert estimator.model_.fingerprint == fitted["fingerprint"]
    ages = pd.DataFrame({"age": range(18, 80), "spend": 1, "plan": "a"})
    assert (np.diff(estimator.decision_function(ages)) <= 0).all()


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("plan", {"monotone": {"age": "up"}}, "more than two classes"),
        ("y", {"monotone": {"plan": "up"}}, '"plan", which is categorical'),
        ("y", {"monotone": {"agee": "up"}}, 'Did you mean "age"'),
        ("y", {"monotone": {"age": 1}}, "up or down"),
        ("y", {"params": {"boost.interaction_cst": [["age", "y"]]}}, '"y", which is not a feature'),
        ("y", {"params": {"boost.interaction_cst": [[0, 1]]}}, '"x0", which is not a feature'),
        ("y", {"params": {"boost.interaction_cst": ["age"]}}, "lists of column"),
    ],
)
def test_a_constraint_that_cannot_hold_is_refused(frame, target, options, message):
    with pytest.raises(tabmill.ParameterError, match=message):
        quick_fit(frame, target, **options)
