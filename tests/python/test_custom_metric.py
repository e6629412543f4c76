"""`metric=` as a function or a scikit-learn scorer."""

import pickle

import numpy as np
import pytest
from sklearn import metrics
from sklearn.dummy import DummyRegressor

import tabmill

BRIEF = {"boost.n_estimators": 30, "boost.learning_rate": 0.4, "boost.n_iter_no_change": 3}


def fit(frame, target, metric, **options):
    options = {"models": "boost", "params": BRIEF, "cv": 2} | options
    return tabmill.fit(frame, target, metric=metric, **options)


@pytest.mark.parametrize(
    ("target", "name", "metric", "sign"),
    [
        ("y", "roc_auc", metrics.roc_auc_score, 1),
        ("y", "roc_auc", metrics.get_scorer("roc_auc"), 1),
        ("y", "accuracy", metrics.make_scorer(metrics.accuracy_score), 1),
        ("plan", "log_loss", metrics.get_scorer("neg_log_loss"), -1),
        ("age", "mae", metrics.mean_absolute_error, 1),
        ("age", "mae", metrics.get_scorer("neg_mean_absolute_error"), -1),
    ],
)
def test_it_stops_where_the_same_built_in_metric_does(frame, target, name, metric, sign):
    weight = np.random.default_rng(0).uniform(1, 3, 600)
    built_in, custom = (fit(frame, target, given, weight=weight) for given in (name, metric))
    assert custom.fingerprint == built_in.fingerprint
    assert custom.leaderboard[0]["metric"] == "custom"
    assert sign * custom.leaderboard[0]["score"] == pytest.approx(built_in.leaderboard[0]["score"])


def test_it_chooses_the_weights_of_the_ensemble(frame):
    def too_low(y_true, y_pred):
        error = y_true - y_pred
        return np.maximum(9 * error, -error).mean()

    high = DummyRegressor(strategy="quantile", quantile=0.95)
    options = {"models": ["boost", "glm", high], "effort": "fast", "cv": 3}
    custom, named = (fit(frame, "age", metric, **options) for metric in (too_low, "rmse"))
    assert custom.leaderboard[0]["score"] == pytest.approx(too_low(frame.age, custom.oof))
    absolute, by_name = (
        fit(frame, "age", metric, **options) for metric in (metrics.mean_absolute_error, "mae")
    )
    assert absolute.fingerprint == by_name.fingerprint
    assert too_low(frame.age, custom.oof) < 0.8 * too_low(frame.age, named.oof)


def test_a_function_sees_the_positive_class_and_the_saved_model_does_not_need_it(frame):
    model = fit(frame, "y", metrics.average_precision_score, positive="no")
    named = fit(frame, "y", "average_precision", positive="no")
    assert model.leaderboard[0]["score"] == pytest.approx(named.leaderboard[0]["score"])
    loaded = pickle.loads(pickle.dumps(model))
    assert loaded.permutation_importance(frame, repeats=1)[0]["importance"] > 0
    assert tabmill.fit(frame, init_model=loaded).leaderboard[0]["metric"] == "log_loss"


@pytest.mark.parametrize(
    ("metric", "options", "message"),
    [
        (metrics.f1_score, {}, "make_scorer"),
        (lambda y, p: 1.0, {}, "does not distinguish correct predictions"),
        (lambda y, p: "good", {}, "returns a number"),
        (lambda y, p: abs(y - p).mean(), {"weight": "age"}, "sample_weight"),
        (metrics.log_loss, {"checkpoint": "unused"}, "Leave checkpoint out"),
    ],
)
def test_a_metric_that_cannot_serve_is_refused(frame, metric, options, message):
    with pytest.raises(tabmill.ParameterError, match=message):
        fit(frame, "y", metric, **options)


def test_an_exception_in_the_middle_of_a_search_reaches_the_caller(frame):
    calls = iter(range(10))

    def failing(y_true, y_pred):
        return abs(y_true - y_pred).mean() + 0 * next(calls)

    with pytest.raises(StopIteration):
        fit(frame, "y", failing, models=["boost", "glm"], effort="fast")
