"""Robust losses, quantiles, several targets, class weights, and custom losses."""

import io

import numpy as np
import pandas as pd
import pytest
from conftest import codes, customers, quick_fit
from sklearn import metrics

import tabmill
from tabmill import BoostClassifier, BoostRegressor


def fanned(rows, seed):
    random = np.random.default_rng(seed)
    x = random.random(rows)
    return pd.DataFrame({"x": x, "z": random.random(rows), "y": 5 * x + random.normal(0, 0.2 + x)})


@pytest.mark.parametrize("loss", ["absolute_error", "huber"])
def test_a_robust_loss_ignores_wild_targets(loss):
    train = fanned(3000, 0)
    train.loc[::25, "y"] = 1e6
    model = tabmill.fit(train, "y", loss=loss, models="boost")
    assert np.abs(model.predict(train) - 5 * train.x).mean() < 0.25


def test_quantiles_cover_their_levels_and_never_cross():
    levels, test = [0.1, 0.49, 0.5, 0.9], fanned(4000, 1)
    model = tabmill.fit(fanned(6000, 0), "y", quantiles=levels, models="boost")
    predicted = model.predict(test)
    for half in (test.x < 0.5, test.x >= 0.5):
        covered = (test.y[half].to_numpy()[:, None] <= predicted[half]).mean(axis=0)
        assert covered == pytest.approx(levels, abs=0.035)
    assert (np.diff(model.predict_raw(test)) < 0).any()
    with pytest.warns(tabmill.TabmillWarning, match="far outside"):
        assert (np.diff(model.predict(test * 9 - 4)) >= 0).all()
    assert (model.predict(test.iloc[:1]) == predicted[:1]).all()
    pinball = [
        metrics.mean_pinball_loss(test.y, column, alpha=a)
        for column, a in zip(predicted.T, levels, strict=True)
    ]
    assert model.evaluate(test) == {"pinball_loss": pytest.approx(np.mean(pinball))}


@pytest.mark.parametrize("growth", ["leafwise", "symmetric"])
def test_quantiles_keep_a_monotone_constraint(growth):
    train = fanned(2000, 0).assign(y=lambda table: table.y + 2 * np.sin(20 * table.x))
    params = {"boost.growth": growth, "boost.learning_rate": 0.5, "boost.max_bins": 600}
    model = quick_fit(train, params=params, quantiles=[0.2, 0.8], monotone={"x": "up"})
    grid = np.stack(np.meshgrid(np.sort(train.x), train.z[:20]), -1)
    assert np.diff(model.predict(grid.reshape(-1, 2)).reshape(20, -1, 2), axis=1).min() >= 0


@pytest.mark.slow
def test_several_targets_are_each_learned_on_its_scale():
    train = fanned(1000, 0).assign(big=lambda table: 1e9 * table.z)
    train.loc[3, "big"] = np.nan
    model = tabmill.fit(train, ["y", "big"], models="boost")
    assert (model.task, model.target, codes(model)[0]) == (
        "regression",
        ["y", "big"],
        "missing_target",
    )
    whole = train.dropna()
    r2 = metrics.r2_score(whole[["y", "big"]], model.predict(whole), multioutput="raw_values")
    assert (r2 > [0.75, 0.99]).all()
    assert model.evaluate(whole)["r2"] == pytest.approx(r2.mean())
    for y in (
        train[["y", "big"]],
        train[["y", "big"]].to_numpy(),
        train[["y", "big"]].to_numpy().tolist(),
    ):
        assert BoostRegressor().fit(train[["x", "z"]], y).model_.fingerprint == model.fingerprint


def test_the_command_fits_and_writes_labels_and_quantiles(cli, frame):
    frame.assign(old=frame.age > 50).to_csv(cli.folder / "two.csv", index=False)
    assert cli.json("fit", "two.csv", "--target", "y", "--target", "old")["task"] == "multilabel"
    out = pd.read_csv(io.StringIO(cli("predict", "two.tabmill", "two.csv").stdout))
    assert list(out) == ["prediction_y", "prediction_old", "p_y", "p_old"]
    assert (out.prediction_old == (frame.age > 50)).all()
    labels = np.stack([frame.y == "yes", frame.age > 50], axis=1)
    scores = cli.json("evaluate", "two.tabmill", "two.csv")["scores"]
    assert scores["roc_auc"] == pytest.approx(metrics.roc_auc_score(labels, out[["p_y", "p_old"]]))
    cli("fit", "train.csv", "--target", "age", "--quantiles", "0.1,0.5,0.9")
    out = pd.read_csv(io.StringIO(cli("predict", "train.tabmill", "train.csv").stdout))
    assert list(out) == ["prediction", "q_0.1", "q_0.5", "q_0.9"]
    assert (out.prediction == out["q_0.5"]).all()


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 3])
def test_class_weights_change_the_fit_but_keep_the_true_prevalence(classes):
    random = np.random.default_rng(0)
    X = random.normal(size=(6000, 3))
    y = np.digitize(X[:, 0] + random.normal(size=6000), [1.5, 2.3][: classes - 1])
    plain = BoostClassifier().fit(X, y)
    for class_weight in ("balanced", {1: 10}):
        weighted = BoostClassifier(class_weight=class_weight).fit(X, y)
        assert weighted.model_.fingerprint != plain.model_.fingerprint
        assert weighted.predict_proba(X).mean(axis=0) == pytest.approx(
            np.bincount(y) / 6000, abs=0.015
        )
        assert (weighted.predict(X) == 1).mean() > 2 * (plain.predict(X) == 1).mean()
        scores = weighted.decision_function(X)
        assert (
            (scores > 0 if classes == 2 else scores.argmax(axis=1)) == weighted.predict(X)
        ).all()


@pytest.mark.parametrize("class_weight", ["balanced", {1: 50}])
def test_a_rare_weighted_class_keeps_its_prevalence_on_new_rows(class_weight):
    random = np.random.default_rng(0)
    X, new = random.normal(size=(3000, 2)), random.normal(size=(20_000, 2))
    y = X[:, 0] + random.normal(size=3000) > 2.7
    model = BoostClassifier(class_weight=class_weight).fit(X, y * 1)
    assert model.predict_proba(new)[:, 1].mean() == pytest.approx(y.mean(), rel=0.1)


@pytest.mark.parametrize(
    ("name", "theirs"),
    [
        ("brier", lambda y, p, **w: metrics.brier_score_loss(y, p, **w)),
        ("average_precision", metrics.average_precision_score),
        ("f1", lambda y, p, **w: metrics.f1_score(y, p > 0.5, **w)),
        ("balanced_accuracy", lambda y, p, **w: metrics.balanced_accuracy_score(y, p > 0.5, **w)),
    ],
)
def test_further_metrics_match_scikit_learn(model, name, theirs):
    test = customers(seed=1)
    expected = theirs(test.y == "yes", model.predict_proba(test)[:, 1], sample_weight=test.age)
    assert model.evaluate(test, weight=test.age.to_numpy(), metric=name)[name] == pytest.approx(
        expected
    )


def test_a_loss_function_gives_what_the_built_in_loss_does(frame):
    def log_loss(y, raw):
        p = 1 / (1 + np.exp(-raw))
        return p - y, p * (1 - p)

    def softmax(y, raw):
        p = np.exp(raw) / np.exp(raw).sum(axis=1, keepdims=True)
        return p - np.eye(3)[y.astype(int)], 1.5 * p * (1 - p)

    frame["w"], params = frame.age / 40, {"boost.max_depth": 2, "boost.n_estimators": 5}
    for target, loss in [("y", log_loss), ("plan", softmax)]:
        ours, built_in = (
            quick_fit(frame, target, params, loss=choice, weight="w") for choice in (loss, None)
        )
        assert np.allclose(ours.predict_proba(frame), built_in.predict_proba(frame), atol=1e-5)
    assert "doubtful_score" in codes(tabmill.fit(frame, "y", loss=log_loss, models="boost"))


@pytest.mark.parametrize(
    ("loss", "error", "message"),
    [
        (lambda y, raw: 1 / 0, ZeroDivisionError, "division"),
        (lambda y, raw: raw - y, tabmill.ParameterError, r"must return \(gradient, hessian\)"),
        (lambda y, raw: (raw * np.nan, 1), tabmill.ParameterError, "gradient NaN"),
        (lambda y, raw: (raw - y, -1), tabmill.ParameterError, "no hessian below 0"),
    ],
)
def test_a_faulty_loss_function_is_reported(frame, loss, error, message):
    with pytest.raises(error, match=message):
        quick_fit(frame, "age", loss=loss)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "ranking"}, "ranking needs a column .* query"),
        ({"loss": "lambdamart", "group": "plan"}, "--query"),
        ({"loss": "cox"}, "survival needs a column .* event"),
        ({"loss": "poisson", "query": "plan"}, "the query is only for ranking"),
        ({"event": "plan"}, '"plan", row 1: the event is'),
        ({"loss": "quantile"}, "quantiles must be"),
        ({"quantiles": [0.9, 0.1]}, "ascending levels"),
        ({"quantiles": [0.5], "loss": "huber"}, "quantiles is given"),
        ({"huber_delta": 1}, "Choose the loss huber"),
        ({"class_weight": "balanced"}, "class_weight is for binary and multiclass"),
        ({"target": "y", "class_weight": {"maybe": 2}}, '"maybe", which is not a class'),
        ({"target": "y", "metric": "rmse"}, 'a binary model has no metric "rmse"'),
        ({"target": ["age", "spend"], "loss": "poisson"}, "poisson takes one target"),
        ({"target": ["y", "plan"], "task": "multilabel"}, '"plan", row 1: .* not 0 or 1'),
    ],
)
def test_what_cannot_go_together_is_refused_before_training(frame, options, message):
    with pytest.raises(ValueError, match=message):
        tabmill.fit(frame, **{"target": "age"} | options, callbacks=pytest.fail, models="boost")
