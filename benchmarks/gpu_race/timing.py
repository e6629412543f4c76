"""What the parts of the race share."""

import json
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar

import numpy as np

import tabmill
from tabmill import _native

Result = TypeVar("Result")
RUNS = 3
# A slow entry runs only once, so that the race keeps its time limit.
MAX_SECONDS_TO_REPEAT = 2.5
TRANSFERS = ("upload", "download")


def timed(work: Callable[[], Result]) -> tuple[float, Result]:
    """The seconds and the result of the median run."""
    runs: list[tuple[float, Result]] = []
    while len(runs) < RUNS:
        started = time.perf_counter()
        result = work()
        runs.append((time.perf_counter() - started, result))
        if runs[0][0] > MAX_SECONDS_TO_REPEAT:
            break
    return sorted(runs, key=lambda run: run[0])[len(runs) // 2]


def open_devices(devices: list[str]) -> list[tabmill.Model]:
    """Models that keep the GPUs open, so that no entry pays for starting one."""
    X = np.arange(60.0).reshape(-1, 1)
    booster = tabmill.BoostRegressor(n_estimators=1, early_stopping=False)
    return [booster.fit(X, X[:, 0]).model_.to(device) for device in devices]


def peer_devices(package: str, devices: list[str], is_small: bool) -> list[str]:
    """Where a peer runs. In the small race it takes the CPU, since no GPU there is real."""
    try:
        import_module(package)
    except Exception as error:
        print(f"{package} is left out, as it cannot be imported: {error}")
        return []
    return ["cpu"] if is_small else [device for device in devices if device.startswith("cuda")]


def stop_profile() -> dict[str, dict[str, Any]]:
    """The calls and seconds of each kernel and transfer since `_native.start_gpu_profile`."""
    return json.loads(_native.stop_gpu_profile())


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
