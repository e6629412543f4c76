"""Finding a time or an entity, and serving later rows and new entities."""

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from conftest import codes, customers, explained_score, roles
from dependent_tables import covered, growing, search, visits

import tabmill

SALES = growing(600)
PAST, FUTURE = SALES[:1500], SALES[1500:]
KNOWN, NEW = visits(), visits(300, first=10_000, seed=1)


def labelled(frame):
    return frame.assign(who="c" + frame.who.astype(str))


def found(model):
    dependence = model.dependence or {}
    return dependence.get("time"), dependence.get("entity")


@pytest.fixture(scope="module")
def timed():
    return search(PAST)


def test_the_first_score_is_on_later_rows_and_holds_there(timed):
    later, shuffled = timed.leaderboard[:2]
    assert (later["rows"], shuffled["rows"]) == ("later", "like_training")
    assert later["score"] > shuffled["score"]
    assert 0.7 < timed.evaluate(FUTURE)["rmse"] / later["score"] < 1.4
    assert covered(timed, FUTURE) > 0.88
    assert found(timed) == ("day", None)
    assert "dependent_rows" in codes(timed)


def test_a_trend_serves_later_rows_and_earlier_ones_keep_the_shuffled_model(timed):
    plain = search(PAST, independent_rows=True)
    assert plain.dependence is None
    assert timed.evaluate(FUTURE)["rmse"] < 0.6 * plain.evaluate(FUTURE)["rmse"]
    assert covered(plain, FUTURE) < 0.7
    assert np.array_equal(timed.predict(PAST), plain.predict(PAST))
    assert np.array_equal(timed.predict_interval(PAST), plain.predict_interval(PAST))
    assert np.array_equal(timed.oof, plain.oof)


@pytest.mark.filterwarnings("ignore::tabmill.TabmillWarning")
def test_intervals_widen_with_the_distance_and_the_trend_is_bounded(timed):
    weeks = np.array([1, 10, 50, 200, 5000, 10_000])
    rows = pd.DataFrame({"shop": "a", "day": PAST.day.max() + pd.to_timedelta(weeks, "W"), "x": 0})
    assert (np.diff(np.ptp(timed.predict_interval(rows), axis=1)) > 0).all()
    assert timed.predict(rows).max() < 1.5 * PAST.y[PAST.shop == "a"].max()


@pytest.mark.filterwarnings("ignore::tabmill.TabmillWarning")
def test_intervals_and_label_sets_hold_for_rows_whose_time_is_missing(timed):
    undated = PAST.assign(day=pd.NaT)
    assert covered(pickle.loads(pickle.dumps(timed)), undated) > 0.88
    is_high = PAST.y > PAST.groupby("shop").y.transform(lambda y: y.quantile(0.75))
    classifier = search(PAST.assign(y=is_high), order_by="day")
    sets = classifier.predict_set(undated)
    assert sets[np.arange(len(PAST)), is_high.astype(int)].mean() > 0.88


TIMES = {
    "years": lambda day: 2000 + (day - day.min()).dt.days / 12,
    "digits": lambda day: day.dt.strftime("%Y%m%d").astype(int),
    "unix": lambda day: (day - pd.Timestamp(0)).dt.total_seconds(),
    "counter": lambda day: (day - day.min()).dt.days,
}


def exported(model, frame, path):
    model.export(path)
    session = onnxruntime.InferenceSession(path)
    kinds = {port.name: object if "string" in port.type else float for port in session.get_inputs()}
    inputs = {name: frame[[name]].to_numpy(kind) for name, kind in kinds.items()}
    return session.run(["prediction"], inputs)[0].ravel()


@pytest.mark.slow
@pytest.mark.parametrize("write", TIMES.values(), ids=TIMES)
def test_a_time_of_numbers_is_found_and_every_route_gives_one_answer(write, tmp_path):
    frame = SALES.assign(day=write(SALES.day)).rename(columns={"day": "v"})
    model = search(frame[:1500], exportable=True)
    assert found(model) == ("v", None)
    rows = frame[1400:]
    predicted = model.predict(rows)
    assert model.evaluate(frame[1500:])["rmse"] < 4.5
    assert model.predict(rows.iloc[-1].drop("y").to_dict()) == predicted[-1]
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(rows), predicted)
    assert explained_score(model.explain(rows)) == pytest.approx(predicted)
    assert exported(model, rows, tmp_path / "m.onnx") == pytest.approx(predicted)


@pytest.mark.parametrize("write", [labelled, lambda frame: frame], ids=["text", "numbers"])
def test_an_entity_is_found_and_a_new_one_gets_an_honest_interval(write, tmp_path):
    known, new = write(KNOWN), write(NEW)
    model = search(known.sample(frac=1, random_state=0))
    assert found(model) == (None, "who")
    assert model.leaderboard[0]["rows"] == "new_entities"
    assert 0.85 < model.evaluate(new)["rmse"] / model.leaderboard[0]["score"] < 1.15
    assert 0.85 < covered(model, new) < 0.95
    widths = [np.ptp(model.predict_interval(rows), axis=1).mean() for rows in (known, new)]
    assert widths[0] < 0.9 * widths[1]
    both = pd.concat([known[:20], new[:20]])
    assert explained_score(model.explain(both)) == pytest.approx(model.predict(both))
    assert exported(model, both, tmp_path / "m.onnx") == pytest.approx(model.predict(both))


def test_probabilities_and_label_sets_hold_for_new_entities():
    known, new = (labelled(rows).assign(y=rows.y > 0.7) for rows in (visits(600), NEW))
    model, plain = search(known), search(known, independent_rows=True)
    claimed, real = model.leaderboard[0]["scores"], model.evaluate(new)
    assert real["roc_auc"] == pytest.approx(claimed["roc_auc"], abs=0.04)
    assert plain.leaderboard[0]["scores"]["roc_auc"] > real["roc_auc"] + 0.04
    assert real["log_loss"] == pytest.approx(claimed["log_loss"], rel=0.1)
    assert model.predict_set(new)[np.arange(len(new)), new.y.astype(int)].mean() > 0.87


@pytest.mark.parametrize("seed", range(4))
def test_independent_rows_with_dates_labels_and_regions_have_no_dependence(seed):
    random = np.random.default_rng(seed)
    frame = customers(1500, seed).assign(
        day=pd.date_range("2020-01-01", periods=1500),
        year=random.integers(2000, 2020, 1500),
        customer=random.integers(0, 300, 1500),
        region=random.integers(0, 20, 1500),
    )
    y = frame.age**2 / 500 + random.normal(0, 3, 20)[frame.region] + random.normal(size=1500)
    assert search(frame.assign(region="r" + frame.region.astype(str), y=y)).dependence is None


@pytest.mark.parametrize("column", ["age", "y"])
def test_a_table_that_is_sorted_by_a_quantity_or_its_target_is_not_in_time_order(column):
    frame = customers(1500)
    frame["y"] = frame.age + np.random.default_rng(0).normal(0, 5, 1500)
    assert search(frame.sort_values(column)).dependence is None


def test_the_order_of_the_rows_can_be_the_time():
    random = np.random.default_rng(0)
    walks = random.normal(size=(1200, 3)).cumsum(axis=0)
    frame = pd.DataFrame({"a": walks[:, 0], "b": walks[:, 1], "y": walks[:, 2]})
    frame.y += random.normal(0, 1, 1200)
    model, plain = search(frame), search(frame, independent_rows=True)
    assert model.dependence["follows_row_order"]
    assert model.leaderboard[0]["score"] > 1.5 * plain.leaderboard[0]["score"]
    assert np.array_equal(model.predict(frame), plain.predict(frame))
    assert np.ptp(model.predict_interval(frame[:1])) > np.ptp(plain.predict_interval(frame[:1]))


@pytest.mark.slow
def test_order_by_with_a_group_keeps_the_group_as_a_feature():
    for options in ({}, {"models": "boost"}):
        model = search(PAST, order_by="day", group="shop", **options)
        assert roles(model)["shop"] == "categorical"
        assert model.evaluate(FUTURE)["r2"] > 0.8
    assert roles(search(PAST, order_by="day", group="shop", drop="shop")).get("shop") is None
    apart = search(PAST.drop(columns="shop"), order_by="day", group=PAST.shop.to_numpy())
    assert len(apart.predict(FUTURE.drop(columns="shop"))) == len(FUTURE)


@pytest.mark.parametrize("options", [{"cv": 3}, {"group": "shop"}, {"models": "boost"}], ids=str)
def test_given_folds_and_a_single_learner_are_left_alone(options):
    assert search(PAST, **options).dependence is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "options"),
    [
        (lambda y: np.random.default_rng(0).poisson(y / 5), {"loss": "poisson"}),
        (lambda y: y, {"quantiles": [0.1, 0.5, 0.9]}),
        (lambda y: y > 110, {"metric": "f1"}),
        (lambda y: pd.qcut(y, 3, labels=False), {}),
    ],
    ids=["poisson", "quantiles", "binary", "multiclass"],
)
def test_other_tasks_get_a_model_for_later_rows(target, options):
    frame = SALES.assign(y=target(SALES.y))
    model = search(frame[:1500], order_by="day", **options)
    later = frame[1500:]
    assert model.leaderboard[0]["rows"] == "later"
    assert np.isfinite(model.predict_raw(later)).all()
    if model.task != "regression" or "loss" in options:
        assert explained_score(model.explain(later[:5])) == pytest.approx(
            model.predict_raw(later[:5])
        )
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(later), model.predict(later))


@pytest.mark.slow
def test_every_family_takes_part_and_threads_change_nothing():
    params = {"boost.n_estimators": 30, "mlp.epochs": 5, "gp.max_iter": 2, "forest.n_estimators": 9}
    one, two = (tabmill.fit(PAST[:450], "y", params=params, n_jobs=n) for n in (1, 2))
    assert one.fingerprint == two.fingerprint
    later = {entry["family"] for entry in one.leaderboard if entry["rows"] == "later"}
    assert later >= {"boost", "mlp", "gp", "forest"}


def test_a_transparent_model_is_scored_on_the_cautious_folds():
    model = tabmill.fit(labelled(KNOWN), "y", transparent=True, models="glm")
    assert found(model) == (None, "who")
    assert model.leaderboard[0]["score"] > 1.7


@pytest.mark.slow
def test_the_plan_the_json_and_the_report_show_both_scores(auto):
    PAST.to_csv(auto.folder / "t.csv", index=False)
    done = auto("fit", "t.csv", "--target=y", "--effort=fast", "--report=r.html", "--verbose")
    assert 'plan: rows that are close in "day" are correlated' in done.stderr
    assert done.stdout.index("later rows") < done.stdout.index("rows like training")
    facts = auto.json("inspect", "t.tabmill")
    assert [entry["rows"] for entry in facts["leaderboard"][:2]] == ["later", "like_training"]
    page = (auto.folder / "r.html").read_text()
    for text in (
        "Actual and predicted over time",
        "Error by horizon",
        "rmse on rows like training",
    ):
        assert text in page


def test_later_times_are_no_drift_and_strict_gives_drift_a_status(timed, cli):
    timed.save(cli.folder / "m.tabmill")
    FUTURE.to_csv(cli.folder / "later.csv", index=False)
    FUTURE.assign(x=FUTURE.x + 3).to_csv(cli.folder / "moved.csv", index=False)
    cli("check", "later.csv", "--model=m.tabmill", "--strict")
    cli("check", "moved.csv", "--model=m.tabmill")
    assert (
        '"x" has drifted'
        in cli("check", "moved.csv", "--model=m.tabmill", "--strict", status=4).stderr
    )
    assert timed.check(PAST.assign(day=PAST.day - pd.Timedelta(days=900)))["day"]["drifted"]
    assert not search(PAST, models="boost").check(FUTURE)["day"]["drifted"]


def test_a_row_that_is_both_later_and_new_keeps_the_trend():
    def orders(first_day, days, first_customer, seed):
        rows = labelled(visits(first=first_customer, seed=seed))
        step = first_day + np.random.default_rng(seed).integers(0, days, len(rows))
        return rows.assign(day=PAST.day[0] + pd.to_timedelta(step, "D"), y=rows.y + 0.1 * step)

    model, new = search(orders(0, 600, 0, 0)), orders(600, 120, 1000, 1)
    assert found(model) == ("day", "who")
    assert abs((new.y - model.predict(new)).mean()) < 3
    assert covered(model, new) > 0.85


@pytest.mark.slow
@pytest.mark.parametrize("year", [1900, 2099])
def test_one_mistyped_year_does_not_move_the_training_period(timed, year):
    model = search(PAST.assign(day=PAST.day.mask(PAST.index == 700, pd.Timestamp(year, 1, 1))))
    assert "outlying_times" in codes(model)
    assert model.evaluate(FUTURE)["rmse"] < 1.3 * timed.evaluate(FUTURE)["rmse"]


def test_numbers_in_a_table_that_is_sorted_by_its_target_are_no_entity():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"age": random.integers(15, 45, 400), "y": random.normal(size=400)})
    assert search(frame.sort_values("y")).dependence is None


def test_identifiers_in_the_order_of_the_outcome_are_an_entity_and_no_time():
    rank = KNOWN.groupby("who").y.transform("mean").rank(method="dense")
    model = search(KNOWN.drop(columns="who").assign(id=rank).sort_values("id"))
    assert found(model) == (None, "id")
    assert model.leaderboard[0]["score"] > 1.7


def test_a_panel_of_the_same_few_entities_leads_with_later_rows():
    random = np.random.default_rng(0)
    state, year = np.divmod(np.arange(600), 15)
    y = random.normal(0, 20, 40)[state] + 2 * year + random.normal(size=600)
    model = search(pd.DataFrame({"state": [f"s{n}" for n in state], "year": 2000 + year, "y": y}))
    assert [entry["rows"] for entry in model.leaderboard[:2]] == ["later", "new_entities"]


def test_an_entity_is_found_beside_a_far_stronger_column():
    age = np.tile(range(6), len(KNOWN) // 6)
    assert found(search(KNOWN.assign(age=age, y=KNOWN.y + 8 * age))) == (None, "who")
