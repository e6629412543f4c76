"""What starting a GPU costs: tiny fits in a new process."""

import time

import numpy as np
import report
from processes import in_subprocess

import tabmill

from .timing import figure, open_devices


def _seconds(device: str) -> list[float]:
    X = np.random.default_rng(0).random((100, 2))
    booster = tabmill.BoostRegressor(n_estimators=1, early_stopping=False, device=device)

    def fit() -> float:
        started = time.perf_counter()
        booster.fit(X, X[:, 0])
        return time.perf_counter() - started

    first, second = fit(), fit()
    _kept_open = open_devices([device])
    return [first, second, fit()]


def run(devices: list[str], is_small: bool) -> None:
    columns = ["Device", "First, ms", "Second, ms", "With the GPU kept open, ms"]
    report.heading("One tree on 100 rows, in a new process", columns)
    for device in ("cpu", *devices):
        report.row(
            [device, *(figure(1000 * seconds) for seconds in in_subprocess(_seconds, device))]
        )
