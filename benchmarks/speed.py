"""Fit and prediction times through each library's scikit-learn classifier, from raw data."""

import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from statistics import median
from typing import Any

import report
import workloads
from boosters import BOOSTERS, SIZES
from sklearn.metrics import log_loss

RUNS = 3
BATCHES = 5
SINGLE_ROWS = 200


def seconds(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def measure(model: Any, X: Any, y: Any, X_test: Any, y_test: Any) -> dict[str, float]:
    # The previous library's idle threads keep spinning for a moment.
    time.sleep(0.5)
    fit = seconds(model.fit, X, y)
    batch = median(seconds(model.predict_proba, X_test) for _ in range(BATCHES))
    rows = [X_test[row : row + 1] for row in range(SINGLE_ROWS)]
    return {
        "Fit, s": fit,
        "Batch, µs a row": batch / len(y_test) * 1e6,
        "One row, µs": median(seconds(model.predict_proba, row) for row in rows) * 1e6,
        "Test log loss": log_loss(y_test, model.predict_proba(X_test)),
    }


def run(threads: int) -> None:
    warnings.filterwarnings("ignore", "X does not have valid feature names")
    report.heading("Speed", ["Workload", "Measure", *BOOSTERS, "Best peer / tabmill"])
    for workload, size in SIZES.items():
        if workload == "fashion" and not workloads.has_fashion():
            report.row([workload, "not run: install Debian's dataset-fashion-mnist"])
            continue
        data = getattr(workloads, workload)()
        figures: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        # The libraries take turns, so that a slow spell of the machine hits them all.
        for _ in range(RUNS):
            for library, make in BOOSTERS.items():
                for name, figure in measure(make(*size, threads), *data).items():
                    figures[name][library].append(figure)
        for name, runs in figures.items():
            ours, *peers = (median(runs[library]) for library in BOOSTERS)
            digits = 4 if "loss" in name else 3
            cells = (f"{float(f'{figure:.{digits}g}'):g}" for figure in (ours, *peers))
            report.row([workload, name, *cells, f"**{min(peers) / ours:.{digits}g}**"])
