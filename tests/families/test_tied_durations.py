import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from conftest import quick_fit
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tabmill
from tabmill import BoostRanker, BoostSurvival


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["cox", "aft"])
@pytest.mark.parametrize(("early_stopping", "tolerance"), [(True, 0.025), (False, 0.05)])
def test_curves_of_whole_years_are_the_observed_ones(loss, tolerance, early_stopping):
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, 2))
    is_risky = X[:, 0] > 0
    years = random.geometric(np.where(is_risky, 0.6, 0.2))
    model = BoostSurvival(loss=loss, early_stopping=early_stopping)
    model = pickle.loads(pickle.dumps(model.fit(X, np.minimum(years, 5), event=years <= 5)))
    # The groups' hazards are proportional, and their odds not quite.
    tolerance += 0.015 * (loss == "aft")
    times = np.array([3, 0.5, 1, 2.5, 5])
    for group in is_risky, ~is_risky:
        observed = (years[group, None] > times).mean(axis=0)
        assert_allclose(model.predict_survival(X[group], times).mean(0), observed, atol=tolerance)


def test_with_nothing_to_learn_tied_events_give_the_kaplan_meier_curve():
    table = {"x": [0.0] * 9, "y": [1, 1, 1, 1, 2, 2, 2, 3, 3], "e": [1, 1, 1, 0, 1, 1, 0, 1, 1]}
    curve = quick_fit(table, event="e").predict_survival({"x": 0}, [1, 2, 3])
    assert_allclose(curve[0], np.cumprod([6 / 9, 3 / 5, 0]), atol=1e-9)


def test_weights_count_as_rows_among_tied_events():
    table = pd.DataFrame(
        {"x": 0.0, "y": [1, 1, 2, 2, 3], "e": [1, 1, 1, 1, 0], "w": [1, 2, 1, 1, 5]}
    )
    curve = quick_fit(table, event="e", weight="w").predict_survival({"x": 0}, [1, 2])
    assert_allclose(curve[0], [0.7, 0.5])


@pytest.mark.parametrize("options", [{}, {"early_stopping": False}, {"n_estimators": 25}])
def test_the_tail_holds_with_many_levels_and_with_shrunk_risks(options):
    random = np.random.default_rng(0)
    effects = random.normal(0, 0.7, 1500)

    def patients(rows):
        X = pd.DataFrame({"x": random.normal(size=rows), "clinic": random.integers(0, 1500, rows)})
        hazard = np.exp(0.7 * X.x.to_numpy() + effects[X.clinic]) / 100
        return X.astype({"clinic": "category"}), hazard

    X, hazard = patients(12000)
    end, lost = random.exponential(1 / hazard), random.exponential(300, len(X))
    model = BoostSurvival(**options).fit(X, np.minimum(end, lost), event=end < lost)
    times = np.array([100, 200, 400])
    expected = np.exp(-hazard[:, None] * times).mean(axis=0)
    assert_allclose(model.predict_survival(X, times).mean(axis=0), expected, atol=0.015)


def test_a_duration_in_single_precision_is_reached_at_the_same_time_in_double():
    table = {"x": [0.0] * 4, "y": np.float32([0.1, 0.1, 0.7, 0.7]), "e": [1, 1, 1, 0]}
    assert_allclose(quick_fit(table, event="e").predict_survival({"x": 0}, 0.1), [[0.5]])


def test_a_pipeline_routes_the_event_and_the_query_to_fit_and_score():
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 3))
    days = random.exponential(np.exp(-X[:, 0]))
    jobs = [
        (BoostRanker, np.digitize(X[:, 0], [-1, 0, 1]), "query", np.arange(300) // 10),
        (BoostSurvival, np.minimum(days, 2), "event", days < 2),
    ]
    with sklearn.config_context(enable_metadata_routing=True):
        for kind, y, name, column in jobs:
            bare = kind(n_estimators=10).set_fit_request(**{name: True})
            bare.set_score_request(**{name: True})
            scores = [
                cross_val_score(
                    model, X, y, params={name: column}, cv=KFold(3), error_score="raise"
                )
                for model in (bare, make_pipeline(StandardScaler(), bare))
            ]
            assert_allclose(*scores, atol=0.02)
            assert scores[1].min() > 0.6


def waits():
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 1))
    return X, random.geometric(np.where(X[:, 0] > 0, 0.3, 0.1)), random.random(300) < 0.8


FORMS = {
    "numpy days": lambda days: np.array(days, "m8[D]"),
    "numpy nanoseconds": lambda days: np.array(days, "m8[D]").astype("m8[ns]"),
    "pandas": lambda days: pd.Series(pd.to_timedelta(days, "D")),
    "python": lambda days: [datetime.timedelta(int(day)) for day in days],
    "arrow": lambda days: pa.array([datetime.timedelta(int(day)) for day in days]),
    "polars": lambda days: pl.Series([datetime.timedelta(int(day)) for day in days]),
}


@pytest.mark.parametrize("loss", ["cox", "aft"])
@pytest.mark.parametrize("form", FORMS)
def test_timedeltas_of_any_type_give_the_curves_of_numbers(loss, form):
    X, days, event = waits()
    plain, typed = (
        BoostSurvival(loss=loss, n_estimators=5).fit(X, y, event=event)
        for y in (days, FORMS[form](days))
    )
    expected = plain.predict_survival(X, [7, 2])
    for as_times in FORMS.values():
        assert_allclose(typed.predict_survival(X, as_times([7, 2])), expected, atol=1e-3)
        assert_allclose(typed.predict_survival(X, as_times([7])[0]), expected[:, :1], atol=1e-3)


def test_times_in_another_unit_do_not_pass_in_silence():
    X, days, event = waits()
    model = BoostSurvival(n_estimators=5)
    with pytest.raises(tabmill.ParameterError, match="numbers in the target's unit"):
        model.fit(X, days, event=event).predict_survival(X, pd.Timedelta(days=7))
    with pytest.warns(tabmill.TabmillWarning, match="give timedeltas too"):
        model.fit(X, days.astype("m8[D]"), event=event).predict_survival(X, [7])
    with pytest.raises(tabmill.ParameterError, match="Give timedeltas"):
        model.predict_survival(X, np.datetime64("2024-01-01"))
