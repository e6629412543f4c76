"""What a distilled booster keeps of the default run's gain over one booster, and its latency."""

import time
import warnings
from statistics import fmean, geometric_mean, median

import pandas as pd
import report
import tables

import tabmill

TIMED_ROWS = 200
LEVEL = 0.9


def loss_on(table: tables.Table, test: pd.DataFrame, model: tabmill.Model) -> float:
    if table.task == "regression":
        return tables.loss(table, test[table.target], model.predict(test))
    probabilities = pd.DataFrame(model.predict_proba(test), columns=model.classes)
    return tables.loss(table, test[table.target], probabilities)


def microseconds(model: tabmill.Model, test: pd.DataFrame) -> float:
    """The median time of `predict` for one row that is given as a dict."""
    times = []
    for row in test.head(TIMED_ROWS).to_dict("records"):
        started = time.perf_counter()
        model.predict(row)
        times.append(time.perf_counter() - started)
    return median(times) * 1e6


def coverage(table: tables.Table, test: pd.DataFrame, model: tabmill.Model) -> float:
    lower, upper = model.predict_interval(test, LEVEL).T
    return float(test[table.target].between(lower, upper).mean())


def run(threads: int) -> None:
    warnings.simplefilter("ignore", tabmill.TabmillWarning)
    header = ["table", "ensemble's loss", "distilled loss", "ensemble, µs", "distilled, µs"]
    report.heading("Distillation", [*header, "coverage of each", "distilling, s"])
    ratios = []
    for table in tables.SUITE:
        train, test = tables.split(table)
        options = {"task": table.task, "independent_rows": True, "n_jobs": threads}
        booster = tabmill.fit(train, table.target, models="boost", **options)
        ensemble = tabmill.fit(train, table.target, verbose=False, **options)
        started = time.perf_counter()
        student = ensemble.distill(train, n_jobs=threads)
        seconds = time.perf_counter() - started
        models = (ensemble, student)
        base = loss_on(table, test, booster)
        ratios.append([loss_on(table, test, model) / base for model in models])
        covered = [coverage(table, test, model) for model in models if table.task == "regression"]
        report.row(
            [
                table.name,
                *(f"{ratio:.3f}" for ratio in ratios[-1]),
                *(f"{microseconds(model, test):.0f}" for model in models),
                ", ".join(f"{share:.0%}" for share in covered),
                f"{seconds:.0f}",
            ]
        )
    for name, mean in [("arithmetic", fmean), ("geometric", geometric_mean)]:
        teacher, student = (mean(column) for column in zip(*ratios, strict=True))
        kept = (1 - student) / (1 - teacher)
        print(
            f"By the {name} mean, {teacher:.4f} and {student:.4f}: it keeps {kept:.0%} of the gain."
        )
