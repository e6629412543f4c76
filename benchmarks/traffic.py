"""What crosses between the host and a CUDA device for one tree, counted by the stand-in driver.

It needs Linux and g++, and no GPU. It exits with 1 if the resident route misses a limit.
"""

import ctypes
import runpy
from pathlib import Path
from typing import NamedTuple

import report
import workloads
from processes import in_subprocess

ROWS = (100_000, 1_000_000)
LEAVES = 127
ROUNDS = 4
MAX_BYTES = 256_000
# The trees of two tables differ in shape, and so in their batches.
MAX_GROWTH = 1.25
# For the peaks of the gradients, the root's sums, the leaves' sums and the held-out score.
WAITS_BESIDE_BATCHES = 4
# The Huber loss has no kernel, so its gradients and its split search are on the host.
ROUTES = {"on the host": "huber", "on the device": "squared_error"}


class Traffic(NamedTuple):
    uploaded: float
    downloaded: float
    waits: float
    batches: float
    replays: float
    launches: float

    @property
    def bytes(self) -> float:
        return self.uploaded + self.downloaded


COUNTERS = ("uploaded", "downloaded", "waits", "ran choose_splits", "replays", "direct launches")


def per_tree(rows: int, loss: str, threads: int) -> Traffic:
    """The means of the rounds after the first, each of which also scores the held-out rows."""
    stand_in = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "gpu" / "stand_in.py"))
    driver = ctypes.CDLL(str(stand_in["build"]() / "libcuda.so"))
    driver.stand_in_count.restype = ctypes.c_long
    import tabmill

    counts = []
    X, y, *_ = workloads.dense(rows)
    tabmill.fit(
        X,
        y + X[:, 0],
        loss=loss,
        models="boost",
        params={"boost": {"n_estimators": ROUNDS, "max_leaf_nodes": LEAVES, "refit": False}},
        callbacks=lambda _: counts.append([driver.stand_in_count(n.encode()) for n in COUNTERS]),
        device="cuda",
        n_jobs=threads,
    )
    ends = zip(counts[0], counts[-1], strict=True)
    return Traffic(*((last - first) / (len(counts) - 1) for first, last in ends))


def problems(small: Traffic, large: Traffic) -> list[str]:
    missed = {
        "the bytes grow with the rows": large.bytes > MAX_GROWTH * small.bytes,
        f"a tree takes over {MAX_BYTES:,} bytes": max(small.bytes, large.bytes) > MAX_BYTES,
        "the host waits more than once for a batch": any(
            round(counted.waits - counted.batches, 6) > WAITS_BESIDE_BATCHES
            for counted in (small, large)
        ),
        "some launches are not in a graph": small.launches + large.launches > 0,
    }
    return [problem for problem, is_missed in missed.items() if is_missed]


def run(threads: int) -> None:
    columns = ["Gradients and search", "Rows", "Up, KB", "Down, KB", "Waits", "Batches"]
    report.heading("GPU traffic", [*columns, "Graph replays", "Other launches"])
    counted = {}
    for route, loss in ROUTES.items():
        counted[route] = [in_subprocess(per_tree, rows, loss, threads) for rows in ROWS]
        for rows, (up, down, *others) in zip(ROWS, counted[route], strict=True):
            counts = (f"{count:,.0f}" for count in (up / 1e3, down / 1e3, *others))
            report.row([route, f"{rows:,}", *counts])
    if missed := problems(*counted["on the device"]):
        raise SystemExit("; ".join(missed))
