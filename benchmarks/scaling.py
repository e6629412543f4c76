"""Fit time and peak memory: beside the peers, and on `dense` as the rows grow."""

import pickle
from pathlib import Path

import report
from boosters import BOOSTERS, SIZES
from processes import Cost, in_subprocess, measured, scratch

CASES = [
    ("dense", 100_000, ["tabmill"]),
    ("dense", 300_000, ["tabmill"]),
    ("dense", 1_000_000, list(BOOSTERS)),
    ("dense", 3_000_000, ["tabmill"]),
    ("dense", 10_000_000, ["tabmill"]),
    ("sparse", 200_000, list(BOOSTERS)),
]


def save(workload: str, rows: int, path: Path) -> None:
    import workloads

    with path.open("wb") as file:
        pickle.dump(getattr(workloads, workload)(rows)[:2], file, protocol=5)


def fit(library: str, workload: str, path: Path, threads: int) -> Cost:
    model = BOOSTERS[library](*SIZES[workload], threads)
    with path.open("rb") as file:
        X, y = pickle.load(file)
    return measured(lambda: model.fit(X, y))[0]


def run(threads: int) -> None:
    columns = ["Workload", "Rows", "Library", "Fit, s", "µs a row", "Peak, MB"]
    report.heading("Scaling and memory", [*columns, "Added by the fit, MB", "Bytes a row"])
    with scratch() as folder:
        for workload, rows, libraries in CASES:
            in_subprocess(save, workload, rows, path := Path(folder) / "table")
            for library in libraries:
                seconds, peak, added = in_subprocess(fit, library, workload, path, threads)
                times = (f"{seconds:.3g}", f"{seconds / rows * 1e6:.3g}")
                sizes = (f"{size:,.0f}" for size in (peak, added, added / rows * 1e6))
                report.row([workload, f"{rows:,}", library, *times, *sizes])
