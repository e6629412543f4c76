"""Forecasts of series: their steps, their tables and their honesty."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from conftest import codes, explained_score
from dependent_tables import growing, search

import tabmill

SALES = growing(214)
PLAIN = SALES.drop(columns="x")
END = SALES.day[599]


def forecaster(frame, horizon=7, series="shop", **options):
    return search(frame, horizon=horizon, series=series, **options)


def joined(forecast, actual):
    return actual.merge(forecast.astype({"day": actual.day.dtype}), on=["shop", "day"])


def rmse(rows):
    return np.sqrt(((rows.y - rows.prediction) ** 2).mean())


@pytest.fixture(scope="module")
def model():
    return forecaster(PLAIN[:600], 14)


def test_it_gives_the_next_steps_of_each_series(model):
    forecast = model.forecast()
    assert list(forecast) == ["shop", "day", "prediction", "lower", "upper"]
    rows = joined(forecast, PLAIN[600:])
    assert len(rows) == len(forecast) == 42
    # The noise that no forecast can know has a standard deviation of 3.6.
    assert rmse(rows) < 4.5
    assert rows.y.between(rows.lower, rows.upper).mean() > 0.8
    scores = {
        entry["name"]: entry["score"]
        for entry in reversed(model.leaderboard)
        if entry["rows"] == "later"
    }
    assert scores["ensemble"] < 0.85 * scores["seasonal_naive"]
    assert "stores_training_rows" in codes(model)
    assert model.dependence["step"] == "1 day"


def test_predict_explain_and_a_loaded_model_agree_with_the_forecast(model):
    forecast = model.forecast()
    rows = forecast[["shop", "day"]]
    assert np.array_equal(model.predict(rows), forecast.prediction)
    assert np.array_equal(model.predict_interval(rows), forecast[["lower", "upper"]])
    assert model.predict(rows.iloc[20].to_dict()) == forecast.prediction[20]
    assert explained_score(model.explain(rows)) == pytest.approx(forecast.prediction)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(model)).forecast(), forecast)
    assert model.evaluate(PLAIN[:600])["r2"] > 0.95


@pytest.mark.slow
def test_a_random_walk_shows_that_no_lag_is_too_near():
    walks = np.random.default_rng(0).normal(size=(60, 109)).cumsum(axis=1)
    frame = pd.DataFrame({"shop": np.repeat(range(60), 109), "day": np.tile(range(109), 60)})
    frame["y"] = walks.ravel()
    model = forecaster(frame[frame.day < 100], 9, order_by="day")
    # Over steps 1 to 9 the best possible RMSE is the root of 5.
    assert 0.93 < model.leaderboard[0]["score"] / 5**0.5 < 1.15
    rows = joined(model.forecast(), frame)
    assert 0.82 < rows.y.between(rows.lower, rows.upper).mean() < 0.97
    widths = (rows.upper - rows.lower).groupby(rows.day).mean()
    assert widths.is_monotonic_increasing
    assert widths.iloc[-1] > 2 * widths.iloc[0]


def test_newer_history_moves_the_forecast_on(model):
    newer = PLAIN[600:621].assign(y=lambda rows: rows.y + 30 * (rows.shop == "b"))
    before, after = model.forecast(), model.forecast(newer)
    assert after.day.min() == END + pd.Timedelta(days=8)
    change = after.groupby("shop").prediction.mean() - before.groupby("shop").prediction.mean()
    assert change["b"] > 15 > abs(change["a"])
    pd.testing.assert_frame_equal(model.forecast(PLAIN[:600]), before)


def test_new_and_short_series_and_missing_steps_work():
    frame = PLAIN[:600].sample(frac=0.85, random_state=0)
    frame = pd.concat([frame, pd.DataFrame({"shop": ["d"], "day": [END], "y": [500.0]})])
    model = forecaster(frame)
    days = pd.date_range(end=END, periods=3)
    table = pd.DataFrame({"shop": [*"eee", "f"], "day": [*days, END], "y": [9, 11, 10, None]})
    with pytest.warns(tabmill.TabmillWarning, match="1 series had no past value"):
        forecast = model.forecast(table)
    means = forecast.groupby("shop")[["prediction", "lower", "upper"]].mean()
    assert forecast.groupby("shop").size().to_dict() == dict.fromkeys("abcdef", 7)
    assert means.prediction[["d", "e"]].tolist() == pytest.approx([500, 10], rel=0.15)
    assert means.upper["f"] - means.lower["f"] > 3 * (means.upper["a"] - means.lower["a"])
    assert rmse(joined(forecast, PLAIN[600:])) < 5.5


@pytest.mark.slow
def test_columns_that_are_known_ahead_are_used_if_they_are_given():
    model = forecaster(SALES[:600], 14)
    assert model.dependence["known_ahead"] == ["x"]
    assert [entry["rows"] for entry in model.leaderboard[:2]] == ["later_from_history", "later"]
    given = model.forecast(SALES[600:].drop(columns="y"))
    with pytest.warns(tabmill.TabmillWarning, match="from the history alone"):
        alone = model.forecast()
    assert rmse(joined(given, SALES)) < 0.8 * rmse(joined(alone, SALES))
    assert (given.upper - given.lower).mean() < (alone.upper - alone.lower).mean()


TIMES = {
    "month ends": pd.date_range("2015-01-31", periods=64, freq="ME"),
    "quarters": pd.date_range("2001-01-01", periods=64, freq="QS"),
    "weeks": pd.date_range("2022-01-02", periods=64, freq="W"),
    "weekdays": pd.date_range("2024-01-01", periods=64, freq="B"),
    "hours across daylight saving": pd.date_range(
        end="2024-03-31 04:00", periods=64, freq="h", tz="Europe/Paris"
    ),
    "days across daylight saving": pd.date_range(end="2024-04-02", periods=64, tz="Europe/Paris"),
    "six days a week": pd.bdate_range("2024-01-01", periods=64, freq="C", weekmask="1111110"),
    "years": pd.Index(range(1950, 2014)),
    "digits": pd.Index(
        pd.date_range(end="2024-02-01", periods=64, freq="MS").strftime("%Y%m").astype(int)
    ),
}


@pytest.mark.parametrize("times", TIMES.values(), ids=TIMES)
def test_the_step_is_inferred(times):
    frame = pd.DataFrame({"t": times[:60], "y": np.random.default_rng(0).normal(size=60)})
    assert forecaster(frame, 4, None).forecast().t.tolist() == times[60:].tolist()


def test_two_columns_name_a_series_and_counts_stay_non_negative():
    frame = pd.concat([PLAIN[:300].assign(item=item) for item in (7, 8)])
    frame["y"] = np.random.default_rng(0).poisson(0.4, len(frame))
    forecast = forecaster(frame, 3, ["shop", "item"]).forecast()
    assert forecast.groupby(["shop", "item"]).size().tolist() == [3] * 6
    assert set(forecast["item"]) == {7, 8}
    assert forecast.lower.min() >= 0


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (PLAIN, {"series": None}, "rows 1 and 2: one series has the time 2023-01-02 twice"),
        (PLAIN.drop(columns="day"), {}, "no column has dates or years"),
        (PLAIN.assign(due=PLAIN.day), {}, 'any of "day", "due"'),
        (PLAIN.assign(shop=PLAIN.shop.mask(PLAIN.index == 4)), {}, "row 5: the series is missing"),
        (
            PLAIN.assign(day=PLAIN.day + pd.to_timedelta(12 * (PLAIN.index == 9), "h")),
            {},
            "regular steps",
        ),
        (PLAIN, {"horizon": 300}, "too few to test a horizon of 300"),
        (PLAIN, {"horizon": None}, "no horizon"),
        (PLAIN, {"horizon": 0}, "the horizon is 0"),
        (PLAIN, {"loss": "poisson"}, "cannot take the loss poisson"),
        (PLAIN, {"cv": 3}, "cannot take cv"),
        (PLAIN, {"series": "y"}, "as the target and as a series"),
    ],
)
def test_what_cannot_be_forecast_is_refused_with_its_cause(frame, options, message):
    with pytest.raises(tabmill.TabmillError, match=message):
        forecaster(frame, **options)


def test_a_bad_table_or_model_is_refused_at_the_forecast(model):
    newer = PLAIN[600:606]
    for table, message in [
        (pd.concat([newer, newer]), "twice"),
        (newer.assign(day=newer.day + pd.Timedelta(hours=12)), "between two steps"),
        (newer.assign(y="many"), "not a finite number"),
        (newer.drop(columns="day"), '"day"'),
    ]:
        with pytest.raises(tabmill.DataError, match=message):
            model.forecast(table)
    with pytest.raises(tabmill.ParameterError, match="does not forecast"):
        search(PLAIN, models="boost").forecast()


def test_the_command_gives_the_same_forecast(model, auto):
    model.save(auto.folder / "m.tabmill")
    PLAIN[600:621].to_csv(auto.folder / "newer.csv", index=False)
    text = auto("forecast", "m.tabmill", "newer.csv", "--interval=0.5").stdout
    assert text.splitlines()[1].startswith("a,2023-07-28,")
    expected = model.forecast(PLAIN[600:621], level=0.5)
    found = pd.read_csv(io.StringIO(text), parse_dates=["day"])
    pd.testing.assert_frame_equal(found, expected, check_dtype=False)
    assert auto.json("forecast", "m.tabmill", "-o", "next.parquet")["rows"] == 42
    assert (
        pd.read_parquet(auto.folder / "next.parquet").day.tolist() == model.forecast().day.tolist()
    )


@pytest.mark.slow
def test_a_large_and_rare_effect_that_is_known_ahead_is_forecast_whole():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"shop": np.repeat(range(8), 300), "day": np.tile(range(300), 8)})
    frame["sale"] = (random.random(len(frame)) < 0.04) | (frame.day == 296)
    frame["y"] = 100 + 100 * frame.sale + random.normal(0, 3, len(frame))
    model = forecaster(frame[frame.day < 293], order_by="day")
    rows = joined(model.forecast(frame[frame.day >= 293].drop(columns="y")), frame)
    assert rows.prediction[rows.sale].mean() == pytest.approx(200, rel=0.07)
    assert rows.y.between(rows.lower, rows.upper)[rows.sale].mean() > 0.7


def test_the_level_of_a_series_is_explained_by_its_key(model):
    values = model.explain(model.forecast()[["shop", "day"]]).values
    assert values[-1, 0] - values[0, 0] == pytest.approx(80, abs=8)


def test_a_table_that_has_no_effect_gets_a_note(model):
    with pytest.warns(tabmill.TabmillWarning, match='neither the column "y"'):
        model.forecast(PLAIN[600:].rename(columns={"y": "sold"}))
    with pytest.warns(tabmill.TabmillWarning, match="beyond the horizon"):
        model.forecast(PLAIN[600:].assign(day=lambda rows: rows.day + pd.Timedelta(days=9), y=None))
    assert model.forecast(PLAIN[600:].assign(y=-100.0)).prediction.max() < 0


def test_twice_a_month_is_no_regular_step():
    days = [pd.Timestamp(2020 + m // 12, 1 + m % 12, day) for m in range(36) for day in (1, 15)]
    with pytest.raises(tabmill.DataError, match="regular steps"):
        forecaster(pd.DataFrame({"day": days, "y": range(72)}), 4, None)


def test_a_typed_file_keeps_the_zone(auto):
    days = TIMES["days across daylight saving"]
    frame = pd.DataFrame({"t": days[:60], "y": np.arange(60.0)})
    forecaster(frame, 4, None).save(auto.folder / "m.tabmill")
    auto("forecast", "m.tabmill", "-o", "next.parquet")
    assert pd.read_parquet(auto.folder / "next.parquet").t.tolist() == days[60:].tolist()
