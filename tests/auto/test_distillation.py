"""A distilled booster gives its teacher's predictions, and keeps what the teacher promised."""

import numpy as np
import pandas as pd
import pytest
import small_models
from conftest import codes

import tabmill

SMALL = {"boost.n_estimators": 40, "boost.max_depth": 4}


def table(rows=150, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "a": random.uniform(-2, 2, rows),
            "b": np.where(random.random(rows) < 0.1, np.nan, random.uniform(-2, 2, rows)),
            "kind": random.choice(["p", "q", "r"], rows),
        }
    )
    score = frame.a - 0.7 * frame.b.fillna(0) + (frame.kind == "q")
    return frame, score + random.normal(0, 0.5, rows)


X, SCORE = table()
NEW = table(400, seed=1)[0]
EVENT = np.arange(len(X)) % 4 > 0
TASKS = {
    "regression": ("glm", 1000 + SCORE, {}),
    "binary": ("glm", np.where(SCORE > 0, "up", "down"), {"positive": "down"}),
    "multiclass": ("glm", np.digitize(SCORE, [-1, 1]), {"task": "multiclass"}),
    "probabilities of a forest": ("forest", SCORE > 0, {}),
    "counts": ("glm", np.exp(SCORE / 2).round(), {"loss": "poisson", "task": "regression"}),
    "quantiles": ("boost", 50 + SCORE, {"loss": "quantile", "quantiles": [0.2, 0.8]}),
    "several targets": ("glm", np.column_stack([SCORE, 9 - 3 * SCORE]), {}),
    "multilabel": ("glm", np.column_stack([SCORE > 0, SCORE < 1]), {"task": "multilabel"}),
    "survival": ("boost", np.exp(-SCORE), {"event": EVENT}),
}


def answers(model, rows):
    has_classes = model.task in ("binary", "multiclass", "multilabel")
    return model.predict_proba(rows) if has_classes else model.predict(rows)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tabmill.TabmillWarning")
@pytest.mark.parametrize("task", TASKS)
def test_the_booster_agrees_with_its_teacher_on_new_rows(task, tmp_path):
    family, y, options = TASKS[task]
    teacher = small_models.fit(family, X, y, **options)
    teacher.distill(X, params=SMALL).save(tmp_path / "student.tabmill")
    student = tabmill.load(tmp_path / "student.tabmill")
    expected, found = answers(teacher, NEW), answers(student, NEW)
    assert found.shape == expected.shape
    assert ((found - expected).std(axis=0) < 0.25 * expected.std(axis=0)).all()
    assert (abs((found - expected).mean(axis=0)) < 0.05 * expected.std(axis=0)).all()
    if task != "multiclass":  # A row's scores may all be shifted.
        assert np.corrcoef(*(m.predict_raw(NEW).ravel() for m in (teacher, student)))[0, 1] > 0.8
    assert [entry["family"] for entry in student.leaderboard] == ["boost"]
    assert student.leaderboard[0]["score"] is None
    assert "distilled" in codes(student)


@pytest.mark.slow
def test_it_learns_more_from_a_teacher_than_from_the_labels():
    teacher = tabmill.fit(X, SCORE, models="glm")
    truth = NEW.a - 0.7 * NEW.b.fillna(0) + (NEW.kind == "q")
    models = [teacher.distill(X, params=SMALL), tabmill.fit(X, SCORE, models="boost")]
    student, booster = ((model.predict(NEW) - truth).std() for model in models)
    assert student < 0.7 * booster


@pytest.mark.slow
def test_costs_constraints_and_label_sets_are_kept():
    options = {"cost": {"down": 5}, "positive": "down", "monotone": {"a": "down"}, "cv": 2}
    teacher = small_models.fit("boost", X, np.where(SCORE > 0, "up", "down"), **options)
    student = teacher.distill(X, params=SMALL)
    down = student.predict_proba(NEW)[:, 0]
    assert ((student.predict(NEW) == "down") == (down > 1 / 6)).all()
    moved = student.predict_proba(NEW.assign(a=NEW.a + 0.05))[:, 0]
    assert (moved <= down).all()
    assert (moved < down).any()
    assert (student.predict_set(NEW) == teacher.predict_set(NEW)).mean() > 0.9


@pytest.mark.slow
def test_an_exposure_is_still_applied_and_the_total_is_the_teachers():
    rows = X.assign(years=np.linspace(0.5, 2, len(X)), y=np.exp(SCORE / 2).round())
    teacher = tabmill.fit(rows, "y", models="glm", loss="poisson", exposure="years")
    student = teacher.distill(rows.drop(columns="y"), params=SMALL)
    one_year = rows.assign(years=1.0)
    assert student.predict(one_year).sum() == pytest.approx(teacher.predict(one_year).sum())
    assert student.predict(rows) == pytest.approx(student.predict(one_year) * rows.years.to_numpy())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tabmill.TabmillWarning")
def test_later_rows_follow_the_teachers_trend_and_weekdays():
    days = pd.date_range("2021-01-01", periods=560)
    noise = np.random.default_rng(0).normal(size=len(days))
    rows = pd.DataFrame(
        {"day": days, "y": np.arange(560) / 10 + 9 * (days.day_of_week > 4) + noise}
    )
    rows["shop"] = np.random.default_rng(1).choice(["p", "q", "r"], len(rows))
    rows["y"] += 4 * (rows.shop == "q")
    past, later = rows[:500], rows[530:]
    teacher = tabmill.fit(past, "y", order_by="day", effort="fast")
    student = teacher.distill(past, params=SMALL)
    assert teacher.predict(later).mean() > teacher.predict(past[-28:]).mean() + 2
    assert abs(student.predict(later) - teacher.predict(later)).mean() < 1
    with pytest.raises(tabmill.ParameterError, match="errors are not known"):
        student.predict_interval(later)


def test_text_is_left_out_so_that_the_booster_can_be_exported(tmp_path):
    rows = X.assign(review=[f"row {n} was {'fine' if s > 0 else 'poor'}" for n, s in SCORE.items()])
    teacher = small_models.fit("boost", rows, SCORE, roles={"review": "text"})
    with pytest.warns(tabmill.TabmillWarning, match='text of column "review"'):
        student = teacher.distill(rows, params={"boost.n_estimators": 3})
    assert student.predict(X).std() > 0
    student.export(tmp_path / "student.onnx")
    only_text = small_models.fit("boost", rows[["review"]], SCORE, roles={"review": "text"})
    with pytest.raises(tabmill.ParameterError, match="only text"):
        only_text.distill(rows)


def test_the_result_does_not_depend_on_the_threads():
    teacher = small_models.fit("glm", X, SCORE)
    students = [teacher.distill(X, params={"boost.n_estimators": 3}, n_jobs=n) for n in (1, 3)]
    assert students[0].fingerprint == students[1].fingerprint


@pytest.mark.slow
def test_a_fit_is_distilled_only_if_it_is_too_slow():
    plain = small_models.fit("glm", X[:40], SCORE[:40])
    assert (
        small_models.fit("glm", X[:40], SCORE[:40], max_latency="1h").fingerprint
        == plain.fingerprint
    )
    with pytest.warns(tabmill.TabmillWarning, match="which is over 1.0ns"):
        smallest = small_models.fit("glm", X[:40], SCORE[:40], max_latency="1ns")
    assert (smallest.rounds, codes(smallest)[-2:]) == (10, ["distilled", "latency_not_met"])


def test_out_of_fold_predictions_are_refused_before_training(cli):
    arguments = ["--target", "y", "--max-latency", "1ms", "--oof", "held-out.csv"]
    assert "tabmill distill" in cli("fit", "absent.csv", *arguments, status=2).stderr


@pytest.mark.slow
def test_an_estimator_takes_a_limit_on_latency():
    estimator = tabmill.AutoRegressor(models="glm", max_latency="1ns")
    with pytest.warns(tabmill.TabmillWarning, match="which is over 1.0ns"):
        assert estimator.fit(X[:40], SCORE[:40]).model_.rounds == 10


@pytest.mark.parametrize("zone", [None, "Europe/Oslo"])
def test_rows_with_dates_text_and_numbers_as_people_write_them_can_be_timed(zone):
    rows = X.assign(
        day=pd.date_range("2024-03-01", periods=len(X), freq="7h", tz=zone),
        price=[f"${n * 37:,}" for n in range(len(X))],
        is_new=np.where(X.a > 0, "yes", "no"),
        review=[f"row {n} was fine" for n in range(len(X))],
    )
    model = small_models.fit("boost", rows, SCORE, roles={"review": "text"}, max_latency="1h")
    assert not {"distilled", "latency_not_met"} & set(codes(model))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_latency": "20"}, "with its unit"),
        ({"max_latency": "0us"}, "above 0"),
        ({"params": {"mlp.width": 3}}, "mlp"),
        ({"params": {"boost.depth": 3}}, "depth"),
    ],
)
def test_wrong_options_are_named(options, message):
    with pytest.raises(tabmill.ParameterError, match=message):
        small_models.fit("glm", X, SCORE).distill(X, **options)


def test_a_table_that_does_not_suit_is_refused():
    teacher = small_models.fit("glm", X, SCORE)
    with pytest.raises(tabmill.DataError, match="5 rows"):
        teacher.distill(X[:5])
    with pytest.raises(tabmill.DataError, match="kind"):
        teacher.distill(X.drop(columns="kind"))
    with pytest.raises(tabmill.ParameterError, match="not transparent"):
        tabmill.fit(X, SCORE, transparent=True, max_latency="1ms")


def test_the_command_saves_a_booster_beside_the_model(cli):
    cli("fit", "train.csv", "--target", "y", "--models", "glm")
    done = cli("distill", "train.tabmill", "train.csv", "--set", "boost.n_estimators=3")
    assert "was distilled from a model whose held-out log_loss" in done.stderr
    assert tabmill.load(cli.folder / "train.distilled.tabmill").rounds == 3
    refused = cli("distill", "train.tabmill", "train.csv", "-o", "train.tabmill", status=2)
    assert "also an input" in refused.stderr
