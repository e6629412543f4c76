"""Weights that undo a sampling bring back the population, in gp, tsetlin and mlp."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss

import tabmill

LEARNERS = {
    "cholesky": ("gp", {"max_iter": 15}),
    "sparse": ("gp", {"max_iter": 15, "solver": "sparse", "n_inducing": 40}),
    "without_rows": ("gp", {"max_iter": 15, "store_rows": False}),
    "cg": ("gp", {"max_iter": 8, "solver": "cg"}),
    "ski": ("gp", {"max_iter": 8, "solver": "ski", "grid_size": 20}),
    "tsetlin": ("tsetlin", {"n_clauses": 100}),
    "tsetlin_unstopped": ("tsetlin", {"n_clauses": 100, "early_stopping": False, "epochs": 30}),
    "mlp": ("mlp", {"width": 32}),
    "mlp_unstopped": ("mlp", {"width": 32, "early_stopping": False}),
}


def classes(rows, seed, count=2):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 2))
    odds = np.c_[np.zeros(rows), 1.5 * X[:, 0] - 3.5, X[:, 1] - 3.5][:, :count]
    return X, (odds + random.gumbel(size=odds.shape)).argmax(axis=1)


def numbers(rows, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 2))
    return X, X[:, 0] + random.normal(size=rows)


def fit_thinned(learner, X, y, is_common):
    """Keeps one in 25 of the common rows."""
    family, params = LEARNERS[learner]
    kept = ~is_common | (np.arange(len(y)) % 25 == 0)
    weights = np.where(is_common, 25.0, 1.0)[kept]
    return tabmill.fit(X[kept], y[kept], weight=weights, models=family, params={family: params})


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("learner", [name for name in LEARNERS if name not in ("cg", "ski")])
def test_the_prevalence_comes_back(learner, count):
    X, y = classes(5000, 0, count)
    new, y_new = classes(5000, 1, count)
    probabilities = fit_thinned(learner, X, y, y == 0).predict_proba(new)
    assert 1 - probabilities[:, 0].mean() == pytest.approx((y_new > 0).mean(), rel=0.25)
    if learner != "mlp_unstopped":
        constant = np.tile(np.bincount(y_new) / len(y_new), (len(y_new), 1))
        assert log_loss(y_new, probabilities) < log_loss(y_new, constant)


@pytest.mark.slow
@pytest.mark.parametrize("learner", LEARNERS)
def test_the_mean_and_the_intervals_come_back(learner):
    X, y = numbers(5000, 0)
    new, y_new = numbers(1000, 1)
    model = fit_thinned(learner, X, y, y < 2.3)
    # The kept rows have a mean of about 1.6.
    assert model.predict(new).mean() == pytest.approx(0, abs=0.2)
    if LEARNERS[learner][0] == "gp" and learner != "without_rows":
        lower, upper = model.predict_interval(new, 0.9).T
        assert ((lower < y_new) & (y_new < upper)).mean() == pytest.approx(0.9, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["cholesky", "sparse", "without_rows", "mlp"])
def test_explanations_are_about_the_population(learner):
    X = np.random.default_rng(0).normal(size=(5000, 2))
    X[:, 1] = X[:, 1] > 1.9
    y = X @ [1, 3] + np.random.default_rng(1).normal(0, 0.1, 5000)
    explanation = fit_thinned(learner, X, y, X[:, 1] == 0).explain(X[:3])
    # Among the kept rows the mean is 1.3, and the second column has most of the variance.
    assert_allclose(explanation.base, y.mean(), atol=0.3)
    first, second = explanation.importance.values()
    assert first > second


def test_the_support_of_a_rule_is_its_fraction_of_the_population():
    X, y = classes(5000, 0)
    model = fit_thinned("tsetlin", X, y, y == 0)
    fired = Counter((rule["output"], rule["rule"]) for row in model.rules(X[:1000]) for rule in row)
    for term in model.explain().terms[:5]:
        fraction = fired[term["output"], term["rule"]] / 1000
        assert term["support"] == pytest.approx(fraction, abs=0.08)
