"""The calendar and the time zones of an exported graph are those of `predict`."""

import numpy as np
import pandas as pd
import pytest
from conftest import quick_fit
from onnx_graphs import Exported, with_missing

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::tabmill.TabmillWarning")]


def times(first, last, count, step=1):
    ends = np.array([first, last], "datetime64[s]").astype(int) // step
    seconds = step * np.random.default_rng(0).integers(*ends, count)
    return pd.Series(seconds.astype("datetime64[s]"))


def calendar_model(when, local):
    """A booster that needs every calendar feature of the `local` times."""
    parts = ["month", "day", "day_of_year", "day_of_week", "hour"]
    y = sum(np.sin(2.0 * getattr(local.dt, part)) for part in parts)
    params = {"boost.n_estimators": 60, "boost.min_samples_leaf": 3}
    return quick_fit(pd.DataFrame({"when": when, "y": y}), params=params, cv=2)


@pytest.mark.parametrize("step", [1, 900], ids=["whole hours", "minutes"])
def test_every_part_of_the_calendar_in_any_century(tmp_path, step):
    when = times("2019", "2025", 2000, step)
    exported = Exported(calendar_model(when, when), tmp_path)
    assert exported.dates() == {"when": "local"}
    edges = [f"{year}-{day}" for year in (1900, 1970, 2000, 2100) for day in ("01-01", "03-01")]
    edges = pd.Series(np.array([*edges, "9999-12-31"], "datetime64[s]"))
    when = pd.concat([times("0100", "9990", 4000), edges, edges - np.timedelta64(1, "s")])
    exported.check(with_missing(when.to_frame("when")))


@pytest.mark.parametrize("zone", ["America/New_York", "Africa/Casablanca", "Asia/Kolkata", "UTC"])
def test_a_named_zone_with_all_its_changes(tmp_path, zone):
    when = times("2019", "2025", 2000, 900).dt.tz_localize("UTC").dt.tz_convert(zone)
    exported = Exported(calendar_model(when, when), tmp_path)
    assert exported.dates() == {"when": "utc"}
    hours = pd.Series(pd.date_range("2031-03-08", "2031-03-11", freq="30min", unit="s"))
    when = pd.concat([times("1800", "2100", 3000), times("2100", "4000", 1000), hours])
    exported.check(with_missing(when.dt.tz_localize("UTC").to_frame("when")))


@pytest.mark.parametrize("trained", [[-5], [-5, 2, 9]], ids=["one place", "several"])
def test_offsets_without_a_zone_are_a_further_input(tmp_path, trained):
    def table(local, offsets):
        hours = pd.Series(np.resize(offsets, len(local)))
        when = local.dt.strftime("%Y-%m-%dT%H:%M:%S") + hours.map("{:+03}:00".format)
        return pd.DataFrame({"when": when, "when_utc_offset": 3600.0 * hours})

    local = times("2019", "2021", 2000, 900)
    exported = Exported(calendar_model(table(local, trained).when, local), tmp_path)
    assert [port.name for port in exported.file.graph.input] == ["when", "when_utc_offset"]
    exported.check(table(times("2020", "2022", 1000), [-5, -4, 2, 7]))
