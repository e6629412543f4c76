"""Arithmetic features that a booster's held-out residuals call for."""

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from conftest import explained_score

import tabmill

BRIEF = {"boost.n_estimators": 60, "boost.learning_rate": 0.2}


def accounts(rows=1500, seed=0):
    """The books of the last column fail to balance in a third of the rows."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.lognormal(size=(rows, 12)), columns=list("abcdefghijkl"))
    is_off = random.random(rows) < 1 / 3
    return X.assign(l=X.k * np.where(is_off, random.uniform(0.98, 1.02, rows), 1)), is_off


def fit(X, y, **options):
    return tabmill.fit(X, y, effort="fast", params=BRIEF, **options)


def has_screened_features(model):
    """They are tried in a booster beyond the two of the effort."""
    return "boost_3" in {entry["name"] for entry in model.leaderboard}


@pytest.mark.slow
@pytest.mark.parametrize("task", ["binary", "multiclass", "regression", "poisson"])
def test_an_exact_relation_between_two_unimportant_columns_is_found(task):
    X, is_off = accounts()
    y = {
        "binary": is_off,
        "multiclass": np.where(is_off, "off", np.where(X.a > 1, "large", "small")),
        "regression": 3 * is_off + np.log(X.a),
        "poisson": np.random.default_rng(1).poisson(5 + 30 * is_off),
    }[task]
    model = fit(X, y, **{"loss": task} if task == "poisson" else {})
    scores = {entry["name"]: entry["score"] for entry in model.leaderboard}
    assert scores["ensemble"] < 0.5 * scores["boost"]


def test_the_features_are_saved_exported_and_explained_in_the_original_columns(tmp_path):
    (X, y), (new, truth) = accounts(), accounts(100, seed=1)
    assert fit(X, y, n_jobs=1).fingerprint == fit(X, y, n_jobs=3).fingerprint
    model = pickle.loads(pickle.dumps(fit(X, y)))
    assert (model.predict(new) == truth).mean() > 0.95
    explanation = model.explain(new)
    assert explanation.importance["k"] + explanation.importance["l"] > 0.9
    assert explained_score(explanation) == pytest.approx(model.predict_raw(new), abs=1e-6)
    model.export(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    inputs = {column.name: new[[column.name]].to_numpy() for column in session.get_inputs()}
    [probabilities] = session.run(["probabilities"], inputs)
    assert probabilities == pytest.approx(model.predict_proba(new), abs=1e-5)


@pytest.mark.slow
def test_noise_and_outliers_give_no_features():
    for seed in range(5):
        random = np.random.default_rng(seed)
        model = fit(random.lognormal(size=(400, 30)), random.standard_t(2, 400))
        assert not has_screened_features(model)


def test_no_feature_comes_from_a_monotone_column():
    X, y = accounts()
    assert has_screened_features(fit(X, y))
    assert not has_screened_features(fit(X, y, monotone={"k": "up"}))
