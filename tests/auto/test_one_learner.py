"""One learner is a search of one trial, with the search's features and its care for duplicates."""

import numpy as np
import pandas as pd
import pytest
from conftest import codes, customers, explained_score, quick_fit, roles
from sklearn.model_selection import TimeSeriesSplit
from small_models import GENERAL, SMALL, fit

import tabmill

WORDS = [f"word{first}{second}" for first in "abcdef" for second in "abcdef"]


def visits(start="2020-01-01", days=400):
    """A target that is 10 higher at weekends, which no split on the date itself can tell."""
    day = pd.date_range(start, periods=days)
    noise = np.random.default_rng(0).normal(size=(2, days))
    return pd.DataFrame({"day": day, "x": noise[0], "y": 10.0 * (day.day_of_week > 4) + noise[1]})


def reviews(rows=200, seed=0):
    random = np.random.default_rng(seed)
    y = random.integers(0, 2, rows)
    text = [" ".join([*random.choice(WORDS, 6), ["bad", "good"][label]]) for label in y]
    return pd.DataFrame({"text": text, "x": random.normal(size=rows), "y": y})


def noise_twice(rows=300):
    """Pure noise in which every row has a copy."""
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, 5)), columns=[*"abcd", "y"])
    return pd.concat([frame, frame], ignore_index=True)


def rmse(model, frame):
    return np.sqrt(np.mean((model.predict(frame) - frame.y) ** 2))


@pytest.mark.filterwarnings("ignore::tabmill.TabmillWarning")
@pytest.mark.parametrize("family", ["boost", "forest", "mlp"])
def test_one_learner_learns_the_calendar(family, tmp_path):
    params = {"mlp": {"epochs": 60, "width": 32}} if family == "mlp" else {}
    model = tabmill.fit(visits(), "y", models=family, params=params)
    later = visits("2021-02-10", 70)
    assert rmse(model, later) < 0.5 * later.y.std()
    assert [entry["family"] for entry in model.leaderboard] == [family]

    model.save(tmp_path / "model.tabmill")
    loaded = tabmill.load(tmp_path / "model.tabmill")
    assert loaded.fingerprint == model.fingerprint
    np.testing.assert_array_equal(loaded.predict(later), model.predict(later))


@pytest.mark.parametrize("family", ["boost", "forest"])
def test_one_learner_reads_text(family):
    model = fit(family, reviews())
    new = reviews(seed=1)
    assert roles(model)["text"] == "text"
    assert (model.predict(new) == new.y).mean() > 0.9


@pytest.mark.parametrize("table", [visits, reviews])
def test_generated_features_are_explained_as_their_columns(table):
    frame = table()
    model = fit("boost", frame)
    explanation = model.explain(frame[:20])
    assert explanation.values.shape == (20, 2)
    assert explained_score(explanation) == pytest.approx(model.predict_raw(frame[:20]), abs=1e-6)
    assert explanation.importance[frame.columns[0]] > 0.8
    assert sum(explanation.importance.values()) == pytest.approx(1)


def test_a_booster_with_generated_features_is_still_a_booster():
    frame = visits()
    X, y = frame.drop(columns="y"), frame.y
    booster = tabmill.BoostRegressor(n_estimators=10, early_stopping=False).fit(X, y)
    stages = list(booster.staged_predict(X))
    assert len(stages) == 10
    assert stages[-1] == pytest.approx(booster.predict(X))
    assert booster.apply(X).shape[:2] == (400, 10)
    assert "weekday(day)" in booster.model_.dump()
    assert booster.model_.binning.transform(X).shape == (400, 2)


@pytest.mark.parametrize("table", [visits, reviews])
def test_a_warm_start_keeps_the_generated_features(table):
    def rounds(count, **options):
        params = {"n_estimators": count, "early_stopping": False, "learning_rate": 0.1}
        return tabmill.fit(table(), "y", models="boost", params={"boost": params}, **options)

    continued = rounds(5, init_model=rounds(5))
    assert continued.predict_raw(table()) == pytest.approx(rounds(10).predict_raw(table()), abs=0.1)


@pytest.mark.parametrize("family", ["boost", "forest"])
def test_generated_features_do_not_escape_interaction_constraints(family):
    frame = visits().assign(y=lambda table: table.y * np.sign(table.x))
    params = {family: {"n_estimators": 30, "interaction_cst": [["day"]]}}
    for effort in ["fast", "balanced"]:
        model = tabmill.fit(frame, "y", models=family, effort=effort, params=params)
        effect_of_x = model.predict(frame.assign(x=1.0)) - model.predict(frame.assign(x=-1.0))
        assert np.ptp(effect_of_x) < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("family", ["boost", "forest", "gp"])
def test_duplicate_rows_do_not_flatter_the_score_of_one_learner(family):
    frame = noise_twice()
    model = tabmill.fit(frame, "y", models=family)
    (note,) = (note for note in model.notes if note["code"] == "duplicate_rows")
    assert "kept in one fold" in note["message"]
    scored = ~np.isnan(model.oof)
    assert (scored[:300] == scored[300:]).all()
    assert model.leaderboard[0]["score"] > 0.95 * frame.y[scored].std()


@pytest.mark.parametrize("table", [visits, reviews, noise_twice])
def test_a_memory_budget_does_not_change_the_model(table):
    assert fit("boost", table(), memory="1MB").fingerprint == fit("boost", table()).fingerprint


@pytest.mark.parametrize("family", GENERAL[:-1])
def test_a_time_limit_that_is_not_reached_does_not_change_the_model(family):
    frame = customers(200)
    limited = fit(family, frame, time_limit="1h")
    assert limited.fingerprint == fit(family, frame).fingerprint
    assert "time_limit" not in codes(limited)


@pytest.mark.parametrize("options", [{"order_by": "day"}, {"cv": TimeSeriesSplit(2)}])
def test_splits_in_time_leave_one_learner_as_it_is(options):
    model = fit("boost", visits(), **options)
    assert [entry["name"] for entry in model.leaderboard] == ["boost"]
    assert model.rounds <= SMALL["boost"]["n_estimators"]
    assert np.isnan(model.oof[:100]).all()
    assert np.corrcoef(model.oof[-100:], visits().y[-100:])[0, 1] > 0.9


@pytest.mark.parametrize("family", ["boost", "tsetlin"])
@pytest.mark.parametrize("words", [("no", "yes"), ("N", "Y"), (False, True)])
def test_a_warm_start_learns_a_third_answer_in_a_column_of_yes_and_no(family, words):
    def answers(kinds, rows=600):
        kind = np.arange(rows) % kinds
        answer = np.array([*map(str, words), "maybe"])[kind]
        return pd.DataFrame({"answer": answer, "x": np.arange(rows) % 7, "y": kind == 1})

    options = {"models": family, "params": {family: SMALL[family] | {"early_stopping": False}}}
    if family == "tsetlin":
        options["params"][family]["epochs"] = 30
    first = tabmill.fit(answers(2), "y", **options)
    new = answers(3)
    for learns_maybe in [False, True]:
        new.loc[new.answer == "maybe", "y"] = learns_maybe
        model = tabmill.fit(new, "y", init_model=first, **options)
        assert (model.predict(new) == new.y).all()


def test_the_only_row_of_a_class_is_not_held_out_when_duplicates_are_grouped():
    frame = noise_twice().assign(y=lambda table: np.where(table.a > 0, "high", "low"))
    frame.loc[len(frame)] = [9, 9, 9, 9, "rare"]
    model = fit("boost", frame)
    assert "duplicate_rows" in codes(model)
    assert np.isnan(model.oof[-1]).all()
    assert not np.isnan(model.oof[:-1]).any()


def test_more_folds_than_different_rows_split_the_duplicates_and_say_so():
    frame = noise_twice(40)[:41]
    (note,) = (n for n in fit("glm", frame, cv=41).notes if n["code"] == "duplicate_rows")
    assert "optimistic" in note["message"]


def test_a_table_too_small_for_a_search_gives_a_transparent_model_or_refuses_text():
    assert "weekday" not in str(
        tabmill.fit(visits(days=15), "y", models="glm,additive").explain().terms
    )
    for family in ["glm", "gp"]:
        with pytest.raises(tabmill.DataError, match="too few rows or groups to learn from text"):
            tabmill.fit(reviews(15), "y", models=family, roles={"text": "text"})


def test_a_rare_one_of_several_targets_is_validated_on_its_own_rows():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(21_000, 3)), columns=["x", "common", "rare"])
    frame.loc[60:, "rare"] = np.nan
    model = tabmill.fit(frame, ["common", "rare"], models="glm")
    assert not np.isnan(model.oof[:60]).all(axis=1).any()


def test_constraints_cannot_be_added_to_a_model_with_generated_features():
    params = {"boost.interaction_cst": [["day"]]}
    with pytest.raises(tabmill.ParameterError, match="Give the constraints in the first fit"):
        tabmill.fit(visits(), "y", init_model=fit("boost", visits()), params=params)


def test_a_learner_that_cannot_save_its_progress_says_so(tmp_path):
    assert "no_snapshot" in codes(fit("boost", visits(), order_by="day", checkpoint=tmp_path / "a"))
    assert "no_snapshot" not in codes(fit("boost", visits(), checkpoint=tmp_path / "b"))


def test_one_common_row_does_not_hide_the_other_duplicates():
    frame = noise_twice(100)
    frame = pd.concat([frame, frame.iloc[[0] * 10]], ignore_index=True)
    model = fit("boost", frame)
    (note,) = (note for note in model.notes if note["code"] == "duplicate_rows")
    assert note["count"] == 99
    assert model.leaderboard[0]["score"] > 0.9 * frame.y.std()


def test_outer_spaces_of_a_text_do_not_change_its_prediction(tmp_path):
    random = np.random.default_rng(0)
    words = random.integers(3, 9, 400)
    notes = [" ".join(f"w{word}" for word in random.integers(10, 60, count)) for count in words]
    frame = pd.DataFrame({"note": notes, "y": words + random.normal(0, 0.1, 400)})
    model = quick_fit(frame)
    padded = frame.assign(note=frame.note + " " * 9)
    padded.to_csv(tmp_path / "padded.csv", index=False)
    assert np.ptp(model.predict(frame)) > 2
    assert np.array_equal(model.predict(padded), model.predict(tmp_path / "padded.csv"))


def test_a_month_that_never_recurs_does_not_make_later_rows_look_early():
    days = pd.date_range("2024-03-01", periods=300)
    model = quick_fit(pd.DataFrame({"day": days, "y": np.arange(300.0)}))
    later = model.predict(pd.DataFrame({"day": pd.to_datetime(["2025-01-10", "2025-04-11"])}))
    assert later.min() > model.predict(pd.DataFrame({"day": days[[270]]}))
