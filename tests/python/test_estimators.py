import inspect
import json
import pickle

import numpy as np
import polars as pl
import pytest
from conftest import customers
from sklearn.metrics import d2_pinball_score
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

import tabmill
from tabmill import BoostClassifier, BoostRegressor, ForestClassifier, ForestRegressor, _native

HELD_OUT_ROWS_DIFFER = {
    f"check_sample_weight_equivalence_on_{kind}_data": "rows are sampled and counted, not weights"
    for kind in ("dense", "sparse")
}
BRIEF = {"boost.n_estimators": 30, "boost.learning_rate": 0.3, "mlp.epochs": 5, "mlp.width": 16}


@pytest.mark.slow
@parametrize_with_checks(
    [
        BoostClassifier(),
        BoostRegressor(),
        ForestClassifier(n_estimators=20),
        ForestRegressor(n_estimators=20),
        tabmill.GPClassifier(),
        tabmill.GPRegressor(),
        tabmill.TsetlinClassifier(n_clauses=100),
        tabmill.TsetlinRegressor(n_clauses=100),
        tabmill.MLPClassifier(width=32, epochs=30),
        tabmill.MLPRegressor(width=32, epochs=30),
        tabmill.GLMClassifier(),
        tabmill.GLMRegressor(),
        tabmill.ScorecardClassifier(),
        tabmill.RuleFitClassifier(n_estimators=5),
        tabmill.RuleFitRegressor(n_estimators=5),
        tabmill.AdditiveClassifier(max_rounds=40, n_bags=3),
        tabmill.AdditiveRegressor(max_rounds=40, n_bags=3),
        tabmill.AutoClassifier(effort="fast", models=("boost", "mlp"), params=BRIEF),
        tabmill.AutoRegressor(effort="fast", models=("boost", "mlp"), params=BRIEF),
    ],
    expected_failed_checks=lambda estimator: (
        {} if isinstance(estimator, tabmill.GPRegressor) else HELD_OUT_ROWS_DIFFER
    ),
)
def test_scikit_learns_estimator_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "kind",
    [
        BoostClassifier,
        tabmill.BoostRanker,
        ForestRegressor,
        tabmill.TsetlinRegressor,
        tabmill.MLPRegressor,
        tabmill.GLMRegressor,
        tabmill.ScorecardClassifier,
        tabmill.RuleFitRegressor,
        tabmill.AdditiveRegressor,
        tabmill.AutoClassifier,
    ],
)
def test_the_signature_has_the_engines_parameters_and_else_options_of_fit(kind):
    declared = [p for p in json.loads(_native.parameters()) if p["family"] == kind._family]
    declared = {p["name"]: p["default"] for p in declared}
    signature = {name: p.default for name, p in inspect.signature(kind).parameters.items()}
    options = {name: p.default for name, p in inspect.signature(tabmill.fit).parameters.items()}
    assert (
        declared.items()
        <= signature.items()
        <= (options | declared | {"warm_start": False}).items()
    )


def test_an_estimator_holds_the_model_that_fit_gives(frame):
    X = frame.drop(columns="y")
    estimator = pickle.loads(pickle.dumps(BoostClassifier().fit(X, frame.y)))
    assert estimator.model_.fingerprint == tabmill.fit(frame, "y", models="boost").fingerprint
    assert estimator.feature_names_in_.tolist() == ["age", "spend", "plan"]
    assert (estimator.predict(X[["plan", "age", "spend"]]) == estimator.model_.predict(X)).all()


def test_an_evaluation_set_decides_when_to_stop(frame):
    X, valid = frame.drop(columns="y"), customers(300, seed=1)
    estimator = BoostClassifier().fit(X, frame.y, eval_set=[(valid[X.columns], valid.y)])
    assert (
        estimator.model_.fingerprint
        == tabmill.fit(frame, "y", valid=valid, models="boost").fingerprint
    )
    assert estimator.n_iter_ < 1000


def test_a_search_may_pass_numpy_values(frame):
    grid = {"max_depth": np.array([1, 3]), "learning_rate": np.array([1e-4, 0.3])}
    search = GridSearchCV(BoostClassifier(n_estimators=20), grid, cv=2, scoring="neg_log_loss")
    assert search.fit(frame.drop(columns="y"), frame.y).best_params_["learning_rate"] == 0.3


def test_a_constant_target_is_predicted_exactly():
    X = np.random.default_rng(0).random((100, 2))
    for value in (0.0, 0.1, 1e30):
        assert (BoostRegressor().fit(X, np.full(100, value)).predict(X) == value).all()


@pytest.mark.parametrize(
    ("params", "error", "message"),
    [
        ({"max_depth": 0}, tabmill.ParameterError, "max_depth is 0, but must be a whole number"),
        ({"learning_rate": np.nan}, tabmill.ParameterError, "learning_rate"),
        ({"growth": "bushy"}, tabmill.ParameterError, "leafwise"),
        ({"n_jobs": 0}, tabmill.ParameterError, "n_jobs"),
        ({"random_state": -1}, tabmill.ParameterError, "random_state"),
        ({"device": "metal:99"}, tabmill.DeviceError, "cannot use the device"),
    ],
)
def test_a_bad_parameter_is_named(frame, params, error, message):
    with pytest.raises(error, match=message):
        BoostRegressor(**params).fit(frame[["spend"]], frame.age)


def test_an_unknown_keyword_of_fit_gets_a_suggestion(frame):
    with pytest.raises(tabmill.ParameterError, match='Did you mean "weight"'):
        tabmill.fit(frame, "y", weights="age", models="boost")


def test_after_a_fit_without_names_a_named_frame_is_matched_by_position(frame):
    X = frame[["age", "spend"]]
    estimator = BoostClassifier().fit(
        X.set_axis([1, 0], axis=1), frame.y, sample_weight=np.int64(1)
    )
    for table in (X, pl.from_pandas(X)):
        with pytest.warns(tabmill.TabmillWarning, match="by position"):
            assert (estimator.predict(table) == estimator.predict(X.to_numpy())).all()


@pytest.mark.slow
def test_an_estimator_has_only_the_arguments_of_its_task():
    with pytest.raises(TypeError, match="BoostClassifier takes no argument 'quantiles'"):
        tabmill.BoostClassifier(quantiles=0.5)
    assert "class_weight" not in tabmill.BoostRegressor().get_params()
    assert "tweedie_power" not in tabmill.GLMClassifier.__doc__
    X = np.random.default_rng(0).random((200, 2))
    estimator = tabmill.AutoRegressor(quantiles=[0.1, 0.9], effort="fast").fit(X, X[:, 0])
    assert estimator.predict(X).shape == (200, 2)
    assert estimator.score(X, X[:, 0]) > 0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", [BoostRegressor, ForestRegressor, tabmill.GPRegressor, tabmill.TsetlinRegressor]
)
def test_a_subclass_may_add_arguments(kind):
    class Labelled(kind):
        def __init__(self, label="mine"):
            super().__init__(random_state=3)
            self.label = label

    X = np.random.default_rng(0).normal(size=(80, 2))
    expected = kind(random_state=3).fit(X, X[:, 0]).predict(X)
    assert np.array_equal(Labelled().fit(X, X[:, 0]).predict(X), expected)


def test_a_positional_argument_is_refused_in_the_name_of_the_class():
    with pytest.raises(TypeError, match=r"^BoostClassifier\.__init__"):
        BoostClassifier(100)


@pytest.mark.parametrize("quantiles", [0.9, [0.9]])
def test_one_quantile_is_scored_by_its_pinball_loss(quantiles):
    X, y = np.split(np.random.default_rng(0).normal(size=(400, 3)), [2], axis=1)
    y = y[:, 0] + X[:, 0]
    model = BoostRegressor(quantiles=quantiles, n_estimators=30).fit(X, y)
    assert model.score(X, y) == d2_pinball_score(y, model.predict(X), alpha=0.9)
