"""Any scikit-learn estimator among the models."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier
from conftest import codes, customers
from lightgbm import LGBMClassifier
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder
from sklearn.svm import SVC
from xgboost import XGBClassifier

import tabmill

BY_NAME = make_column_transformer(
    (OneHotEncoder(), ["plan"]), (SimpleImputer(add_indicator=True), ["age", "spend"])
)
BY_KIND = make_column_transformer(
    (OneHotEncoder(), make_column_selector(dtype_include=object)),
    (SimpleImputer(add_indicator=True), make_column_selector(dtype_include="number")),
)


class Spy(ClassifierMixin, BaseEstimator):
    """Records its settings, fails if asked to, and creates a file when it is unpickled fitted."""

    def __init__(self, device="cpu", n_jobs=None, random_state=None, fault=None, trace=None):
        self.device, self.n_jobs, self.random_state = device, n_jobs, random_state
        self.fault, self.trace = fault, trace

    def fit(self, X, y):
        SEEN.append((self.device, self.n_jobs, self.random_state))
        if self.fault:
            raise self.fault("on purpose")
        self.classes_ = np.unique(y)
        return self

    def predict(self, X):
        return self.classes_[(X[:, 0] > 45).astype(int)]

    def __setstate__(self, state):
        super().__setstate__(state)
        if self.trace and hasattr(self, "classes_"):
            Path(self.trace).touch()


SEEN = []


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(max_iter=1000),
        RandomForestClassifier(20, min_samples_leaf=5),
        HistGradientBoostingClassifier(max_iter=20),
        RidgeClassifier(),
        make_pipeline(BY_NAME, LogisticRegression(max_iter=1000)),
        LGBMClassifier(n_estimators=20, verbosity=-1),
        XGBClassifier(n_estimators=10),
        CatBoostClassifier(iterations=30, silent=True),
        CatBoostClassifier(iterations=30, silent=True, cat_features=["plan"]),
        StackingClassifier([("linear", RidgeClassifier())]),
        make_pipeline(BY_KIND, LogisticRegression(max_iter=1000)),
        tabmill.BoostClassifier(n_estimators=30),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_an_estimator_learns_from_levels_and_missing_values(
    estimator, frame, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    model, name = tabmill.fit(frame, "y", models=[estimator]), type(estimator).__name__
    assert (model.leaderboard[-1]["name"], model.plan[0]["name"]) == (name, name)
    assert model.evaluate(customers(seed=1))["log_loss"] < 0.45
    assert "not_repeatable" in codes(model)
    assert not hasattr(estimator, "n_features_in_") or not estimator.n_features_in_
    assert list(tmp_path.iterdir()) == []


def test_its_folds_and_its_model_are_those_that_scikit_learn_gives():
    X = np.random.default_rng(0).normal(size=(300, 3))
    y, folds = X @ [1, 2, 3] + np.sin(9 * X[:, 0]), np.arange(300) % 3
    table = {"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "y": y, "fold": folds}
    model = tabmill.fit(table, "y", models=LinearRegression(), cv="fold")
    expected = cross_val_predict(LinearRegression(), X, y, cv=PredefinedSplit(folds))
    np.testing.assert_allclose(model.oof, expected)
    whole = LinearRegression().fit(X, y)
    np.testing.assert_allclose(model.predict(table), whole.predict(X))
    changes = np.diff(model.explain(table).values, axis=0)
    np.testing.assert_allclose(changes, np.diff(X, axis=0) * whole.coef_, atol=1e-9)


def test_classes_and_levels_reach_it_as_they_are():
    frame = pd.DataFrame(
        {"size": pd.Categorical(np.arange(300) % 3 + 1), "y": 1 + (np.arange(300) % 10 > 2)}
    )
    tilted = tabmill.fit(frame, "y", models=LogisticRegression(class_weight={1: 20}))
    assert tilted.leaderboard[-1]["scores"]["accuracy"] == 0.3
    encoder = OrdinalEncoder(categories=[[1, 2, 3]])
    model = tabmill.fit(
        frame[["size"]],
        10.5 * frame["size"].astype(int).to_numpy(),
        models=make_pipeline(encoder, LinearRegression()),
    )
    np.testing.assert_allclose(model.predict(frame[:3]), [10.5, 21, 31.5])


def test_a_column_that_it_would_miss_is_refused(frame):
    for selector, message in [([1], "by position"), (["age"], 'picks "age"')]:
        picking = make_pipeline(
            make_column_transformer(("passthrough", selector)), RidgeClassifier()
        )
        with pytest.raises(tabmill.ParameterError, match=message):
            tabmill.fit(frame, "y", models=picking, drop="age")


def test_dates_margins_of_pairs_and_weights_for_a_wrapper_do_no_harm():
    x = np.random.default_rng(0).normal(size=300)
    frame = pd.DataFrame(
        {"x": x, "day": pd.date_range("2020", periods=300), "y": np.digitize(x, [-0.7, 0, 0.7])}
    )
    for estimator in (
        SVC(decision_function_shape="ovo"),
        GridSearchCV(LogisticRegression(), {"C": [10]}),
    ):
        model = tabmill.fit(frame, "y", models=estimator, weight=np.ones(300), cv=2)
        assert (model.predict(frame) == frame.y).mean() > 0.85


def test_a_rare_value_counts_in_importance():
    for seed in range(4):
        random = np.random.default_rng(seed)
        X = np.column_stack([random.normal(size=500), random.permutation(500) < 10])
        importance = tabmill.fit(X, X @ [1, 30], models=LinearRegression()).explain().importance
        assert importance["x1"] == pytest.approx(0.946, abs=0.04)


def test_several_of_a_class_stand_beside_the_families(frame):
    models = ["boost", KNeighborsClassifier(5), KNeighborsClassifier(25)]
    estimator = clone(tabmill.AutoClassifier(models=models, effort="fast"))
    estimator = pickle.loads(pickle.dumps(estimator.fit(frame.drop(columns="y"), frame.y)))
    entries = {entry["name"]: entry for entry in estimator.model_.leaderboard}
    neighbours = {"KNeighborsClassifier", "KNeighborsClassifier_2"}
    assert set(entries) == {"ensemble", "boost", "boost_2", *neighbours}
    assert "n_neighbors=25" in entries["KNeighborsClassifier_2"]["params"]["estimator"]


@pytest.mark.slow
def test_a_pickle_is_opened_only_with_trust(auto, frame):
    path, trace = auto.folder / "model.tabmill", auto.folder / "trace"
    model = tabmill.fit(frame, "y", models=[Spy(trace=str(trace))])
    model.save(path)
    trace.unlink()
    with pytest.raises(tabmill.ModelFileError, match=r"pickle runs whatever code.*trust=True"):
        tabmill.load(path)
    assert not trace.exists()
    assert np.array_equal(tabmill.load(path, trust=True).predict(frame), model.predict(frame))
    assert trace.exists()

    tabmill.fit(frame, "y", models=[RidgeClassifier()]).save(path)
    assert auto.json("inspect", path)["leaderboard"][-1]["name"] == "RidgeClassifier"
    for command in ("predict", "evaluate", "explain", "report"):
        assert "--trust" in auto(command, path, "train.csv", status=2).stderr
    assert len(auto("predict", path, "train.csv", "--trust").stdout.splitlines()) == 601


def test_it_is_kept_to_the_runs_device_threads_and_seed(frame):
    SEEN.clear()
    plan = tabmill.fit(frame, "y", models=Spy("cuda", -1), n_jobs=1).plan
    ((device, threads, seed),) = set(SEEN)
    assert (device, threads, plan[0]["device"], type(seed)) == ("cpu", 1, "cpu", int)
    SEEN.clear()
    plan = tabmill.fit(frame, "y", models=Spy("cuda", 1, 7), device="auto").plan
    assert (set(SEEN), plan[0]["device"]) == ({("cuda", 1, 7)}, "cuda")


def test_one_that_fails_is_noted_and_ctrl_c_in_it_keeps_the_best_so_far(frame):
    options = {"effort": "fast"}
    model = tabmill.fit(frame, "y", models=["boost", Spy(fault=KeyError)], **options)
    (note,) = [note["message"] for note in model.notes if note["code"] == "learner_failed"]
    assert "Spy raised KeyError" in note
    with pytest.raises(tabmill.DataError, match="on purpose"):
        tabmill.fit(frame, "y", models=Spy(fault=KeyError))
    with pytest.warns(tabmill.TabmillWarning, match="interrupted"):
        tabmill.fit(frame, "y", models=["boost", Spy(fault=KeyboardInterrupt)], **options)


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        (LinearRegression(), {}, "is a regressor, and the task is binary"),
        (LinearRegression, {}, r"Give an instance: LinearRegression\(\)"),
        (SimpleImputer(), {}, "scikit-learn estimators with fit, predict"),
        (KNeighborsClassifier(), {"weight": "age"}, "takes no sample_weight"),
        (KNeighborsClassifier(weights=lambda distances: distances), {}, "cannot be pickled"),
        (RidgeClassifier(), {"params": {"RidgeClassifier.alpha": 2}}, "on the estimator itself"),
    ],
)
def test_what_cannot_work_is_refused_before_any_learner_runs(estimator, options, message, frame):
    with pytest.raises(tabmill.ParameterError, match=message):
        tabmill.fit(frame, "y", models=["boost", estimator], callbacks=pytest.fail, **options)


def test_a_snapshot_serves_the_same_estimator_and_no_other(frame, tmp_path):
    first = tabmill.fit(frame, "y", models=Spy(), checkpoint=tmp_path)
    SEEN.clear()
    again = tabmill.fit(frame, "y", models=Spy(), checkpoint=tmp_path)
    assert (again.fingerprint, SEEN) == (first.fingerprint, [])
    with pytest.raises(tabmill.ParameterError, match="another job"):
        tabmill.fit(frame, "y", models=Spy(random_state=1), checkpoint=tmp_path)
