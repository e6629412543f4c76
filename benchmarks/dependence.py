"""The default run on tables of time and entities, beside the same run on shuffled folds."""

import time
import warnings
from collections.abc import Callable
from statistics import geometric_mean, median
from typing import NamedTuple

import numpy as np
import pandas as pd
import report
import tables

import tabmill

LEVEL = 0.9


class Job(NamedTuple):
    train: pd.DataFrame
    test: pd.DataFrame
    target: str
    is_later: bool


class Result(NamedTuple):
    claimed: float
    real: float
    coverage: float
    interval_score: float
    seconds: float
    found: str


def later(frame: pd.DataFrame, time: str, target: str) -> Job:
    """Tests on the last 15% of the rows."""
    frame = frame.dropna(subset=target)
    if not pd.api.types.is_numeric_dtype(frame[time]):
        frame = frame.assign(**{time: pd.to_datetime(frame[time], format="mixed")})
    is_early = frame[time] < frame[time].quantile(0.85)
    return Job(frame[is_early], frame[~is_early], target, True)


def unseen(frame: pd.DataFrame, entity: str, target: str) -> Job:
    """Tests on 30% of the entities."""
    frame = frame.dropna(subset=target)
    is_known = frame[entity].isin(frame[entity].drop_duplicates().sample(frac=0.7, random_state=0))
    return Job(frame[is_known], frame[~is_known], target, False)


def electricity() -> Job:
    frame = tables.read("fpp2", "elecdemand")
    times = pd.date_range("2014-01-01", periods=len(frame), freq="30min")
    return later(frame.assign(time=times), "time", "Demand")


def home_sales() -> Job:
    frame = tables.read("ggplot2", "txhousing")
    dates = pd.to_datetime(frame[["year", "month"]].assign(day=1))
    return later(frame[["city", "sales"]].assign(date=dates), "date", "sales")


def quarterly(package: str, name: str, time: str, columns: list[str]) -> Job:
    frame = tables.read(package, name, columns)
    quarters = pd.PeriodIndex(frame[time].str.replace(" ", ""), freq="Q").to_timestamp()
    return later(frame.assign(**{time: quarters}), time, columns[-1])


def by_time(package: str, name: str, *columns: str) -> Callable[[], Job]:
    """The first of the `columns` is the time, and the last the target."""
    return lambda: later(tables.read(package, name, list(columns)), columns[0], columns[-1])


def by_entity(package: str, name: str, entity: str, target: str, *drop: str) -> Callable[[], Job]:
    return lambda: unseen(tables.read(package, name).drop(columns=list(drop)), entity, target)


DEVELOPMENT = {
    "elecdemand": electricity,
    "txhousing": home_sales,
    "Chicago": by_time("modeldata", "Chicago", "date", "temp", "percip", "ridership"),
    "economics": by_time("ggplot2", "economics", "date", "pce"),
    "Births": by_time("mosaicData", "Births", "date", "births"),
    "usmelec": by_time("fpp2", "usmelec", "time", "value"),
    "aus_arrivals": lambda: quarterly(
        "fpp3", "aus_arrivals", "Quarter", ["Quarter", "Origin", "Arrivals"]
    ),
    "Males": by_entity("plm", "Males", "nr", "wage"),
    "EmplUK": by_entity("plm", "EmplUK", "firm", "wage"),
    "ChickWeight": by_entity("datasets", "ChickWeight", "Chick", "weight"),
}
# These were not looked at while the method was tuned.
HELD_OUT = {
    "drinks": by_time("modeldata", "drinks", "date", "S4248SM144NCEN"),
    "BirthsSSA": by_time("mosaicData", "BirthsSSA", "date", "births"),
    "canadian_gas": by_time("fpp3", "canadian_gas", "Month", "Volume"),
    "prisonLF": by_time("fpp2", "prisonLF", "t", "state", "gender", "legal", "count"),
    "weather": by_time(
        "nycflights13", "weather", "time_hour", "origin", "dewp", "humid", "wind_speed", "pressure"
    ),
    "aus_accommodation": lambda: quarterly(
        "fpp3", "aus_accommodation", "Date", ["Date", "State", "CPI", "Takings"]
    ),
    "Guns": by_time("AER", "Guns", "year", "state", "income", "density", "law", "violent"),
    "PSID7682": by_entity("AER", "PSID7682", "id", "wage"),
    "egsingle": by_entity("mlmRev", "egsingle", "childid", "math"),
    "Milk": by_entity("nlme", "Milk", "Cow", "protein"),
}


def measure(job: Job, threads: int, is_shuffled: bool) -> Result:
    started = time.perf_counter()
    options = {"independent_rows": True} if is_shuffled else {}
    model = tabmill.fit(
        job.train, job.target, task="regression", n_jobs=threads, verbose=False, **options
    )
    seconds = time.perf_counter() - started
    actual = job.test[job.target].to_numpy(float)
    lower, upper = model.predict_interval(job.test, LEVEL).T
    misses = np.maximum(lower - actual, 0) + np.maximum(actual - upper, 0)
    return Result(
        claimed=model.leaderboard[0]["scores"]["rmse"],
        real=model.evaluate(job.test)["rmse"],
        coverage=float(np.mean(misses == 0)),
        interval_score=float(np.mean(upper - lower + 2 / (1 - LEVEL) * misses)),
        seconds=seconds,
        found=found(model),
    )


def found(model: tabmill.Model) -> str:
    dependence = model.dependence or {}
    order = "row order" if dependence.get("follows_row_order") else None
    return ", ".join(filter(None, [dependence.get("time"), order, dependence.get("entity")]))


def race(title: str, jobs: dict[str, Callable[[], Job]], threads: int) -> None:
    measures = ["Real / claimed", "shuffled", "Covered", "shuffled"]
    ratios = ["RMSE / shuffled's", "Interval score / shuffled's", "Time / shuffled's"]
    report.heading(title, ["Table", "Tested on", "Found", *measures, *ratios])
    rows = []
    for name, make in jobs.items():
        job = make()
        ours, shuffled = (measure(job, threads, is_shuffled) for is_shuffled in (False, True))
        figures = [
            *(result.real / result.claimed for result in (ours, shuffled)),
            *(result.coverage for result in (ours, shuffled)),
            ours.real / shuffled.real,
            ours.interval_score / shuffled.interval_score,
            ours.seconds / shuffled.seconds,
        ]
        rows.append((job.is_later, figures))
        report.row([name, "later" if job.is_later else "new", ours.found, *cells(figures)])
    columns = list(zip(*(figures for _, figures in rows), strict=True))
    summary = [*map(median, columns[:4]), *map(geometric_mean, columns[4:])]
    report.row(["**Median; geometric mean**", "", "", *cells(summary)])
    gain = geometric_mean(figures[4] for is_later, figures in rows if is_later)
    print(f"\nOn later rows the RMSE is {gain:.2f} of the shuffled run's.")


def cells(figures: list[float]) -> list[str]:
    return [f"{x:.0%}" if index in (2, 3) else f"{x:.2f}" for index, x in enumerate(figures)]


def count_false_findings(threads: int) -> None:
    """Makes the rows of the accuracy tables independent, and counts the dependences still found.

    Each target becomes a booster's prediction without the columns that could be a time or an
    entity, plus the error of another row. Those columns stay in the table.
    """
    findings = []
    suite = (*tables.SUITE, *tables.FURTHER)
    for seed, table in enumerate(suite):
        frame = tables.split(table)[0].head(8000)
        X, y = frame.drop(columns=table.target), frame[table.target]
        plain = [name for name in X if X[name].nunique() < 15 or is_fractional(X[name])]
        plain = [name for name in plain if "year" not in name.lower() and name != "date"]
        model = tabmill.fit(X[plain], y, task=table.task, models="boost", n_jobs=threads)
        random = np.random.default_rng(seed)
        if table.task == "regression":
            predicted = model.predict(X[plain])
            y = predicted + random.permutation(y.to_numpy() - predicted)
        else:
            y = (model.predict_proba(X[plain]).cumsum(axis=1) < random.random((len(X), 1))).sum(1)
        quick = {"effort": "fast", "params": {"boost.n_estimators": 20}, "verbose": False}
        if finding := found(tabmill.fit(X, y, task=table.task, n_jobs=threads, **quick)):
            findings.append(f"{table.name} ({finding})")
    print(f"\nOn independent rows, found in {len(findings)} of {len(suite)} tables: {findings}")


def compare_on_shuffled_tables(threads: int) -> None:
    """What looking for a dependence costs on the accuracy tables, whose test rows are random."""
    results = []
    findings = []
    for table in tables.SUITE:
        train, test = tables.split(table)
        row = []
        for is_shuffled in (False, True):
            options = {"independent_rows": is_shuffled, "n_jobs": threads, "verbose": False}
            started = time.perf_counter()
            model = tabmill.fit(train, table.target, task=table.task, **options)
            if table.task == "regression":
                predicted = model.predict(test)
            else:
                predicted = pd.DataFrame(model.predict_proba(test), columns=model.classes)
            row += [
                tables.loss(table, test[table.target], predicted),
                time.perf_counter() - started,
            ]
            findings += [f"{table.name} ({found(model)})"] if found(model) else []
        results.append(row)
    losses, seconds, shuffled_losses, shuffled_seconds = np.transpose(results)
    print(
        f"\nOn the accuracy tables the loss is "
        f"{geometric_mean(losses / shuffled_losses):.4f} of the "
        f"shuffled run's, in {seconds.sum():.0f} s against {shuffled_seconds.sum():.0f} s. "
        f"Found: {findings}. The worst time is {max(seconds / shuffled_seconds):.2f} times as long."
    )


def is_fractional(column: pd.Series) -> bool:
    return column.dtype.kind == "f" and bool((column.dropna() % 1 != 0).any())


def run(threads: int) -> None:
    warnings.simplefilter("ignore", tabmill.TabmillWarning)
    race("Time and entities: tables of development", DEVELOPMENT, threads)
    race("Time and entities: held-out tables", HELD_OUT, threads)
    compare_on_shuffled_tables(threads)
    count_false_findings(threads)
