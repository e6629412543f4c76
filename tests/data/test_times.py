"""Local clocks, short years, and the many ways to write a date or a duration."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from conftest import codes, quick_fit, roles

import tabmill

ZONE = "America/New_York"


def hourly(start, days, rows):
    hours = np.random.default_rng(0).integers(0, days * 24, rows)
    when = (pd.Timestamp(start, tz="UTC") + pd.to_timedelta(hours, "h")).tz_convert(ZONE)
    return pd.DataFrame({"when": when, "y": 10.0 * when.hour.isin([8, 17])})


def search(data):
    params = {"boost": {"n_estimators": 40, "learning_rate": 0.5, "split_noise": 0}}
    return tabmill.fit(
        data, "y", task="regression", models="boost,glm", effort="fast", cv=2, params=params
    )


WINTER, SUMMER = hourly("2023-11-10", 110, 600), hourly("2024-03-15", 60, 200)


def saved(write):
    def convert(frame, path):
        write(frame, path)
        return path

    return convert


FORMS = {
    "pandas": lambda frame, _: frame,
    "polars": lambda frame, _: pl.from_pandas(frame),
    "objects": lambda frame, _: frame.to_dict("records"),
    "batches": lambda frame, _: tabmill.Dataset.from_batches([frame[:150], frame[150:]]),
    "parquet": saved(lambda frame, path: frame.to_parquet(path, row_group_size=70)),
    "offsets": saved(lambda frame, path: frame.to_csv(path, index=False)),
    "abbreviations": saved(
        lambda frame, path: frame.to_csv(path, index=False, date_format="%a %b %d %H:%M:%S %Z %Y")
    ),
}


@pytest.mark.parametrize("convert", FORMS.values(), ids=FORMS)
def test_the_calendar_follows_the_local_clock(convert, tmp_path):
    model = search(convert(WINTER, tmp_path / "winter"))
    predicted = model.predict(convert(SUMMER, tmp_path / "summer"))
    assert ((predicted > 5) == (SUMMER.y > 5)).all()
    assert model.predict({"when": SUMMER.when[0]}) == predicted[0]


@pytest.mark.parametrize("form", ["pandas", "offsets"])
def test_the_same_instants_in_another_zone_predict_the_same(form, tmp_path):
    model = search(FORMS[form](pd.concat([WINTER, SUMMER]), tmp_path / "t"))
    later = hourly("2024-10-15", 25, 200)
    for zone in ("UTC", "Asia/Tokyo"):
        moved = later.assign(when=later.when.dt.tz_convert(zone))
        assert (model.predict(moved) == model.predict(later)).all()


def test_rows_of_several_places_keep_their_local_clocks():
    local = WINTER.when.dt.strftime("%Y-%m-%dT%H:%M:%S")
    frame = WINTER.assign(when=local + np.resize(["-05:00", "+01:00", "+09:00"], len(local)))
    assert np.abs(search(frame).predict(frame.assign(when=local + "+05:30")) - frame.y).max() < 1


@pytest.mark.parametrize("has_zone", [False, True])
def test_a_zone_on_one_side_only_keeps_the_hours_and_is_noted(has_zone):
    def with_zone(frame, is_zoned):
        return frame if is_zoned else frame.assign(when=frame.when.dt.tz_localize(None))

    model = search(with_zone(WINTER, has_zone))
    expected, other = model.predict(with_zone(SUMMER, has_zone)), with_zone(SUMMER, not has_zone)
    for data, rows in ((other, slice(None)), ({"when": other.when[0]}, slice(1))):
        with pytest.warns(tabmill.TabmillWarning, match="time zone"):
            assert (model.predict(data) == expected[rows]).all()


def written(folder, cells):
    pd.DataFrame({"c": cells, "y": range(len(cells))}).to_csv(folder / "t.csv", index=False)
    return folder / "t.csv"


def span(model):
    summary = model.schema["columns"][0]["summary"]
    return [pd.Timestamp(summary[end], unit="s") for end in ("min", "max")]


@pytest.mark.parametrize(
    ("first", "last", "is_noted"),
    [(1940, 2000, True), (1925, 2005, True), (1985, 2024, False), (1995, 2055, True)],
)
def test_short_years_stay_together(first, last, is_noted, tmp_path):
    model = quick_fit(written(tmp_path, [f"05/17/{y % 100:02}" for y in range(first, last + 1)]))
    assert [end.year for end in span(model)] == [first, last]
    assert ("two_digit_years" in codes(model)) == is_noted
    for year in (first, last):
        assert model.predict({"c": f"05/17/{year % 100:02}"}) == model.predict(
            {"c": f"{year}-05-17"}
        )


def test_short_years_at_predict_lie_near_those_of_training(tmp_path):
    model = quick_fit(written(tmp_path, [f"{year}-05-17" for year in range(1930, 2000)]))
    assert model.predict(written(tmp_path, ["17/05/48"])) == model.predict({"c": "1948-05-17"})


DAYS = pd.date_range("2023-01-01", periods=365)


@pytest.mark.parametrize(
    ("form", "expected"), [("%m/%d/%Y", "2023-06-02"), ("%m.%d.%Y", "2023-02-06")]
)
def test_a_dotted_date_has_the_day_first_unless_dotted_ones_had_not(form, expected, tmp_path):
    model = quick_fit(written(tmp_path, DAYS.strftime(form)))
    assert model.predict(written(tmp_path, ["02.06.2023"])) == model.predict({"c": expected})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2023-01-05 10:00:00 CET", "2023-01-05 09:00"),
        ("2023-07-05 10:00:00 Europe/Paris", "2023-07-05 08:00"),
        ("2023-07-05T10:00:00+02:00[Europe/Paris]", "2023-07-05 08:00"),
        ("2023-07-05 10:00:00 America/Chicago", "2023-07-05 15:00"),
        ("2023-01-05 10:00:00 +0100 CET", "2023-01-05 09:00"),
        ("2023-01-05 10:00:00 IST", "2023-01-05 10:00"),
        ("Thu Jan  5 10:00:00 2023", "2023-01-05 10:00"),
        ("Thu Jan 05 10:00:00 +0100 2023", "2023-01-05 09:00"),
        ("Thu Jan 05 2023 10:00:00 GMT+0100 (Central European Standard Time)", "2023-01-05 09:00"),
        ("05/Jan/2023:10:00:00 -0700", "2023-01-05 17:00"),
        ("2023年1月5日", "2023-01-05"),
        ("2023年01月05日(木) 14時05分", "2023-01-05 14:05"),
        ("2023년 1월 5일 오후 2:05", "2023-01-05 14:05"),
        ("2023Q2", "2023-04-01"),
        ("2023-05", "2023-05-01"),
        ("May 2023", "2023-05-01"),
    ],
)
def test_a_date_is_read_in_many_forms(text, expected, tmp_path):
    assert span(quick_fit(written(tmp_path, [text] * 12))) == [pd.Timestamp(expected)] * 2


def test_dates_in_an_unknown_form_are_noted(tmp_path):
    cells = [f"{day}. {month} 2024" for day in range(1, 29) for month in ("Mai", "Juli")]
    assert "unread_dates" in codes(quick_fit(written(tmp_path, cells * 2)))


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("-1 days +23:00:00", -3600), ("1 day, 2:00:00", 93600), ("26:00:00", 93600), ("PT90M", 5400)],
)
def test_a_duration_is_its_seconds(text, seconds, tmp_path):
    assert (
        quick_fit(written(tmp_path, [text] * 12)).schema["columns"][0]["summary"]["max"] == seconds
    )


STEPS = np.arange(120) % 40
PANDAS_COLUMNS = {
    **{freq: pd.period_range("1990-01-01", periods=40, freq=freq)[STEPS] for freq in "YQMWDh"},
    **{
        freq: pd.period_range("1990-01-01", periods=40, freq=freq)[STEPS]
        for freq in ("Q-MAR", "Y-JUN")
    },
    "durations": pd.to_timedelta((STEPS - 9) * 40_000.25, "s"),
    "whole days": pd.to_timedelta(STEPS, "D"),
    "categories of months": pd.Categorical(pd.period_range("2024", periods=40, freq="M")[STEPS]),
    "categories of durations": pd.Categorical(pd.to_timedelta(STEPS, "D")),
    "intervals": pd.cut(STEPS, 5),
}


@pytest.mark.parametrize("cells", PANDAS_COLUMNS.values(), ids=PANDAS_COLUMNS)
def test_a_model_reads_the_csv_of_its_training_frame(cells, tmp_path):
    frame = pd.DataFrame({2023: cells, 2024: STEPS % 3, "y": STEPS + STEPS % 3 * 0.5})
    model = quick_fit(frame)
    frame.to_csv(path := tmp_path / "t.csv")
    assert (model.predict(path, strict=True) == model.predict(frame)).all()


def test_a_file_of_durations_gives_the_model_of_their_frame(tmp_path):
    model = quick_fit(written(tmp_path, cells := PANDAS_COLUMNS["durations"]))
    assert roles(model) == {"c": "numeric"}
    assert model.fingerprint == quick_fit({"c": cells}, np.arange(120)).fingerprint
