"""Columns of text: dropped, as the built-in n-grams, and embedded too."""

import time
import warnings
from typing import Any

import pandas as pd
import report
import tables

import tabmill

MAX_ROWS = 4000
# Each table, and its column of text.
TABLES = (
    (tables.Table("modeldata", "training_data", "score", "binary", ("product",)), "review"),
    (
        tables.Table("modeldata", "tate_text", "year", "regression", ("id", "artist", "medium")),
        "title",
    ),
    (
        tables.Table(
            "dslabs",
            "movielens",
            "year",
            "regression",
            ("movieId", "userId", "rating", "timestamp"),
        ),
        "title",
    ),
)


def scored(table: tables.Table, parts: list[pd.DataFrame], threads: int, **options: Any) -> str:
    train, test = parts
    started = time.perf_counter()
    model = tabmill.fit(train, table.target, task=table.task, n_jobs=threads, **options)
    if table.task == "regression":
        predicted: Any = model.predict(test, n_jobs=threads)
    else:
        predicted = pd.DataFrame(model.predict_proba(test, n_jobs=threads), columns=model.classes)
    loss = tables.loss(table, test[table.target], predicted)
    return f"{loss:.4g} in {time.perf_counter() - started:.0f} s"


def run(threads: int) -> None:
    warnings.simplefilter("ignore", tabmill.TabmillWarning)
    report.heading("Text", ["Table", "Column", "Dropped", "N-grams", "With MiniLM"])
    for table, column in TABLES:
        frame = pd.concat(tables.split(table))
        frame = frame.dropna(subset=column).drop_duplicates(column)[:MAX_ROWS]
        frame = frame.assign(length=frame[column].str.len())
        cut = len(frame) * 3 // 4
        parts = [frame[:cut], frame[cut:]]
        roles = {column: "text"}
        variants = [{"drop": column}, {"roles": roles}, {"roles": roles, "embed": True}]
        report.row(
            [
                table.name,
                column,
                *(scored(table, parts, threads, **options) for options in variants),
            ]
        )
