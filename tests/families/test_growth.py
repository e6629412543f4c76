"""The ways of growing a tree, and of choosing its splits."""

import numpy as np
import pandas as pd
import pytest
from conftest import quick_fit
from scipy import sparse, stats

import tabmill


def boost(**params):
    return {f"boost.{name}": value for name, value in params.items()}


def waves(rows=2000, seed=0):
    random = np.random.default_rng(seed)
    X = random.random((rows, 4))
    return X, np.sin(6 * X[:, 0]) + 2 * X[:, 1] * X[:, 2] + random.normal(0, 0.1, rows)


def root(model):
    return model.explain().terms[0]["column"]


STUMP = boost(n_estimators=1, max_depth=1, split="conditional", categorical="native")


def test_a_symmetric_tree_has_one_condition_for_each_level():
    model = quick_fit(*waves(), params=boost(growth="symmetric", max_depth=5))
    splits = pd.DataFrame(model.explain().terms).dropna(subset="column").groupby("tree")
    assert splits.size().min() > 12
    assert splits[["column", "condition"]].value_counts().groupby("tree").size().max() <= 5


@pytest.mark.parametrize(
    "params",
    [
        boost(growth="symmetric", max_features=0.7),
        boost(growth="leafwise", split_noise=1.0, subsample=0.8),
        boost(growth="depthwise", split="conditional", bonferroni=True),
        boost(growth="symmetric", split="conditional"),
        boost(extra_trees=True),
        boost(leafwise_after=10),
        boost(max_bins=1000),
        boost(dropout=0.2),
    ],
    ids=str,
)
def test_every_way_learns_and_gives_one_model_from_any_container_and_threads(params):
    (X, y), (X_new, y_new) = waves(9000), waves(500, seed=1)
    X[:, 3] = np.where(X[:, 3] > 0.9, X[:, 3], 0)
    X[::50, 3], y = np.nan, y + (X[:, 3] > 0.95)
    params = params | boost(learning_rate=0.3, n_estimators=30)
    model = quick_fit(X, y, params, n_jobs=1)
    assert quick_fit(sparse.csc_array(X), y, params, n_jobs=3).fingerprint == model.fingerprint
    assert quick_fit(X, y, params, memory="16MB", n_jobs=2).fingerprint == model.fingerprint
    X_new[:, 3] = 0
    assert model.evaluate(X_new, y_new)["rmse"] < 0.2
    assert model.predict(X_new[:1]) == model.predict(X_new)[0]


def test_more_bins_distinguish_values_that_255_cannot():
    x = np.repeat(np.arange(700.0), 3)[:, None]
    exact = boost(n_estimators=1, learning_rate=1, l2_regularization=0, min_samples_leaf=1)
    exact |= boost(max_leaf_nodes=700)
    y = x[:, 0] % 2
    assert quick_fit(x, y, exact, task="regression").evaluate(x, y)["rmse"] > 0.4
    model = quick_fit(x, y, exact | boost(max_bins=700), task="regression")
    assert np.allclose(model.predict(x), y, atol=1e-6)
    assert model.explain().importance == {"x0": pytest.approx(1)}


@pytest.mark.parametrize("levels", [2, 3, 8, 41])
def test_the_conditional_test_has_the_p_value_of_scipy(levels):
    random = np.random.default_rng(levels)
    level = random.integers(levels, size=1500)
    frame = pd.DataFrame({"c": level.astype(str), "y": random.normal(0.15 * (level % 2))})
    frame["c"] = "level " + frame.c
    # The statistic is n - 1 times the fraction of the variance that lies between the levels.
    f = stats.f_oneway(*(group for _, group in frame.groupby("c").y)).statistic
    explained = 1 / (1 + (len(frame) - levels) / (levels - 1) / f)
    p = stats.chi2.sf((len(frame) - 1) * explained, levels - 1)
    for factor, column in [(1.01, "c"), (0.99, None)]:
        assert root(quick_fit(frame, params=STUMP | boost(split_significance=p * factor))) == column


@pytest.mark.slow
def test_on_noise_a_conditional_split_does_not_prefer_many_levels_and_keeps_its_significance():
    def roots(runs, **params):
        for seed in range(runs):
            random = np.random.default_rng(seed)
            few, many = (random.integers(levels, size=2000) for levels in (2, 200))
            table = {"few": few, "many": many, "y": random.normal(size=2000)}
            roles = dict.fromkeys(["few", "many"], "categorical")
            yield root(quick_fit(table, params=STUMP | boost(**params), roles=roles, n_jobs=1))

    chosen = list(roots(1000, bonferroni=True, split_significance=0.2, growth="leafwise"))
    few, many = chosen.count("few"), chosen.count("many")
    print(f"of 1,000 roots: {few} on 2 levels, {many} on 200")
    # Two independent tests at 0.1 give 0.19.
    assert 150 < few + many < 230
    assert 0.38 < few / (few + many) < 0.62
    assert list(roots(20, split="gain", growth="leafwise")) == ["many"] * 20


def test_dropout_spreads_the_fit_over_the_rounds():
    X, y = waves()

    def first_round_fraction(**params):
        model = quick_fit(X, y, boost(n_estimators=40, learning_rate=0.5, **params))
        return model.predict(X, rounds=1).std() / model.predict(X).std()

    assert first_round_fraction(dropout=0.5) < 0.6 * first_round_fraction()


def test_with_dropout_the_kept_model_is_that_of_the_best_round():
    params = boost(dropout=0.3, learning_rate=0.9, n_iter_no_change=5)
    model = tabmill.fit(*waves(300), valid=waves(300, seed=1), params=params, models="boost")
    history = model.history["valid_0"]
    assert model.rounds < len(history)
    assert model.leaderboard[0]["score"] == pytest.approx(min(history), rel=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("extra_trees", [False, True])
def test_forests_are_as_good_as_scikit_learns(extra_trees):
    from sklearn import ensemble

    (X, y), (X_new, y_new) = waves(1000), waves(1000, seed=1)
    params = {"n_estimators": 40, "max_features": 0.5, "min_samples_leaf": 2, "random_state": 0}
    name = "ExtraTrees" if extra_trees else "RandomForest"
    for kind, target in [
        ("Regressor", lambda y: y),
        ("Classifier", lambda y: np.digitize(y, [0, 1])),
    ]:
        ours = getattr(tabmill, f"Forest{kind}")(extra_trees=extra_trees, **params).fit(
            X, target(y)
        )
        theirs = getattr(ensemble, name + kind)(**params).fit(X, target(y))
        assert ours.score(X_new, target(y_new)) > theirs.score(X_new, target(y_new)) - 0.02
    probabilities = ours.predict_proba(X_new)
    assert probabilities.min() > 0
    assert np.allclose(probabilities.sum(axis=1), 1)
    assert ours.model_.explain().scale == "probability"
    again = tabmill.ForestClassifier(extra_trees=extra_trees, n_jobs=3, **params).fit(X, target(y))
    assert again.model_.fingerprint == ours.model_.fingerprint


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"params": boost(growth="symmetric", max_depth=17)}, "at most 16 levels"),
        ({"params": boost(dropout=1)}, "dropout is 1"),
        ({"params": {"forest.extra_trees": True}}, "Choose the family forest"),
        ({"models": "forest", "loss": "huber"}, "forest .* cannot take the loss huber"),
    ],
)
def test_what_cannot_go_together_is_refused_by_name(options, message):
    with pytest.raises(tabmill.ParameterError, match=message):
        tabmill.fit("absent.csv", "y", **{"models": "boost"} | options)
