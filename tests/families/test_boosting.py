"""What the trees learn."""

import numpy as np
import pytest
from conftest import codes, customers, quick_fit
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss

import tabmill

EXACT = {"boost.n_estimators": 1, "boost.learning_rate": 1.0, "boost.l2_regularization": 0}
COMMON = {
    "learning_rate": 0.1,
    "min_samples_leaf": 20,
    "l2_regularization": 1.0,
    "early_stopping": False,
}


def smooth(rows, seed):
    X = np.random.default_rng(seed).normal(size=(rows, 6))
    return X, 2 * X[:, 0] + np.sin(3 * X[:, 1]) + X[:, 2] * X[:, 3]


def both_regressors(X, y, weights, X_test):
    ours = tabmill.BoostRegressor(n_estimators=100, max_leaf_nodes=31, **COMMON)
    theirs = HistGradientBoostingRegressor(max_iter=100, **COMMON)
    return [model.fit(X, y, sample_weight=weights).predict(X_test) for model in (ours, theirs)]


@pytest.mark.parametrize(
    "values",
    [[2.0, np.inf, np.nan], [-np.inf, -1e308, 0.0], [16_777_216, 16_777_217], [1.7e9, 1.7e9 + 1]],
    ids=str,
)
def test_neighbouring_infinite_and_missing_values_are_distinguished(values, tmp_path):
    x, y = np.repeat(values, 50), np.repeat(np.arange(len(values)), 50)
    quick_fit({"x": x}, y, task="regression", params=EXACT).save(tmp_path / "m.tabmill")
    model = tabmill.load(tmp_path / "m.tabmill")
    assert model.predict({"x": x}) == pytest.approx(y, abs=1e-6)
    assert [model.predict({"x": value})[0] for value in values] == pytest.approx(y[::50], abs=1e-6)


@pytest.mark.parametrize("like", [0.0, 1.0])
def test_one_split_learns_which_side_missing_values_belong_to(like):
    x, y = np.repeat([0, 1, np.nan], 50), np.repeat([0, 1, like], 50)
    model = quick_fit({"x": x}, y, task="regression", params=EXACT | {"boost.max_leaf_nodes": 2})
    assert model.predict({"x": x}) == pytest.approx(y, abs=1e-6)


@pytest.mark.parametrize("values", [[0, 1], [1, 0], ["a", "b"], ["b", "a"]], ids=str)
def test_a_missing_value_that_training_never_saw_follows_the_greater_number_of_rows(values):
    model = quick_fit(
        {"x": np.repeat(values, [70, 30])}, np.repeat([5.5, 9.5], [70, 30]), task="regression"
    )
    assert model.predict({"x": None}) == model.predict({"x": values[0]})


def test_one_split_separates_any_set_of_levels():
    levels = np.arange(1200) % 12
    y = np.isin(levels, [1, 4, 5, 10])
    params = EXACT | {"boost.max_leaf_nodes": 2}
    model = quick_fit({"c": levels}, y, params=params, roles={"c": "categorical"})
    assert (model.predict({"c": levels}) == y).all()


@pytest.mark.parametrize(
    ("params", "leaves"),
    [
        ({"max_leaf_nodes": 9}, 9),
        ({"max_depth": 2}, 4),
        ({"growth": "depthwise", "min_samples_leaf": 1}, 64),
        ({"max_leaf_nodes": 300, "min_samples_leaf": 1}, 300),
        ({"min_samples_leaf": 2000}, 2),
        ({"max_bins": 2}, 4),
    ],
    ids=str,
)
def test_limits_shape_the_tree(params, leaves):
    X = np.random.default_rng(0).random((5000, 2))
    params = EXACT | {f"boost.{name}": value for name, value in params.items()}
    assert len(np.unique(quick_fit(X, X.sum(axis=1), params=params).predict(X))) == leaves


def test_early_stopping_keeps_the_best_round_and_never_trains_on_the_validation_table(frame):
    valid, settings = customers(500, seed=1), {"boost.learning_rate": 0.3}
    stopped = tabmill.fit(frame, "y", valid=valid, params=settings, models="boost")
    rounds = stopped.leaderboard[0]["params"]["n_estimators"]
    fixed = [
        quick_fit(frame, params=settings | {"boost.n_estimators": n}) for n in range(1, rounds + 20)
    ]
    assert np.argmin([model.evaluate(valid)["log_loss"] for model in fixed]) == rounds - 1
    assert fixed[rounds - 1].fingerprint == stopped.fingerprint


def test_the_reported_parameters_give_the_same_model(frame):
    model = tabmill.fit(frame, "y", models="boost")
    used = {f"boost.{name}": value for name, value in model.leaderboard[0]["params"].items()}
    again = tabmill.fit(frame, "y", params=used | {"boost.early_stopping": False}, models="boost")
    assert again.fingerprint == model.fingerprint


def test_the_held_out_score_shows_no_skill_on_noise():
    random = np.random.default_rng(0)
    model = tabmill.fit(random.normal(size=(3000, 10)), random.integers(0, 2, 3000), models="boost")
    assert model.leaderboard[0]["score"] > np.log(2) - 0.01


def test_a_tiny_table_gives_a_model_and_says_that_it_has_no_score():
    model = tabmill.fit({"x": range(8), "y": list("aaaabbbb")}, "y", models="boost")
    assert "too_few_rows" in codes(model)
    assert model.leaderboard[0]["score"] is None
    assert model.predict({"x": [0, 7]}).tolist() == ["a", "b"]


@pytest.mark.parametrize(("scale", "shift"), [(1e-60, 0), (1e100, 0), (1, 1e9)])
def test_the_targets_units_do_not_matter(scale, shift):
    X, y = smooth(1000, 0)
    errors = [
        np.std((quick_fit(X, y * a + b).predict(X) - b) / a - y)
        for a, b in [(scale, shift), (1, 0)]
    ]
    assert errors[0] == pytest.approx(errors[1], rel=0.02)


@pytest.mark.parametrize("extreme", [1e3, 1e6])
def test_a_few_extreme_targets_do_no_more_harm_than_with_float_gradients(extreme):
    (X, y), (X_test, y_test) = smooth(10_000, 0), smooth(5000, 1)
    y[:3] = extreme
    ours, theirs = (np.median(abs(p - y_test)) for p in both_regressors(X, y, None, X_test))
    assert ours < 1.25 * theirs


@pytest.mark.slow
@pytest.mark.parametrize("heavy_rows", [1, 30, None])
def test_weights_that_span_a_million_do_no_more_harm_than_with_float_gradients(heavy_rows):
    def errors(seed):
        (X, y), (X_test, y_test) = smooth(10_000, 2 * seed), smooth(5000, 2 * seed + 1)
        spread = 10 ** np.random.default_rng(seed).uniform(0, 6, len(y))
        weights = np.where(np.arange(len(y)) < heavy_rows, 1e6, 1) if heavy_rows else spread
        return [np.std(p - y_test) for p in both_regressors(X, y, weights, X_test)]

    # A few heavy rows steer the trees at random, so one table says little.
    ours, theirs = np.mean([errors(seed) for seed in range(4)], axis=0)
    assert ours < 1.15 * theirs


@pytest.mark.slow
@pytest.mark.parametrize("cuts", [[7.0], [-1.0, 0.0, 2.0]], ids=["rare class", "four classes"])
def test_log_loss_is_as_good_as_with_float_gradients(cuts):
    def classes(rows, seed):
        X, signal = smooth(rows, seed)
        return X, np.digitize(signal + np.random.default_rng(seed + 9).normal(size=rows), cuts)

    train, (X_test, y_test) = classes(15_000, 0), classes(30_000, 1)
    ours = tabmill.BoostClassifier(n_estimators=60, max_leaf_nodes=31, **COMMON)
    theirs = HistGradientBoostingClassifier(max_iter=60, **COMMON)
    losses = [log_loss(y_test, model.fit(*train).predict_proba(X_test)) for model in (ours, theirs)]
    assert losses[0] < 1.05 * losses[1]


@pytest.mark.slow
@pytest.mark.parametrize("target", ["y", "plan", "spend"])
def test_threads_and_simd_leave_the_fingerprint_alone(cli, target):
    customers(40_000).to_csv(cli.folder / "train.csv", index=False)
    fit = ("fit", "train.csv", "--target", target, "--set", "boost.n_estimators=15")
    runs = [cli.json(*fit, "--threads", threads) for threads in (1, 2, 7)]
    runs.append(cli.json(*fit, env={"TABMILL_SIMD": "off", "TABMILL_THREADS": "3"}))
    assert [run["plan"][0]["threads"] for run in runs] == [1, 2, 7, 3]
    assert runs[-1]["plan"][0]["simd"] == "off"
    assert len({run["fingerprint"] for run in runs}) == 1
    assert cli.json(*fit, "--seed", 1)["fingerprint"] != runs[0]["fingerprint"]
