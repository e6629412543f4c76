"""Thresholds, costs, intervals and sets."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from conftest import customers, quick_fit
from sklearn.metrics import average_precision_score, f1_score

import tabmill


def booster(data, target="y", **options):
    return tabmill.fit(data, target, models="boost", **options)


def rare(rows, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=rows)
    return pd.DataFrame(
        {"x": x, "y": np.where(1.5 * x - 3 > random.logistic(size=rows), "bad", "good")}
    )


@pytest.mark.slow
@pytest.mark.parametrize("models", ["boost", "boost,forest"])
def test_the_threshold_is_swept_for_the_metric_and_the_positive_class(models):
    model = tabmill.fit(
        rare(3000, 0), "y", models=models, effort="fast", metric="f1", positive="bad"
    )
    test = rare(20_000, 1)
    tuned, default = (
        f1_score(test.y, model.predict(test, threshold=threshold), pos_label="bad")
        for threshold in (None, 0.5)
    )
    assert 0.1 < model.threshold < 0.4
    assert tuned > default + 0.05
    assert model.leaderboard[0]["score"] == pytest.approx(tuned, abs=0.05)
    precision = average_precision_score(test.y == "bad", model.predict_proba(test)[:, 0])
    found = model.evaluate(test, metric=["f1", "average_precision"])
    assert list(found.values()) == pytest.approx([tuned, precision])


def test_costs_choose_the_class_of_the_least_expected_cost(cli, frame):
    assert cli.json("fit", "train.csv", "--target=y", "--cost=yes=4")["threshold"] == pytest.approx(
        0.2
    )
    for flags, threshold in (([], 0.2), (["--threshold=0.7"], 0.7)):
        rows = pd.read_csv(io.StringIO(cli("predict", "train.tabmill", "train.csv", *flags).stdout))
        assert ((rows.prediction == "yes") == (rows.p_yes >= threshold)).all()
    model = quick_fit(frame, "plan", cost={"c": 3})
    assert (
        model.predict(frame) == model.classes[(model.predict_proba(frame) * [1, 1, 3]).argmax(1)]
    ).all()
    assert model.fingerprint != quick_fit(frame, "plan").fingerprint


def uneven(rows, seed):
    """The noise is skewed, and grows with a column that does not move the mean."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.random((rows, 2)), columns=["x", "spread"])
    return frame.assign(
        y=5 * frame.x + (0.1 + 2 * frame.spread) * (random.exponential(size=rows) - 1)
    )


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"models": "boost"}, {"models": "forest"}, {"effort": "fast"}])
def test_intervals_cover_new_rows_as_often_as_they_say(options):
    model, test = (
        pickle.loads(
            pickle.dumps(
                tabmill.fit(uneven(6000 if "effort" in options else 20_000, 0), "y", **options)
            )
        ),
        uneven(20_000, 1),
    )
    for level in (0.5, 0.9):
        low, high = model.predict_interval(test, level).T
        is_covered = (low <= test.y) & (test.y <= high)
        assert is_covered.mean() == pytest.approx(level, abs=0.03)
    if "effort" in options:
        calm, wild = test.spread < 0.2, test.spread > 0.8
        assert (high - low)[wild].mean() > 3 * (high - low)[calm].mean()
        assert [is_covered[calm].mean(), is_covered[wild].mean()] == pytest.approx(
            [0.9, 0.9], abs=0.06
        )


def test_several_targets_have_a_pair_each_and_quantiles_one(cli):
    frame = uneven(500, 0)
    assert booster(frame, ["y", "x"]).predict_interval(frame).shape == (500, 2, 2)
    assert booster(frame, quantiles=[0.2, 0.5]).predict_interval(frame).shape == (500, 2)
    cli("fit", "train.csv", "--target=age", "--loss=poisson")
    rows = pd.read_csv(
        io.StringIO(cli("predict", "train.tabmill", "train.csv", "--interval=0.9").stdout)
    )
    assert ((rows.lower < rows.prediction) & (rows.prediction < rows.upper)).all()


def test_a_set_holds_the_true_class_as_often_as_it_says(cli):
    model, test = booster(customers(4000), "plan"), customers(10_000, seed=1)
    sets = model.predict_set(test, 0.9)
    assert sets[
        np.arange(10_000), np.searchsorted(model.classes, test.plan)
    ].mean() == pytest.approx(0.9, abs=0.02)
    assert 1 <= sets.sum(axis=1).min() <= sets.sum(axis=1).mean() < 2.7
    model.save(cli.folder / "m.tabmill")
    written = pd.DataFrame(cli.json("predict", "m.tabmill", "train.csv", "--label-set=0.9"))
    assert (written[["in_a", "in_b", "in_c"]].to_numpy() == model.predict_set(customers())).all()


def test_what_cannot_be_known_is_refused_or_noted(frame, model):
    with pytest.raises(tabmill.ParameterError, match="held out no rows"):
        model.predict_set(frame)
    with pytest.raises(tabmill.ParameterError, match="intervals are for regression"):
        model.predict_interval(frame)
    with pytest.warns(tabmill.TabmillWarning, match="too few for this level"):
        booster(frame[:40], "age").predict_interval(frame, 0.99)
    with pytest.raises(tabmill.ParameterError, match="not a class"):
        quick_fit(frame, positive="maybe")
    with pytest.raises(tabmill.ParameterError, match="cost is for classes"):
        quick_fit(frame, "age", cost={1: 2})


def test_a_model_is_evaluated_in_its_training_metric_too(frame):
    assert "f1" in quick_fit(frame, metric="f1").evaluate(frame)
