"""Counts and amounts: the losses with a log link, and exposure."""

import pickle

import numpy as np
import pandas as pd
import pytest
from conftest import quick_fit
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import mean_tweedie_deviance

import tabmill
from tabmill import BoostRegressor

POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}


def claims(loss="poisson", rows=4000, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 3))
    mean = np.exp(X[:, 0] - abs(X[:, 1]))
    counts = random.poisson(mean)
    amounts = {"poisson": counts, "tweedie": random.gamma(2 * counts, 500)}
    return X, amounts.get(loss, random.gamma(3, mean * 1000))


@pytest.mark.slow
@pytest.mark.parametrize("loss", POWERS)
def test_the_deviance_is_scikit_learns_and_the_model_as_good(loss):
    (X, y), (X_test, y_test) = claims(loss), claims(loss, seed=1)
    model = pickle.loads(pickle.dumps(BoostRegressor(loss=loss).fit(X, y).model_))
    predicted = model.predict(X_test)
    deviance = mean_tweedie_deviance(y_test, predicted, power=POWERS[loss])
    assert model.leaderboard[0]["metric"] == f"{loss}_deviance"
    assert model.evaluate(X_test, y_test)[f"{loss}_deviance"] == pytest.approx(deviance)
    assert np.exp(model.predict_raw(X_test)) == pytest.approx(predicted)
    assert model.predict(X_test[0]) == predicted[0]
    peer = HistGradientBoostingRegressor(
        loss=loss.replace("tweedie", "poisson"), early_stopping=True, random_state=0
    )
    assert deviance < 1.02 * mean_tweedie_deviance(
        y_test, peer.fit(X, y).predict(X_test), power=POWERS[loss]
    )


@pytest.mark.parametrize("loss", POWERS)
@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_the_targets_unit_changes_only_the_scale(loss, unit):
    X, y = claims(loss)
    plain, scaled = (quick_fit(X, y * factor, loss=loss).predict(X) for factor in (1, unit))
    assert np.median(abs(scaled / unit / plain - 1)) < 0.01


def test_the_power_of_tweedie_can_be_chosen():
    X, y = claims("tweedie")
    model = quick_fit(X, y, loss="tweedie", tweedie_power=1.2)
    expected = mean_tweedie_deviance(y, model.predict(X), power=1.2)
    assert model.evaluate(X, y)["tweedie_deviance"] == pytest.approx(expected)


def test_an_exposure_is_a_baseline_that_is_logged_for_you(cli):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.integers(0, 2, 5000), "years": random.uniform(0.1, 3, 5000)})
    table["n"] = random.poisson(table.years * (0.5 + table.x))
    table.to_csv(cli.folder / "t.csv", index=False)
    fitted = cli.json("fit", "t.csv", "--target", "n", "--loss", "poisson", "--exposure", "years")
    assert (fitted["loss"], fitted["exposure"], fitted["baseline"]) == ("poisson", "years", [])
    model = tabmill.load(cli.folder / "t.tabmill")
    assert model.predict({"x": [0, 1, 1], "years": [1, 1, 10]}) == pytest.approx(
        [0.5, 1.5, 15], rel=0.08
    )
    logged = tabmill.Dataset(table[["x"]], table.n, baseline=np.log(table.years))
    assert tabmill.fit(logged, loss="poisson", models="boost").predict(logged) == pytest.approx(
        model.predict(table), rel=1e-3
    )
    assert (
        tabmill.fit(table, "n", loss="poisson", exposure="years", models="boost").fingerprint
        == model.fingerprint
    )
    for rows, message in [
        ({"x": [0]}, '"years"'),
        ({"x": [0], "years": [-1]}, "row 1: the exposure"),
    ]:
        with pytest.raises(tabmill.DataError, match=message):
            model.predict(rows)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([1, -1], {"loss": "poisson"}, 'row 2: "-1" is not 0 or more, which the loss poisson'),
        ([1, 0], {"loss": "gamma"}, "row 2.*above 0"),
        ([0, 0], {"loss": "tweedie"}, "0 in every row"),
        ([1, 2], {"loss": "poison"}, 'Did you mean "poisson"'),
        ([1, 2], {"loss": "poisson", "task": "binary"}, "does not suit the task binary"),
        ([1, 2], {"loss": "log_loss", "task": "regression"}, "does not suit"),
        ([1, 2], {"loss": "tweedie", "tweedie_power": 2.5}, "between 1 and 2"),
        ([1, 2], {"tweedie_power": 1.5}, "the loss tweedie"),
        ([1, 2], {"exposure": "e"}, "poisson, gamma or tweedie"),
        ([1, 2], {"loss": "poisson", "exposure": "e", "baseline": "x"}, "both"),
    ],
)
def test_what_cannot_go_together_is_refused_by_name(y, options, message):
    with pytest.raises(tabmill.TabmillError, match=message):
        quick_fit({"x": [1, 2], "e": [1, 2], "y": y}, **options)


def test_an_exposure_may_be_values_and_an_estimator_takes_it_in_a_dataset():
    random = np.random.default_rng(0)
    X, years = random.random((500, 2)), random.uniform(0.1, 2, 500)
    y = random.poisson(3 * X[:, 0] * years)
    named = tabmill.fit(
        {"a": X[:, 0], "b": X[:, 1], "e": years}, y, loss="poisson", exposure="e", models="boost"
    )
    estimator = tabmill.BoostRegressor(loss="poisson").fit(tabmill.Dataset(X, y, exposure=years))
    assert estimator.model_.fingerprint == named.fingerprint
    once, twice = (estimator.predict(tabmill.Dataset(X, exposure=k * years)) for k in (1, 2))
    assert twice == pytest.approx(2 * once)
    with pytest.raises(tabmill.DataError, match="needs the exposure"):
        estimator.predict(X)


def test_an_estimator_of_several_quantiles_has_a_score():
    random = np.random.default_rng(0)
    X = random.normal(size=(600, 2))
    y = X[:, 0] + random.normal(0, 0.2, 600)
    model = BoostRegressor(quantiles=[0.1, 0.9], n_estimators=100).fit(X, y)
    assert model.score(X, y) > 0.5 > 0 > model.score(X, -y)
