"""`positive` governs all that has a direction, and every route makes one decision."""

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from conftest import explained_score
from small_models import FAMILIES, fit

import tabmill


def loans(rows=500):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, 2)), columns=["debt", "age"])
    return frame.assign(y=np.where(2 * frame.debt + random.logistic(size=rows) > 1, "bad", "good"))


def exported(model, folder, rows, output):
    model.export(folder / "m.onnx")
    session = onnxruntime.InferenceSession(folder / "m.onnx")
    inputs = {column.name: rows[[column.name]].to_numpy() for column in session.get_inputs()}
    return session.run([output], inputs)[0].ravel()


ENDS = pd.DataFrame({"debt": [-1.5, 1.5], "age": 0.0})


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_scores_contributions_and_reasons_are_those_of_the_positive_class(family):
    for positive, sign in ("bad", 1), ("good", -1):
        model = fit(family, loans(), positive=positive)
        raw, explanation = model.predict_raw(ENDS), model.explain(ENDS)
        assert sign * (raw[1] - raw[0]) > 0
        assert explained_score(explanation) == pytest.approx(raw, abs=1e-4)
        assert sign * explanation.values[1, 0] > 0
        row = int(sign > 0)
        assert model.reasons(ENDS, 2)[row]["debt"] == pytest.approx(explanation.values[row, 0])


@pytest.mark.parametrize("family", ["boost", "forest", "glm", "scorecard", "additive", "ensemble"])
def test_a_constraint_holds_for_the_positive_class(family, tmp_path):
    model = fit(family, loans(), positive="bad", monotone={"debt": "up"})
    grid = pd.DataFrame({"debt": np.linspace(-2, 2, 30), "age": 0.0})
    bad = model.predict_proba(grid)[:, 0]
    assert (np.diff(bad) >= 0).all()
    assert bad[-1] - bad[0] > 0.5
    assert exported(model, tmp_path, grid, "raw") == pytest.approx(model.predict_raw(grid))


def test_a_baseline_is_the_log_odds_of_the_positive_class(tmp_path):
    frame = loans(2000)
    frame = frame.assign(known=2 * frame.debt - 1).drop(columns="debt")
    model = fit("glm", frame, positive="bad", baseline="known")
    assert model.predict_raw(frame) == pytest.approx(frame.known, abs=0.3)
    assert model.leaderboard[0]["scores"]["roc_auc"] > 0.8
    assert exported(model, tmp_path, frame, "raw") == pytest.approx(model.predict_raw(frame))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "options",
    [{"class_weight": "balanced"}, {"class_weight": {1: 9}}, {"metric": "balanced_accuracy"}],
    ids=str,
)
def test_an_estimator_its_model_its_file_and_its_export_decide_alike(classes, options, tmp_path):
    X = loans(1500).drop(columns="y")
    y = np.digitize(X.debt + np.random.default_rng(1).normal(size=1500), [1.5, 2.5][: classes - 1])
    estimator = tabmill.BoostClassifier(n_estimators=30, **options).fit(X, y)
    labels, scores = estimator.predict(X), estimator.decision_function(X)
    assert (labels != estimator.predict_proba(X).argmax(axis=1)).mean() > 0.05
    estimator.model_.save(tmp_path / "m")
    for route in (
        estimator.model_.predict(X),
        tabmill.load(tmp_path / "m").predict(X),
        pickle.loads(pickle.dumps(estimator)).predict(X),
        exported(estimator.model_, tmp_path, X, "prediction"),
        scores > 0 if classes == 2 else scores.argmax(axis=1),
    ):
        assert (route == labels).all()
    assert estimator.model_.evaluate(X, y)["accuracy"] == pytest.approx(estimator.score(X, y))
