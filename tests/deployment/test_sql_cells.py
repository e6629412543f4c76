"""A query reads names, levels, numbers and times as `predict` does, however they are stored."""

import unicodedata

import numpy as np
import pandas as pd
import pytest
from conftest import quick_fit
from sql_databases import DATABASE_ERRORS, Case, assert_same, database, postgres_folder, quote

import tabmill

__all__ = ["database", "postgres_folder"]
pytestmark = pytest.mark.filterwarnings("ignore::tabmill.TabmillWarning")
ODD = ["it's", 'a "b"', "back\\slash\\", "two\r\nlines", "'); DROP TABLE scored; --", "*/ %s ? $1"]
ODD += ["CASE (", "END", "v3", "日本語", "{a,b}", "NULL"]


def by_level(levels, folder):
    """A model that predicts another number for each level."""
    frame = pd.DataFrame({"x": levels * 8, "y": [1.5 * n for n in range(len(levels))] * 8})
    return Case(fit_glm(frame, task="regression", roles={"x": "categorical"}), folder)


def fit_glm(frame, **options):
    return tabmill.fit(frame, "y", models="glm", **options)


def test_names_levels_and_classes_are_quoted_whatever_they_hold(database, tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({name: random.choice(ODD, 300) for name in ODD})
    frame["y"] = frame[ODD[0]]
    case = Case(quick_fit(frame, roles=dict.fromkeys(ODD, "categorical")), tmp_path)
    if database.dialect == "postgres":
        database.run("SET standard_conforming_strings = off")
    database.load(frame)
    # Through a file, since a pipe in text mode would change the line end in a name.
    kept = [f"--keep={name}" for name in ODD]
    case.cli("export", "model.tabmill", "--dialect", database.dialect, "--table", "scored", *kept)
    found = database.query((tmp_path / "model.sql").read_bytes().decode())
    assert_same(found, case.predict(frame, *kept))


@pytest.mark.parametrize("name", ["step_1", "source", 'a "b"; --', "x.y"])
def test_a_table_may_have_any_name_and_a_schema(database, tmp_path, model, frame, name):
    case, schema = Case(model, tmp_path), "public" if database.dialect == "postgres" else "main"
    database.load(frame, table=quote(name))
    given = f"{schema}.{quote(name)}" if "." in name else name
    assert_same(database.query(case.export(database.dialect, table=given)), case.predict(frame))


def test_names_that_a_database_confuses_are_refused(tmp_path, frame):
    case = Case(quick_fit(frame.rename(columns={"spend": "AGE"})), tmp_path)
    assert 'columns "age" and "AGE" apart' in case.export("sqlite", status=2)
    assert '"AGE"' in case.export("postgres")
    long = {"age": "é" * 32 + "a", "spend": "é" * 32 + "b"}
    case = Case(quick_fit(frame.rename(columns=long)), tmp_path)
    assert "first 63 bytes" in case.export("postgres", status=2)
    case = Case(quick_fit(frame.rename(columns={"age": "a\0"})), tmp_path)
    assert "cannot have the name" in case.export("duckdb", status=2)


@pytest.mark.parametrize("others", [0, 40])
def test_levels_match_without_case_and_outer_spaces(database, tmp_path, others):
    levels = ["Oslo", "X", "x", "Århus", "Москва", "007", "2", "nul\0", *ODD]
    case = by_level(levels + [f"town {n}" for n in range(others)], tmp_path)
    cells = [*levels, " oslo\t", "OSLO", " x", "ÅRHUS", unicodedata.normalize("NFD", "Århus")]
    cells += [
        "Москва".upper(),
        "7",
        "07",
        "2.0",
        "2.00",
        "Oslo.0",
        "TOWN 3",
        "日本語\u3000",
        "",
        None,
    ]
    cells = [cell for cell in cells if cell != "nul\0" or database.dialect != "postgres"]
    collation = "" if database.dialect == "postgres" else "COLLATE NOCASE"
    case.check(database, pd.DataFrame({"x": cells}), types={"x": f"TEXT {collation}"})


@pytest.mark.parametrize(
    ("levels", "cells", "kind"),
    [
        (["007", "12", "x"], [7, 12, 13], "INTEGER"),
        ([1, 2, 10**15], [1.0, 1e15, 2.5, np.nan], "DOUBLE PRECISION"),
        ([1.0, 1.5, 20.0], [1.0, 1.5, 20.0], "NUMERIC(10, 2)"),
        ([2**60, 2**60 + 1, 5], [2**60, 2**60 + 1, 2**60 + 2], "BIGINT"),
        ([True, False], [True, False], "BOOLEAN"),
        (["2024-01-01", "2024-02-01"], pd.to_datetime(["2024-01-01", "2024-02-01"]), "TIMESTAMP"),
    ],
)
def test_levels_may_be_stored_in_other_types(database, tmp_path, levels, cells, kind):
    case, frame = by_level(levels, tmp_path), pd.DataFrame({"x": cells})
    assert case.predict(frame).prediction.nunique() > 1
    case.check(database, frame, types={"x": kind})


@pytest.fixture(scope="module")
def numbers(tmp_path_factory):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=200), "flag": random.choice(["yes", "no"], 200)})
    frame["y"] = frame.x + 2 * (frame.flag == "yes") + random.normal(size=200)
    return Case(fit_glm(frame), tmp_path_factory.mktemp("sql"))


def test_numbers_and_booleans_may_have_any_type(database, numbers):
    flags = [True, False, True]
    numbers.check(
        database,
        pd.DataFrame({"x": np.float32([0.1, -2, 3]), "flag": flags}),
        types={"x": "FLOAT4"},
    )
    numbers.check(
        database, pd.DataFrame({"x": [1, -2, 3], "flag": [1, 0, 1]}), types={"x": "SMALLINT"}
    )
    numbers.check(
        database, pd.DataFrame({"x": [1.25, -2, 3], "flag": flags}), types={"x": "NUMERIC(9, 2)"}
    )
    texts = {
        "x": ["1.5", " 2e-1 ", "", "NA", None, "-3"],
        "flag": ["Yes", " n", "TRUE", "", "maybe", "1"],
    }
    numbers.check(database, pd.DataFrame(texts))
    missing = pd.DataFrame({"x": [np.nan], "flag": [np.nan]})
    types = dict.fromkeys(missing, "DOUBLE PRECISION")
    numbers.check(
        database, missing, types=types, stored=pd.DataFrame({"x": ["NaN"], "flag": ["NaN"]})
    )


def test_text_that_is_no_number_stops_the_query(database, numbers):
    database.load(pd.DataFrame({"x": ["1", "12 apples"], "flag": "no"}))
    with pytest.raises(DATABASE_ERRORS, match="12 apples"):
        numbers.query(database)


def times(start, end, count, zone=None):
    seconds = np.linspace(*pd.to_datetime([start, end]).as_unit("s").asi8, count).astype(int)
    naive = pd.Series(pd.to_datetime(seconds, unit="s"))
    return naive.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else naive


@pytest.fixture(scope="module")
def clocks(tmp_path_factory):
    """Models of the hour and the date, by how training gave its times."""
    local = times("2023-01-01", "2023-12-31", 900, "America/New_York")
    winter = times("2023-01-01", "2023-03-01", 900, "America/New_York")
    places = [
        str(time.tz_convert(["+09:00", "+05:30", "-03:00"][n % 3])) for n, time in enumerate(local)
    ]
    given = {"none": local.dt.tz_localize(None), "named": local, "seasons": local.map(str)}
    given |= {"winter": winter.map(str), "places": pd.Series(places)}
    cases = {}
    for name, column in given.items():
        hours = column.map(lambda time: pd.Timestamp(time).hour)
        frame = pd.DataFrame({"at": column, "y": hours * 1.5 + np.arange(900) / 100})
        cases[name] = Case(quick_fit(frame), tmp_path_factory.mktemp("sql"))
    return cases


@pytest.mark.slow
@pytest.mark.parametrize("clock", ["none", "named", "seasons", "winter", "places"])
def test_times_as_iso_text(database, clocks, clock):
    zoned = times("2023-01-05", "2024-09-01", 60, "America/New_York")
    cells = [*zoned.map(str), *zoned.dt.strftime("%Y-%m-%dT%H:%M:%S.25%z"), None, ""]
    cells += [str(time.tz_convert("+05:30")) for time in zoned]
    clocks[clock].check(database, pd.DataFrame({"at": cells}))
    for form in ["%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M", "%Y-%m-%d"]:
        clocks[clock].check(database, pd.DataFrame({"at": zoned.dt.strftime(form)}))


@pytest.mark.slow
@pytest.mark.parametrize("database", ["duckdb", "postgres"], indirect=True)
@pytest.mark.parametrize("clock", ["none", "named", "seasons"])
def test_times_in_their_own_types_ignore_the_session(database, clocks, clock):
    database.run("SET TimeZone = 'Asia/Kolkata'")
    if database.dialect == "postgres":
        database.run("SET DateStyle = 'German'")
    # The clocks of New York skip one of these hours, and repeat another.
    naive = pd.concat(
        [times("2023-03-12", "2023-03-13", 49), times("2023-11-05", "2023-11-06", 49)]
    )
    frame = pd.DataFrame({"at": [*naive, pd.NaT]})
    clocks[clock].check(database, frame)
    clocks[clock].check(database, frame.assign(at=frame["at"].dt.normalize()), types={"at": "DATE"})
    # A model without a zone reads the clock that the session shows.
    zone = "Asia/Kolkata" if clock == "none" else "UTC"
    zoned = frame.assign(at=frame["at"].dt.tz_localize(zone))
    clocks[clock].check(database, zoned, types={"at": "TIMESTAMPTZ"})


@pytest.mark.parametrize("cell", ["03/04/2023", "2023-02-30", "2023-03-04 10:00 PM", "45000"])
def test_text_that_is_no_iso_time_stops_the_query(database, clocks, cell):
    database.load(pd.DataFrame({"at": ["2023-03-04", cell]}))
    with pytest.raises(DATABASE_ERRORS, match=cell):
        clocks["none"].query(database)
