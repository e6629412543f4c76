"""Races tabmill on GPUs against itself on the CPU, and against XGBoost on CUDA."""

import argparse
import os
import time
from statistics import median
from typing import Any

import machines
import report
import workloads
from boosters import BOOSTERS, SIZES
from sklearn.metrics import log_loss, root_mean_squared_error

import tabmill
from tabmill.kernels import RBF

RUNS = 3
PROCESSES = [("cholesky", 12_000, 4), ("cg", 50_000, 4), ("sparse", 10**6, 4), ("ski", 10**6, 2)]
MACHINES: dict[str, dict[str, Any]] = {
    "sequential": {},
    "batches of 32": {"batch_size": 32},
    "convolution": {"batch_size": 32, "patch": 10, "input_shape": (28, 28)},
}


def race(library: str, device: str, workload: str, data: Any) -> tuple[list[str], str | None]:
    """The figures, and tabmill's fingerprint. The first fit also pays for starting the GPU."""
    X, y, X_test, y_test = data
    model = BOOSTERS[library](*SIZES[workload], os.cpu_count() or 1).set_params(device=device)
    fits, batches = [], []
    for _ in range(RUNS):
        started = time.perf_counter()
        model.fit(X, y)
        fits.append(time.perf_counter() - started)
        if library == "tabmill":
            model.model_.to(device)
        started = time.perf_counter()
        predicted = model.predict_proba(X_test)
        batches.append((time.perf_counter() - started) / len(y_test) * 1e6)
    figures = [
        f"{median(fits):.3g}",
        f"{median(batches):.3g}",
        f"{log_loss(y_test, predicted):.4f}",
    ]
    return figures, model.model_.fingerprint if library == "tabmill" else None


def race_processes(devices: list[str]) -> None:
    report.heading("Gaussian processes", ["Solver", "Rows", "Device", "Fit, s", "Test RMSE"])
    for solver, rows, columns in PROCESSES:
        X, y, X_test, y_test = workloads.smooth(rows, columns)
        for device in ("cpu", *devices):
            model = tabmill.GPRegressor(RBF(1.0), noise=0.01, optimize=False, normalize=False)
            started = time.perf_counter()
            model.set_params(solver=solver, device=device).fit(X, y)
            seconds = time.perf_counter() - started
            error = root_mean_squared_error(y_test, model.predict(X_test))
            report.row([solver, f"{rows:,}", device, f"{seconds:.3g}", f"{error:.4f}"])


def race_machines(devices: list[str]) -> None:
    columns = ["Machine", "Device", "Epoch, s", "Predictions a second", "Accuracy"]
    report.heading("Tsetlin machines", columns)
    X, y, X_test, y_test = machines.bits()
    for name, changes in MACHINES.items():
        fingerprints = set()
        for device in ("cpu", *devices):
            started = time.perf_counter()
            model = machines.plain(device=device, **changes).fit(X, y).model_.to(device)
            fitted = time.perf_counter()
            accuracy = (model.predict(X_test) == y_test).mean()
            rate = len(y_test) / (time.perf_counter() - fitted)
            report.row([name, device, f"{fitted - started:.3g}", f"{rate:,.0f}", f"{accuracy:.4f}"])
            fingerprints.add(model.fingerprint)
        if len(fingerprints) > 1:
            raise SystemExit(f"the devices gave different machines under {name}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__)
    parser.add_argument("devices", nargs="+")
    parser.add_argument(
        "--workloads", nargs="+", choices=SIZES, default=["dense", "flights", "sparse"]
    )
    arguments = parser.parse_args()
    for found in tabmill.devices():
        if found["name"] in ("cpu", *arguments.devices):
            print(f"{found['name']}: {found['hardware']}")
    entries = [("tabmill", device) for device in ("cpu", *arguments.devices)]
    entries += [("XGBoost", device) for device in arguments.devices if device.startswith("cuda")]
    report.heading(
        "GPUs", ["Workload", "Library", "Device", "Fit, s", "Batch, µs a row", "Test log loss"]
    )
    for workload in arguments.workloads:
        data, fingerprints = getattr(workloads, workload)(), set()
        for library, device in entries:
            figures, fingerprint = race(library, device, workload, data)
            fingerprints.add(fingerprint)
            report.row([workload, library, device, *figures])
        if len(fingerprints - {None}) > 1:
            raise SystemExit(f"the devices gave different models of {workload}")
    race_processes(arguments.devices)
    race_machines(arguments.devices)


if __name__ == "__main__":
    main()
