"""The intervals and probabilities of a Gaussian process mean what they say."""

import numpy as np
import pytest
from conftest import explained_score
from numpy.testing import assert_allclose
from surfaces import surface

import tabmill
from tabmill import GPClassifier, GPRegressor


def coverage(intervals, y):
    return ((intervals[..., 0] < y) & (y < intervals[..., 1])).mean(axis=0)


def two_targets(rows):
    X, clean, _ = surface(rows, noise=0.02)
    return X, np.c_[clean, X[:, 0] + np.random.default_rng(1).normal(0, 2, rows)]


@pytest.mark.parametrize("optimize", [True, False])
def test_each_target_has_a_separate_noise(optimize):
    X, y = two_targets(2200)
    model = GPRegressor(optimize=optimize).fit(X[:200], y[:200])
    assert_allclose(coverage(model.predict_interval(X[200:], 0.9), y[200:]), 0.9, atol=0.05)


def test_several_targets_are_saved_drawn_and_explained_apart(tmp_path):
    X, y = two_targets(100)
    model = tabmill.fit(X, y, models="gp", cv=3)
    alone = tabmill.fit(X, y[:, 1], models="gp", cv=3)
    model.save(tmp_path / "model.tabmill")
    loaded = tabmill.load(tmp_path / "model.tabmill")
    assert_allclose(loaded.predict_interval(X[:9])[:, 1], alone.predict_interval(X[:9]))
    assert_allclose(model.oof[:, 1], alone.oof)
    draws = loaded.sample(X[:2], 3000)
    means, variances = loaded.predict_latent(X[:2])
    assert_allclose(draws.var(axis=2), variances, rtol=0.1)
    assert abs(np.corrcoef(draws[0])[0, 1]) < 0.1
    explanation = loaded.explain(X[:2])
    assert_allclose(explained_score(explanation), means)


def test_targets_with_missing_values_have_intervals():
    X, y = two_targets(2300)
    known = y[:300].copy()
    known[::3, 0] = known[1::3, 1] = np.nan
    model = tabmill.fit(X[:300], known, models="gp")
    assert_allclose(coverage(model.predict_interval(X[300:], 0.9), y[300:]), 0.9, atol=0.05)


@pytest.mark.filterwarnings("ignore:.*far outside its range")
def test_intervals_from_a_few_rows_cover_their_level():
    covered = []
    for seed in range(60):
        X, y, _ = surface(208, noise=0.5, seed=seed)
        intervals = GPRegressor().fit(X[:8], y[:8]).predict_interval(X[8:], 0.9)
        covered.append(coverage(intervals, y[8:]))
    assert np.mean(covered) == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("solver", ["cholesky", "sparse"])
def test_separated_classes_get_sure_probabilities(solver):
    X = np.random.default_rng(0).normal(size=(300, 2))
    model = GPClassifier(solver=solver, n_inducing=40).fit(X, X[:, 0] > 0)
    assert_allclose(model.predict_proba([[-2, 0], [2, 0]])[:, 1], [0, 1], atol=0.03)


@pytest.mark.slow
def test_a_rare_class_has_its_prevalence_on_average():
    X = np.random.default_rng(0).normal(size=(5500, 2))
    y = X[:, 0] > 2
    probabilities = GPClassifier().fit(X[:500], y[:500]).predict_proba(X[500:])[:, 1]
    assert probabilities.mean() == pytest.approx(y.mean(), rel=0.3)
