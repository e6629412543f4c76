"""The time to read a CSV file of 1 GB, from the page cache, beside Polars."""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import report
from processes import in_subprocess, measured, scratch

BYTES = 10**9
RUNS = 3
ROWS_PER_WRITE = 100_000


def numbers(random: np.random.Generator) -> dict[str, Any]:
    return {f"x{n}": random.standard_normal(ROWS_PER_WRITE, dtype=np.float32) for n in range(50)}


def mixed(random: np.random.Generator) -> dict[str, Any]:
    """Amounts with missing values, counts, dates, and labels of which some need quotes."""
    rows = ROWS_PER_WRITE
    columns: dict[str, Any] = {}
    for n in range(5):
        amounts = random.gamma(2, 300, rows).round(2)
        labels = np.array([f"label{', ' if k % 10 == 0 else ' '}{k}" for k in range(5 ** (n + 1))])
        columns[f"amount{n}"] = np.where(random.random(rows) < 0.1, np.nan, amounts)
        columns[f"measure{n}"] = random.standard_normal(rows).round(6)
        columns[f"count{n}"] = random.integers(0, 10 ** (n + 1), rows)
        columns[f"label{n}"] = random.choice(labels, rows)
    return columns | {"day": np.datetime64("2020-01-01") + random.integers(0, 2000, rows)}


def write(kind: str, path: Path) -> None:
    import polars

    random = np.random.default_rng(0)
    make = {"numbers": numbers, "mixed": mixed}[kind]
    with path.open("wb") as file:
        while path.stat().st_size < BYTES:
            frame = polars.DataFrame(make(random), nan_to_null=True)
            frame.write_csv(file, include_header=path.stat().st_size == 0)
        os.fsync(file.fileno())


def with_polars(path: Path, threads: int) -> float:
    os.environ["POLARS_MAX_THREADS"] = str(threads)
    import polars

    return measured(lambda: polars.read_csv(path))[0].seconds


def with_tabmill(path: Path, threads: int) -> float:
    """The whole command, which also starts Python, and infers and summarises the schema."""
    command = [sys.executable, "-m", "tabmill", "inspect", str(path)]
    variables = os.environ | {"TABMILL_THREADS": str(threads)}
    started = time.perf_counter()
    subprocess.run(command, env=variables, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def run(threads: int) -> None:
    report.heading("Reading CSV", ["Columns", "tabmill, s", "Polars, s", "Polars / tabmill"])
    for kind in ("numbers", "mixed"):
        with scratch() as folder:
            in_subprocess(write, kind, path := Path(folder) / "table.csv")
            runs = [
                (with_tabmill(path, threads), in_subprocess(with_polars, path, threads))
                for _ in range(RUNS)
            ]
        ours, theirs = map(median, zip(*runs, strict=True))
        report.row([kind, f"{ours:.3g}", f"{theirs:.3g}", f"**{theirs / ours:.2f}**"])
