"""Fit time and peak memory on `dense` as the rows grow. Each fit has a process of its own.

Memory is read from /proc, so this part needs Linux.
"""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import report
from boosters import BOOSTERS, SIZES

ROWS = (100_000, 300_000, 1_000_000, 3_000_000, 10_000_000)
ROWS_WITH_PEERS = 1_000_000


def megabytes(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def save(rows: int, folder: Path) -> None:
    import workloads

    X, y, _, _ = workloads.dense(rows)
    np.save(folder / "X.npy", X)
    np.save(folder / "y.npy", y)


def fit(library: str, folder: Path, threads: int) -> tuple[float, float, float]:
    """Seconds, the process's peak, and how far that is above its size with the table loaded."""
    model = BOOSTERS[library](*SIZES["dense"], threads)
    X, y = np.load(folder / "X.npy"), np.load(folder / "y.npy")
    before, started = megabytes("VmRSS"), time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - started, megabytes("VmHWM"), megabytes("VmHWM") - before


def run(threads: int) -> None:
    columns = ["Rows", "Library", "Fit, s", "µs a row", "Peak, MB", "Added by the fit, MB"]
    report.heading("Scaling and memory", [*columns, "Bytes a row"])
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as scratch, fresh:
        for rows in ROWS:
            fresh.submit(save, rows, Path(scratch)).result()
            for library in BOOSTERS if rows == ROWS_WITH_PEERS else ["tabmill"]:
                seconds, peak, added = fresh.submit(fit, library, Path(scratch), threads).result()
                times = (f"{seconds:.3g}", f"{seconds / rows * 1e6:.3g}")
                sizes = (f"{size:,.0f}" for size in (peak, added, added / rows * 1e6))
                report.row([f"{rows:,}", library, *times, *sizes])
