"""The command on a Parquet file of 5 million rows and 400 columns, with a budget and without.

It needs about 25 GB of disk, and 16 GB of memory for the fit that has no budget.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import report
from processes import in_subprocess, scratch

ROWS = 5_000_000
COLUMNS = 400
ROWS_PER_GROUP = 250_000
SETTINGS = ["boost.n_estimators=30", "boost.max_leaf_nodes=127"]
# The process reports its peak itself, since the figure that its parent gets includes the parent.
COMMAND = """
import re, runpy, sys
try:
    runpy.run_module("tabmill", run_name="__main__")
finally:
    print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], file=sys.stderr)
"""


def write(path: Path) -> None:
    import pyarrow.parquet
    import workloads

    X, y, _, _ = workloads.dense(ROWS, COLUMNS)

    def group(rows: slice) -> Any:
        columns = {f"x{n}": column for n, column in enumerate(np.ascontiguousarray(X[rows].T))}
        return pyarrow.table(columns | {"y": y[rows]})

    with pyarrow.parquet.ParquetWriter(path, group(slice(1)).schema, use_dictionary=False) as file:
        for start in range(0, ROWS, ROWS_PER_GROUP):
            file.write_table(group(slice(start, start + ROWS_PER_GROUP)))
    os.sync()


class Run(NamedTuple):
    seconds: float
    peak_megabytes: float
    output: Any


def tabmill(folder: str, *arguments: str) -> Run:
    """Runs the command, and parses the JSON that it prints."""
    command = [sys.executable, "-c", COMMAND, *arguments, "--json", "--quiet"]
    # An earlier fit may have pushed the table out of the page cache.
    with (Path(folder) / "t.parquet").open("rb") as file:
        while file.read(1 << 24):
            pass
    started = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, check=True)
    return Run(
        time.perf_counter() - started, int(done.stderr) * 1024 / 1e6, json.loads(done.stdout)
    )


def run(threads: int) -> None:
    columns = ["Command", "No budget, s", "1GB, s", "1GB / no budget"]
    report.heading("Larger than memory", [*columns, "No budget, peak MB", "1GB, peak MB"])
    fit = [
        "fit",
        "t.parquet",
        "--target=y",
        "--models=boost",
        *(f"--set={setting}" for setting in SETTINGS),
    ]
    predict = ["predict", "t.tabmill", "t.parquet", "--output=p.parquet"]
    evaluate = ["evaluate", "t.tabmill", "t.parquet"]
    with scratch() as folder:
        in_subprocess(write, Path(folder) / "t.parquet")
        for command, result in ((fit, "fingerprint"), (predict, "rows"), (evaluate, "scores")):
            budget = ["--memory=1GB", *(["--spill-dir=."] if command is fit else [])]
            free = tabmill(folder, *command, f"--threads={threads}")
            limited = tabmill(folder, *command, f"--threads={threads}", *budget)
            if free.output[result] != limited.output[result]:
                raise SystemExit(f"the budget changed the {result} of {command[0]}")
            times = (
                f"{free.seconds:.3g}",
                f"{limited.seconds:.3g}",
                f"**{limited.seconds / free.seconds:.2f}**",
            )
            report.row(
                [
                    command[0],
                    *times,
                    f"{free.peak_megabytes:,.0f}",
                    f"**{limited.peak_megabytes:,.0f}**",
                ]
            )
