"""Evaluation sets, callbacks, schedules, folds, warm starts and snapshots."""

import numpy as np
import pytest
from conftest import codes, customers, killed_fit, quick_fit
from sklearn.metrics import log_loss

import tabmill
from tabmill import BoostClassifier


def test_each_evaluation_set_has_a_history_and_the_last_one_stops(frame):
    valid = customers(300, seed=1)
    model = tabmill.fit(
        frame, "y", valid=[frame, valid], params={"boost.n_iter_no_change": 7}, models="boost"
    )
    on_train, on_valid = model.history["valid_0"], model.history["valid_1"]
    assert (len(on_train), np.argmin(on_valid) + 1) == (model.rounds + 7, model.rounds)
    staged = [log_loss(valid.y, p) for p in model.staged_predict_proba(valid)]
    assert staged == pytest.approx(on_valid[: model.rounds])
    assert (
        model.fingerprint
        == tabmill.fit(
            frame, "y", valid=valid, params={"boost.n_iter_no_change": 7}, models="boost"
        ).fingerprint
    )


def test_stopping_follows_the_chosen_metric(frame):
    model = tabmill.fit(frame, "y", valid=customers(300, seed=1), metric="roc_auc", models="boost")
    [entry] = model.leaderboard
    assert (entry["metric"], entry["score"]) == ("roc_auc", max(model.history["valid_0"]))
    with pytest.raises(tabmill.DataError, match="roc_auc is undefined"):
        tabmill.fit(frame, "y", valid=frame[frame.y == "no"], metric="roc_auc", models="boost")


def test_a_callback_sees_each_round_and_can_stop_or_fail(frame):
    steps = []
    model = tabmill.fit(
        frame, "y", callbacks=[lambda step: step.number == 12, steps.append], models="boost"
    )
    assert model.rounds == 12
    assert [step.stage for step in steps] == ["training"] * 12 + ["refitting"] * 12
    assert [step.scores["held_out"] for step in steps[:12]] == model.history["held_out"]
    with pytest.raises(ZeroDivisionError):
        tabmill.fit(frame, "y", callbacks=lambda _: 1 / 0, models="boost")


def test_a_schedule_is_a_list_a_function_or_a_decay(frame):
    def raw(rate, decay=1.0):
        params = {"boost.learning_rate": rate, "boost.learning_rate_decay": decay}
        return quick_fit(frame, params=params).predict_raw(frame)

    listed = raw([0.5 * 0.8**number for number in range(20)])
    assert (raw(lambda number: 0.5 * 0.8**number) == listed).all()
    assert np.allclose(raw(0.5, 0.8), listed)
    assert not np.allclose(raw(0.5), listed, atol=0.1)


def test_a_schedule_that_leaves_its_range_is_refused_with_the_round(frame):
    with pytest.raises(tabmill.ParameterError, match=r"gives -0\.25 for round 3"):
        quick_fit(frame, params={"boost.learning_rate": lambda round: 0.5 - round / 4})


def test_a_fitted_estimator_serves_as_the_initial_model(frame):
    X, y = frame.drop(columns="y"), frame.y
    first, later = (BoostClassifier(n_estimators=3, early_stopping=False) for _ in range(2))
    with pytest.raises(tabmill.ParameterError, match="BoostClassifier with no model"):
        later.fit(X, y, init_model=first)
    assert later.fit(X, y, init_model=first.fit(X, y)).n_iter_ == 6


def test_folds_score_every_row_and_their_mean_can_be_the_model(frame):
    test = customers(seed=1)
    model = tabmill.fit(frame, "y", cv=3, params={"boost.refit": False}, models="boost")
    assert model.leaderboard[0]["scored_on"].startswith("600 rows, by 3-fold cross-validation")
    assert model.leaderboard[0]["score"] == pytest.approx(min(model.history["held_out"]), rel=1e-4)
    assert model.predict_leaves(test).shape == (600, 3 * model.rounds)
    assert (
        model.evaluate(test)["log_loss"]
        < 1.05 * tabmill.fit(frame, "y", cv=3, models="boost").evaluate(test)["log_loss"]
    )
    assert (
        tabmill.fit(
            frame, "y", cv=3, params={"boost.refit": False}, n_jobs=1, models="boost"
        ).fingerprint
        == model.fingerprint
    )
    with pytest.raises(tabmill.DataError, match="too few groups"):
        tabmill.fit(frame, "y", cv=5, group="plan", models="boost")


def test_a_warm_start_gives_the_model_of_one_longer_run(frame):
    X = frame.drop(columns="y")
    params = {"early_stopping": False, "subsample": 0.8, "learning_rate_decay": 0.9}
    warm = BoostClassifier(n_estimators=7, warm_start=True, **params).fit(X, frame.y)
    warm.set_params(n_estimators=20).fit(X, frame.y).fit(X, frame.y)
    whole = BoostClassifier(n_estimators=20, **params).fit(X, frame.y)
    assert warm.model_.fingerprint == whole.model_.fingerprint


def test_training_continues_with_other_rows_and_keeps_its_first_rounds(cli, frame):
    first, more = (
        quick_fit(frame),
        customers(2000, seed=1).assign(spend=lambda table: table.spend + 1),
    )
    first.save(cli.folder / "first.tabmill")
    more.to_csv(cli.folder / "more.csv", index=False)
    cli("fit", "more.csv", "--target", "y", "--init-model", "first.tabmill", "--valid", "train.csv")
    later = tabmill.load(cli.folder / "more.tabmill")
    assert (later.predict_raw(more, rounds=20) == first.predict_raw(more)).all()
    assert later.evaluate(more)["log_loss"] < first.evaluate(more)["log_loss"]
    assert "doubtful_score" in codes(tabmill.fit(frame, "y", init_model=first, models="boost"))
    for options, what in [
        ({"target": "plan"}, "target"),
        ({"monotone": {"age": "up"}}, "monotone"),
    ]:
        with pytest.raises(tabmill.ParameterError, match=f"had another {what}"):
            quick_fit(frame, **options, init_model=first)


class StopError(Exception):
    pass


@pytest.mark.parametrize(
    "options",
    [
        {"params": {"boost.n_estimators": 30, "boost.categorical": "statistics"}},
        {"params": {"boost.n_estimators": 30, "boost.dropout": 0.3, "boost.subsample": 0.7}},
        {"params": {"forest.n_estimators": 30}, "models": "forest"},
    ],
    ids=["statistics", "dropout", "forest"],
)
def test_a_run_that_fails_in_any_stage_resumes_to_the_same_model(frame, tmp_path, options):
    options = {"models": "boost"} | options
    whole = tabmill.fit(frame, "y", **options)
    for place in [("training", 5), ("training", 21), ("refitting", 9)]:

        def fail(step, place=place):
            if (step.stage, step.number) == place:
                raise StopError

        with pytest.raises(StopError):
            tabmill.fit(frame, "y", checkpoint=tmp_path, callbacks=fail, **options)
    resumed = tabmill.fit(frame, "y", checkpoint=tmp_path, n_jobs=1, **options)
    assert (resumed.fingerprint, resumed.history) == (whole.fingerprint, whole.history)
    assert "resumed" in codes(resumed)


def test_a_process_that_is_killed_resumes_to_the_same_model(cli):
    customers(2000).to_csv(cli.folder / "big.csv", index=False)
    job = ["fit", "big.csv", "--target", "y", "--set", "boost.early_stopping=false"]
    job += ["--set", "boost.n_estimators=100"]
    killed_fit(
        cli.folder,
        "step.number == 50",
        "'big.csv', 'y', params={'boost.early_stopping': False, 'boost.n_estimators': 100}",
        "models='boost'",
    )
    resumed = cli.json(*job, "--checkpoint", "saved")
    assert "resumed" in [note["code"] for note in resumed["notes"]]
    assert resumed["fingerprint"] == cli.json(*job)["fingerprint"]


def test_a_snapshot_of_another_job_or_a_damaged_one_is_refused_and_kept(frame, tmp_path):
    quick_fit(frame, checkpoint=tmp_path)
    saved = (tmp_path / "snapshot").read_bytes()
    others = [
        ({"data": frame.assign(age=frame.age + (frame.index == 599))}, "data"),
        ({"data": frame.assign(y=np.roll(frame.y, 1))}, "data"),
        ({"data": frame.rename(columns={"age": "years"})}, "schema"),
        ({"params": {"boost.max_depth": 2}}, "parameter boost.max_depth"),
        ({"random_state": 1}, "seed"),
    ]
    for options, what in others:
        with pytest.raises(
            tabmill.ParameterError, match=f"another job, which differs in its {what}"
        ):
            quick_fit(**{"data": frame} | options, checkpoint=tmp_path)
    assert (tmp_path / "snapshot").read_bytes() == saved
    (tmp_path / "snapshot").write_bytes(saved[:-9])
    with pytest.raises(tabmill.ModelFileError, match="snapshot file is damaged"):
        quick_fit(frame, checkpoint=tmp_path)
