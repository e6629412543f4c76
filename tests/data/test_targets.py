"""Tasks, labels, weights and metrics."""

import numpy as np
import pandas as pd
import pytest
from conftest import codes, customers, quick_fit
from sklearn import metrics

import tabmill

LABELS = [
    [-1, 1],
    [0, 2, 7],
    ["no", "yes"],
    [False, True],
    [0.0, 1.0],
    [2**60, 2**60 + 1],
    ["10", "9"],
]


@pytest.mark.parametrize("labels", LABELS, ids=str)
def test_labels_come_back_in_their_original_type(labels, tmp_path):
    x = np.arange(120) % len(labels)
    y = [labels[i] for i in x]
    quick_fit({"x": x, "y": y}).save(tmp_path / "m.tabmill")
    model = tabmill.load(tmp_path / "m.tabmill")
    assert repr(model.classes.tolist()) == repr(labels)
    assert repr(model.predict({"x": x}).tolist()) == repr(y)


def test_the_task_is_inferred_and_a_doubtful_one_is_noted():
    x = np.arange(200)
    fits = [quick_fit({"x": x}, y) for y in (x % 2, x % 5, x % 50, x % 5 / 2)]
    assert [model.task for model in fits] == ["binary", "multiclass", "regression", "regression"]
    assert [codes(model) for model in fits] == [[], ["task_inferred"], [], []]
    assert quick_fit({"x": x}, x % 5, task="regression").task == "regression"


def test_very_rare_classes_keep_their_columns_and_get_a_note():
    y = np.repeat(list("abcd"), [500, 500, 2, 1])
    X = np.random.default_rng(0).normal(size=(len(y), 3)) + (y == "a")[:, None]
    model = tabmill.fit(X, y, models="boost")
    probabilities = model.predict_proba(X)
    assert probabilities.shape == (1003, 4)
    assert np.allclose(probabilities.sum(axis=1), 1, atol=1e-12)
    assert ((probabilities > 0) & (probabilities < 1)).all()
    assert [(note["code"], note["count"]) for note in model.notes] == [
        ("rare_classes", 2),
        ("doubtful_score", None),
    ]


@pytest.mark.parametrize("through_a_file", [False, True])
def test_rows_without_weight_or_target_change_nothing(frame, through_a_file, tmp_path):
    frame["w"] = 1.0 + frame.index % 3
    wild = pd.DataFrame(
        {
            "age": [10**9, "unknown", 5],
            "spend": [-np.inf, 1e30, 7.0],
            "plan": ["new", "newer", "newest"],
            "y": ["maybe", "yes", None],
            "w": [0, 0, np.nan],
        }
    )
    mixed = pd.concat([wild[:1], frame[:300], wild[1:], frame[300:]])
    if through_a_file:
        mixed.to_csv(mixed := tmp_path / "t.csv", index=False)
    clean, model = (tabmill.fit(data, "y", weight="w", models="boost") for data in (frame, mixed))
    assert (model.fingerprint, model.schema) == (clean.fingerprint, clean.schema)
    assert {note["code"]: note["count"] for note in model.notes} == {
        "missing_target": 1,
        "zero_weight": 2,
    }


def test_weights_move_the_prediction_to_the_weighted_mean():
    data = {"x": np.zeros(100), "y": np.arange(100) % 2, "w": 1 + 2 * (np.arange(100) % 2)}
    assert quick_fit(data, weight="w").predict_proba({"x": 0})[0, 1] == pytest.approx(0.75)
    assert quick_fit(data, weight="w", task="regression").predict({"x": 0})[0] == pytest.approx(
        0.75
    )


def test_weights_of_one_are_no_weights_and_tiny_ones_do_not_stifle_learning(frame, model):
    X, ones = frame.drop(columns="y"), np.ones(len(frame))
    assert quick_fit(X, frame.y, weight=ones).fingerprint == model.fingerprint
    assert quick_fit(X, frame.y, weight=ones * 2.0**-200).fingerprint == model.fingerprint


@pytest.mark.parametrize("target", ["y", "plan", "age"])
def test_metrics_agree_with_scikit_learn(frame, target):
    model = quick_fit(frame.assign(w=1.0), target, weight="w")
    test = customers(400, seed=1).assign(w=1.0 + np.arange(400) % 4)
    labels, predicted, weights = test[target], model.predict(test), {"sample_weight": test.w}
    if model.task == "regression":
        expected = {
            "rmse": metrics.root_mean_squared_error(labels, predicted, **weights),
            "mae": metrics.mean_absolute_error(labels, predicted, **weights),
            "r2": metrics.r2_score(labels, predicted, **weights),
        }
    else:
        probabilities = model.predict_proba(test)
        expected = {
            "log_loss": metrics.log_loss(labels, probabilities, **weights),
            "accuracy": metrics.accuracy_score(labels, predicted, **weights),
        }
        if model.task == "binary":
            expected["roc_auc"] = metrics.roc_auc_score(labels, probabilities[:, 1], **weights)
    found = model.evaluate(test)
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-10)
    assert model.evaluate(test.drop(columns=target), labels) == model.evaluate(test)


def test_an_undefined_metric_is_none_and_an_unknown_class_is_refused(frame, model):
    assert model.evaluate(frame[frame.y == "yes"])["roc_auc"] is None
    with pytest.raises(
        tabmill.DataError, match='row 1: "maybe" is not one of the training classes'
    ):
        model.evaluate(frame.assign(y="maybe"))


def test_a_score_that_one_wild_row_decides_is_doubted(frame):
    valid = frame.assign(age=frame.age.mask(frame.index == 7, 10**6))
    assert "doubtful_score" in codes(tabmill.fit(frame, "age", valid=valid, models="boost"))
