"""A search, and a learner that cannot stop after any round, keep a time limit."""

import numpy as np
import pandas as pd
import pytest
from conftest import codes

import tabmill

pytestmark = pytest.mark.usefixtures("clock")


def hard(rows):
    X = np.random.default_rng(0).random((rows, 30))
    return pd.DataFrame(X).add_prefix("x").assign(y=np.sin(9 * X[:, :15] * X[:, 15:]).sum(axis=1))


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "tick"), [(3000, 0.001), (150_000, 0.005)])
def test_the_time_limit_holds(rows, tick, clock):
    clock(tick)
    model = tabmill.fit(hard(rows), "y", time_limit="6s", effort="best", n_jobs=1)
    assert 3 < clock(0) < 6
    assert "time_limit" in codes(model)
    assert model.signal["lower"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("family", ["forest", "gp", "tsetlin", "rulefit", "additive"])
def test_a_family_without_short_rounds_keeps_the_time_limit_on_a_sample(family):
    frame = hard(300_000).assign(y=lambda table: table.y + 9 * table.x0)
    model = tabmill.fit(frame, "y", models=[family], time_limit="2s", cv=4, n_jobs=1)
    (note,) = (note for note in model.notes if note["code"] == "time_limit")
    predictions = model.oof
    scored = ~np.isnan(predictions)
    assert f"a sample of {scored.sum():,} rows, out of 300,000" in note["message"]
    # Each is the prediction for the same row of the table.
    assert np.corrcoef(predictions[scored], frame.y[scored])[0, 1] > 0.4


@pytest.mark.slow
def test_a_sample_under_a_time_limit_keeps_a_rare_class_and_the_order_of_time():
    frame = hard(200_000).assign(when=np.arange(200_000) // 7)
    frame["y"] = np.where(frame.index % 50_000 == 9, "rare", np.where(frame.x0 > 0.5, "hi", "lo"))
    model = tabmill.fit(frame, "y", models=["gp"], time_limit="3s", order_by="when", n_jobs=1)
    assert list(model.classes) == ["hi", "lo", "rare"]
    assert "time_limit" in codes(model)
    assert "each predicted from earlier rows alone" in model.leaderboard[0]["scored_on"]
    assert (model.predict(frame[:500]) == frame.y[:500]).mean() > 0.8


def sampled(frame, **options):
    model = tabmill.fit(frame, "y", models=["forest"], time_limit="1s", n_jobs=1, **options)
    assert any("was trained on a sample" in note["message"] for note in model.notes)
    return model


@pytest.mark.slow
def test_a_sample_does_not_make_a_rare_class_look_common():
    frame = hard(300_000).assign(y=lambda table: table.index % 100_000 == 9)
    accuracy = sampled(frame, cv=2).leaderboard[0]["scores"]["accuracy"]
    assert 1 - accuracy == pytest.approx(frame.y.mean(), rel=0.2)


@pytest.mark.slow
def test_a_sample_of_a_target_that_is_mostly_zero_has_its_other_values():
    frame = hard(300_000).assign(y=lambda table: 50.0 * (table.index % 100_000 == 9))
    error = sampled(frame, cv=2, task="regression").leaderboard[0]["score"]
    assert error == pytest.approx(frame.y.std(), rel=0.3)


def test_a_sample_has_rows_of_a_tiny_fold():
    frame = hard(300_000).assign(part=lambda table: (table.index % 100_000 == 9).astype(int))
    assert not np.isnan(sampled(frame, cv="part").oof[frame.part == 1]).any()


def test_every_class_of_a_sample_is_learned_from_in_every_fold():
    random = np.random.default_rng(0)
    y = np.arange(20_000) % 200
    X = random.normal(size=(20_000, 2))
    options = {"task": "multiclass", "time_limit": 0.01, "n_jobs": 1}
    model = tabmill.fit(X, y, models="additive", **options)
    assert model.leaderboard[0]["scores"]["log_loss"] < 1.2 * np.log(200)


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["training", "refitting"])
def test_a_booster_that_runs_out_of_time_keeps_the_models_of_its_folds(stage, clock):
    def use_up_the_time(round):
        if round.stage == stage and round.number == 20:
            tabmill._native.set_clock(3600, 0)

    clock(0)
    frame = hard(1000).assign(y=lambda table: table.y + 9 * table.x0)
    model = tabmill.fit(frame, "y", models="boost", time_limit="1h", callbacks=use_up_the_time)
    assert "time_limit" in codes(model)
    assert model.leaderboard[0]["scored_on"].endswith("the model is the mean of the folds")
    assert model.rounds == 20 if stage == "training" else model.rounds > 20
