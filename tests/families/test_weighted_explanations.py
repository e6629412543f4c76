import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from conftest import explained_score
from numpy.testing import assert_allclose

import tabmill


def population(rows, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 5))
    return X, random.random(rows) < 1 / (1 + np.exp(4 - X[:, 0] - 0.7 * X[:, 1]))


def sample():
    """All positive rows and a 25th of the others, with the weights that undo that."""
    X, y = population(40_000, 0)
    is_kept = y | (np.arange(len(y)) % 25 == 0)
    return X[is_kept], y[is_kept], np.where(y[is_kept], 1.0, 25.0)


LEARNERS = [
    ("boost", {}),
    ("forest", {}),
    ("forest", {"forest.extra_trees": True}),
    ("glm", {}),
    ("scorecard", {}),
    ("rulefit", {}),
    ("additive", {}),
    ("lightgbm", {}),
    ("xgboost", {}),
    ("catboost", {}),
]


@pytest.mark.slow
@pytest.mark.parametrize(("family", "params"), LEARNERS)
def test_sampling_weights_bring_back_the_prevalence(family, params):
    X, y, weights = sample()
    model = tabmill.fit(X, y, weight=weights, models=family, params=params)
    predicted = model.predict_proba(population(10_000, 1)[0])[:, 1].mean()
    assert predicted == pytest.approx(np.average(y, weights=weights), rel=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["boost", "glm", "scorecard", "rulefit", "additive", "lightgbm"])
def test_the_base_is_the_weighted_mean_score(family):
    X, y, weights = sample()
    valid = {"valid": population(2000, 1)} if family == "lightgbm" else {}
    model = tabmill.fit(X, y, weight=weights, models=family, **valid)
    explanation = pickle.loads(pickle.dumps(model)).explain(X)
    raw = model.predict_raw(X)
    assert_allclose(explained_score(explanation), raw, atol=1e-6)
    assert explanation.base[0] == pytest.approx(np.average(raw, weights=weights), abs=1e-3)


@pytest.mark.parametrize("family", ["boost", "forest"])
def test_shapley_values_are_those_of_the_weighted_rows(family):
    X = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (500, 1))
    weights = np.where(X[:, 0], 1, 9)
    params = {"boost.early_stopping": False} if family == "boost" else {"forest.max_features": 1.0}
    model = tabmill.fit(
        X, X[:, 0] * X[:, 1], task="regression", weight=weights, models=family, params=params
    )
    # The columns are independent, with means of 0.1 and 0.5.
    expected = [(1 - 0.1) * (1 + 0.5) / 2, (1 - 0.5) * (1 + 0.1) / 2]
    assert_allclose(model.explain(X[3:4]).values[0], expected, atol=0.01)


def test_a_missing_number_counts_as_the_weighted_mean():
    frame = pd.DataFrame({"x": [0, 1, 2, 10, None] * 8, "w": [6, 1, 1, 2, 1] * 8, "y": range(40)})
    lines = pd.DataFrame(tabmill.fit(frame, "y", weight="w", models="glm").explain().terms)
    assert lines.if_missing.dropna().item() == pytest.approx(2.3)


def test_errors_of_a_weighted_logistic_regression_are_the_sandwichs():
    X, y, weights = sample()
    lines = pd.DataFrame(tabmill.GLMClassifier().fit(X, y, weights).terms_)
    theirs = sm.GLM(y, sm.add_constant(X), sm.families.Binomial(), var_weights=weights).fit()
    scores = theirs.model.score_obs(theirs.params)
    inverse = theirs.cov_params()
    assert_allclose(lines.error, np.sqrt(np.diag(inverse @ scores.T @ scores @ inverse)), rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["no early stopping", "valid", "init_model"])
@pytest.mark.parametrize("by_class", [False, True])
def test_a_booster_keeps_the_prevalence_with_no_held_out_rows(way, by_class):
    X, y, weights = (*population(4000, 0), None) if by_class else sample()
    options = {"models": "boost", "class_weight": "balanced" if by_class else None}
    options["params"] = {"boost.early_stopping": False}
    if way == "valid":
        options["valid"] = population(1000, 2)
    if way == "init_model":
        options["init_model"] = tabmill.fit(*population(1000, 2), models="boost")
    model = tabmill.fit(X, y, weight=weights, **options)
    predicted = model.predict_proba(population(20_000, 1)[0])[:, 1].mean()
    assert predicted == pytest.approx(np.average(y, weights=weights), rel=0.2)
