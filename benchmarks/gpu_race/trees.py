"""Boosted trees, and where the time of one tree goes."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import report
import workloads
from boosters import BOOSTERS
from sklearn.metrics import log_loss

from tabmill import Round, _native

from .timing import TRANSFERS, figure, open_devices, peer_devices, stop_profile, timed


@dataclass
class Workload:
    name: str
    generate: Callable[[], tuple[Any, Any, Any, Any]]
    rounds: int
    leaves: int

    def booster(self, library: str, device: str) -> Any:
        booster = BOOSTERS[library](self.rounds, self.leaves, _native.default_threads())
        return booster.set_params(device=device)


WORKLOADS = [
    Workload("1,000,000 x 50", workloads.dense, 100, 127),
    Workload("10,000,000 x 50", partial(workloads.dense, 10_000_000), 30, 127),
    Workload("5,000 x 20", workloads.small, 300, 31),
    Workload("sparse 200,000 x 10,000", workloads.sparse, 30, 63),
]
SMALL_WORKLOADS = [
    Workload("2,000 x 20", partial(workloads.dense, 2000, 20), 3, 7),
    Workload("sparse 2,000 x 600", partial(workloads.sparse, 2000, 600), 3, 7),
]


def fit(library: str, booster: Any, X: Any, y: Any) -> float:
    """Gives the mean seconds of the trees after the first, which includes binning."""
    ends: list[float] = []
    if library == "tabmill":
        booster.fit(X, y, callbacks=lambda _: ends.append(time.perf_counter()))
    else:
        from xgboost.callback import TrainingCallback

        class Clock(TrainingCallback):
            def after_iteration(self, *_: Any) -> bool:
                ends.append(time.perf_counter())
                return False

        booster.set_params(callbacks=[Clock()]).fit(X, y)
    return (ends[-1] - ends[0]) / (len(ends) - 1)


def profile(booster: Any, X: Any, y: Any) -> list[str]:
    """The milliseconds of a tree in kernels, in transfers and on the host, and of each step."""
    ends: list[float] = []
    steps: dict[str, dict[str, Any]] = {}

    def after_round(now: Round) -> None:
        ends.append(time.perf_counter())
        if now.number == 1:
            _native.start_gpu_profile()
        if now.number == now.limit:
            steps.update(stop_profile())

    booster.fit(X, y, callbacks=after_round)
    trees = len(ends) - 1
    milliseconds = {name: 1000 * step["seconds"] / trees for name, step in steps.items()}
    on_device = sum(milliseconds.values())
    transfers = sum(milliseconds[name] for name in TRANSFERS)
    host = 1000 * (ends[-1] - ends[0]) / trees - on_device
    details = ", ".join(
        f"{name} {figure(milliseconds[name])} ({steps[name]['calls'] / trees:.3g})"
        for name in sorted(steps, key=milliseconds.__getitem__, reverse=True)
    )
    return [figure(on_device - transfers), figure(transfers), figure(host), details]


def run(devices: list[str], is_small: bool) -> None:
    _kept_open = open_devices(devices)
    entries = [("tabmill", device) for device in ("cpu", *devices)]
    entries += [("XGBoost", device) for device in peer_devices("xgboost", devices, is_small)]
    for library, device in entries:
        SMALL_WORKLOADS[0].booster(library, device).fit(*SMALL_WORKLOADS[0].generate()[:2])

    columns = ["Fit, s", "A tree, ms", "Batch, µs a row", "Test log loss"]
    report.heading("Boosted trees", ["Table", "Library", "Device", *columns])
    profiles = []
    for workload in SMALL_WORKLOADS if is_small else WORKLOADS:
        X, y, X_test, y_test = workload.generate()
        fingerprints = set()
        for library, device in entries:
            booster = workload.booster(library, device)
            seconds, tree_seconds = timed(partial(fit, library, booster, X, y))
            if library == "tabmill":
                fingerprints.add(booster.model_.to(device).fingerprint)
            batch_seconds, predicted = timed(partial(booster.predict_proba, X_test))
            figures = map(figure, [seconds, 1000 * tree_seconds, 1e6 * batch_seconds / len(y_test)])
            loss = f"{log_loss(y_test, predicted):.4f}"
            report.row([workload.name, library, device, *figures, loss])
            if library == "tabmill" and device != "cpu":
                profiles.append([workload.name, device, *profile(booster, X, y)])
        if len(fingerprints) > 1:
            raise SystemExit(f"the devices gave different models of {workload.name}")

    columns = ["Table", "Device", "Kernels, ms", "Transfers, ms", "Host, ms", "Steps, ms (calls)"]
    report.heading("One tree, with a wait after each step", columns)
    for row in profiles:
        report.row(row)
