"""Test loss and time on real tables: each library's estimator with no tuning."""

import tempfile
import time
import warnings
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import catboost
import lightgbm
import pandas as pd
import report
import tables

import tabmill

LIBRARIES = ("tabmill", "CatBoost", "LightGBM")


def prepared(
    library: str, X: pd.DataFrame, is_regression: bool, threads: int
) -> tuple[Any, pd.DataFrame]:
    """Returns a library's estimator, and the table with categories in the form that it takes."""
    text = list(X.select_dtypes(exclude=["number", "bool"]))
    kind = "Regressor" if is_regression else "Classifier"
    if library == "tabmill":
        return getattr(tabmill, f"Boost{kind}")(n_jobs=threads), X
    if library == "CatBoost":
        quiet = {"verbose": 0, "allow_writing_files": False}
        estimator = getattr(catboost, f"CatBoost{kind}")(
            cat_features=text, thread_count=threads, **quiet
        )
        return estimator, X.fillna(dict.fromkeys(text, "NA")).astype(dict.fromkeys(text, str))
    # LightGBM refuses some characters in names.
    X = X.astype(dict.fromkeys(text, "category")).set_axis(
        [f"x{n}" for n in range(X.shape[1])], axis=1
    )
    return getattr(lightgbm, f"LGBM{kind}")(n_jobs=threads, verbose=-1), X


def loss_and_seconds(
    library: str, table: tables.Table, folder: Path, threads: int
) -> tuple[float, float]:
    train, test = (pd.read_csv(folder / f"{part}.csv") for part in ("train", "test"))
    both = pd.concat([train, test], ignore_index=True)
    is_regression = table.task == "regression"
    estimator, X = prepared(library, both.drop(columns=table.target), is_regression, threads)
    started = time.perf_counter()
    estimator.fit(X[: len(train)], train[table.target])
    if is_regression:
        predicted = estimator.predict(X[len(train) :])
    else:
        predicted = pd.DataFrame(
            estimator.predict_proba(X[len(train) :]), columns=estimator.classes_
        )
    return tables.loss(table, test[table.target], predicted), time.perf_counter() - started


def race(title: str, suite: tuple[tables.Table, ...], threads: int) -> None:
    report.heading(
        title, ["Table", "Loss", *LIBRARIES, "tabmill / CatBoost", "tabmill, s", "CatBoost, s"]
    )
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        tables.write(suite, Path(scratch))
        for table in suite:
            scores = [
                loss_and_seconds(library, table, Path(scratch) / table.name, threads)
                for library in LIBRARIES
            ]
            losses, seconds = zip(*scores, strict=True)
            results.append((losses, seconds))
            kind = "RMSE" if table.task == "regression" else "log loss"
            figures = [*(f"{loss:.5g}" for loss in losses), f"{losses[0] / losses[1]:.3f}"]
            report.row([table.name, kind, *figures, *(f"{elapsed:.2f}" for elapsed in seconds[:2])])
    means = [
        geometric_mean(losses[index] / losses[1] for losses, _ in results)
        for index in range(len(LIBRARIES))
    ]
    totals = [sum(seconds[index] for _, seconds in results) for index in range(2)]
    figures = [*(f"{mean:.3f}" for mean in means), f"**{means[0]:.3f}**"]
    report.row(["Geometric mean; sum", "", *figures, *(f"{total:.1f}" for total in totals)])


def run(threads: int) -> None:
    warnings.simplefilter("ignore", tabmill.TabmillWarning)
    race("Accuracy", tables.SUITE, threads)
    race("Accuracy on further tables", tables.FURTHER, threads)
