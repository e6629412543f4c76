"""Sharded boosting on one-thread workers, beside one process and XGBoost's own Dask interface."""

import time
from collections.abc import Callable
from pathlib import Path
from statistics import mean
from typing import Any

import dask.array as da
import numpy as np
import processes
import report
import workloads
from distributed import Client, LocalCluster, wait
from sklearn.metrics import log_loss

import tabmill

ROWS = (1_000_000, 5_000_000)
ROUNDS, DEPTH, PARTITIONS = 100, 7, 20
OURS = {
    "n_estimators": ROUNDS,
    "learning_rate": 0.1,
    "growth": "depthwise",
    "max_depth": DEPTH,
    "l2_regularization": 1.0,
    "early_stopping": False,
}
THEIRS = {"objective": "binary:logistic", "eta": 0.1, "max_depth": DEPTH, "tree_method": "hist"}


def local(folder: Path, threads: int) -> list[Any]:
    X, y = (
        np.concatenate([np.load(folder / f"{name}{own}.npy") for own in range(PARTITIONS)])
        for name in "Xy"
    )
    processes.forget_peak()
    cost, model = processes.measured(
        lambda: tabmill.fit(X, y, models="boost", params={"boost": OURS}, n_jobs=threads)
    )
    return [cost.seconds, cost.peak_megabytes, model]


def ours(client: Client, X: Any, y: Any) -> Any:
    return tabmill.dask.fit(client, X, y, sharded=True, params={"boost": OURS})


def theirs(client: Client, X: Any, y: Any) -> Any:
    from xgboost import dask as xgboost

    return xgboost.train(client, THEIRS, xgboost.DaskQuantileDMatrix(client, X, y), ROUNDS)


def on_cluster(train: Callable[..., Any], folder: Path, workers: int) -> list[Any]:
    """The seconds from partitions in the workers' memory, their greatest peak, and the result."""
    options: Any = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(n_workers=workers, **options) as cluster, Client(cluster) as client:
        homes = list(client.nthreads())

        def part(name: str, number: int) -> Any:
            path, home = folder / f"{name}{number}.npy", homes[number * workers // PARTITIONS]
            like = np.load(path, "r")
            return da.from_delayed(
                client.submit(np.load, path, workers=home), like.shape, like.dtype
            )

        X, y = (da.concatenate([part(name, own) for own in range(PARTITIONS)]) for name in "Xy")
        X, y = client.persist([X, y])
        wait([X, y])
        started = time.perf_counter()
        result = train(client, X, y)
        seconds, peaks = time.perf_counter() - started, client.run(processes.megabytes, "VmHWM")
        time.sleep(1)
        sent = [own["bytes_per_round"] for _, own in client.get_events("tabmill")]
        return [seconds, max(peaks.values()), result, sent]


def run(threads: int) -> None:
    columns = [
        "Rows",
        "Run",
        "Fit, s",
        "Peak of a process, MB",
        "Sent by each, MB a round",
        "Test log loss",
    ]
    report.heading("Cluster", columns)
    for rows in ROWS:
        X, y, new, truth = workloads.dense(rows)
        with processes.scratch() as scratch:
            folder = Path(scratch)
            for name, whole in {"X": X, "y": y}.items():
                for number, own in enumerate(np.array_split(whole, PARTITIONS)):
                    np.save(folder / f"{name}{number}.npy", own)
            alone, sharded = (
                processes.apart(local, folder, threads),
                on_cluster(ours, folder, threads),
            )
            if alone[2].fingerprint != sharded[2].fingerprint:
                raise SystemExit("the sharded model is not that of one machine")
            loss = log_loss(truth, alone[2].predict_proba(new))
            lines = [
                (f"One process, {threads} threads", alone, "", loss),
                (f"{threads} workers", sharded, f"{mean(sharded[3]) / 1e6:.1f}", loss),
            ]
            if rows == ROWS[-1]:
                peer = on_cluster(theirs, folder, threads)
                loss = log_loss(truth, peer[2]["booster"].inplace_predict(new))
                lines.append((f"XGBoost, {threads} workers", peer, "", loss))
        for name, (seconds, peak, *_), sent, loss in lines:
            report.row([f"{rows:,}", name, f"{seconds:.3g}", f"{peak:,.0f}", sent, f"{loss:.4f}"])
