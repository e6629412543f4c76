"""Tsetlin machines: beside their peers, with convolution, in memory, and untuned on tables."""

import json
import subprocess
import sys
import time
import warnings
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import machines
import pandas as pd
import processes
import report
import tables
import workloads

import tabmill

HERE = Path(__file__).parent
# Each peer: whether it needs the older NumPy, the runs, and our machine that is most like it.
PEERS = {
    "TMU": (True, 3, "tabmill"),
    "green-tsetlin": (True, 1, "tabmill, coalesced"),
    "torchtsetlin": (False, 1, "tabmill, batches of 32"),
}
# docs/models/tsetlin.md gives these.
FOR_IMAGES: dict[str, Any] = {
    "patch": 10,
    "n_clauses": 2000,
    "vote_margin": 5000,
    "specificity": 5,
    "encoder": "adaptive",
    "epochs": 30,
    "early_stopping": False,
}


def one_epoch(python: Path | str, library: str, threads: int) -> list[float]:
    command = [python, HERE / "machines.py", library, str(threads)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{library} failed:\n{done.stderr}")
    return list(json.loads(done.stdout.splitlines()[-1]))


def race_peers(threads: int) -> None:
    columns = ["Library", "Epoch, s", "As fast", "Predictions a second", "As fast", "Accuracy"]
    report.heading("Tsetlin machines", columns)
    older = processes.environment("tmu")
    for peer, (is_older, count, ours) in PEERS.items():
        entries = [(older if is_older else sys.executable, peer), (sys.executable, ours)]
        runs = [[one_epoch(*entry, threads) for entry in entries] for _ in range(count)]
        medians = [
            [median(figures) for figures in zip(*run, strict=True)]
            for run in zip(*runs, strict=True)
        ]
        for (_, name), (seconds, rate, accuracy) in zip(entries, medians, strict=True):
            ratios = [f"{medians[0][0] / seconds:.1f}x", f"{rate / medians[0][1]:.0f}x"]
            ratios = ["", ""] if name == peer else ratios
            report.row(
                [name, f"{seconds:.3g}", ratios[0], f"{rate:,.0f}", ratios[1], f"{accuracy:.4f}"]
            )


def fitted(model: Any, X: Any, y: Any) -> processes.Cost:
    processes.reset_peak_memory()
    return processes.measured(lambda: model.fit(X, y))[0]


def large_machine(threads: int) -> tuple[processes.Cost, float]:
    X, y, X_test, y_test = machines.bits()
    # So that the library's own code is loaded, and is not counted.
    machines.plain(n_clauses=2, n_jobs=threads).fit(X[:100], y[:100])
    model = machines.plain(n_clauses=2000, vote_margin=50, n_jobs=threads)
    return fitted(model, X, y), model.score(X_test, y_test)


def convolution(threads: int) -> tuple[processes.Cost, float]:
    X, y, X_test, y_test = workloads.fashion()
    model = tabmill.TsetlinClassifier(input_shape=(28, 28), n_jobs=threads, **FOR_IMAGES)
    return fitted(model, X, y), model.score(X_test, y_test)


def race_larger(threads: int) -> None:
    report.heading("Larger Tsetlin machines", ["Machine", "s", "Added, MB", "Accuracy"])
    for name, work in {"20,000 clauses": large_machine, "Convolution": convolution}.items():
        cost, accuracy = processes.in_subprocess(work, threads)
        report.row([name, f"{cost.seconds:.1f}", f"{cost.added_megabytes:.1f}", f"{accuracy:.4f}"])


def untuned(table: tables.Table, family: str, threads: int) -> tuple[float, float]:
    train, test = tables.split(table)
    started = time.perf_counter()
    model = tabmill.fit(train, table.target, task=table.task, models=family, n_jobs=threads)
    if table.task == "regression":
        predicted = model.predict(test)
    else:
        predicted = pd.DataFrame(model.predict_proba(test), columns=model.classes)
    return tables.loss(table, test[table.target], predicted), time.perf_counter() - started


def race_tables(threads: int) -> None:
    columns = ["Task", "Tables", "Loss / boost's", "Least", "Greatest", "s", "boost, s"]
    report.heading("Tsetlin machines, untuned", columns)
    for task in ("binary", "multiclass", "regression"):
        suite = [table for table in tables.SUITE if table.task == task]
        results = [
            [untuned(table, kind, threads) for kind in ("tsetlin", "boost")] for table in suite
        ]
        ratios = [ours[0] / boost[0] for ours, boost in results]
        figures = [f"{summary(ratios):.3f}" for summary in (geometric_mean, min, max)]
        totals = [f"{sum(row[column][1] for row in results):.1f}" for column in range(2)]
        report.row([task, len(suite), *figures, *totals])


def run(threads: int) -> None:
    warnings.simplefilter("ignore", tabmill.TabmillWarning)
    race_peers(threads)
    race_larger(threads)
    race_tables(threads)
