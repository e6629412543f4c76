"""Sharded boosting on one-thread workers, beside one process and XGBoost's own Dask interface."""

import time
from collections.abc import Callable
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import processes
import report
import workloads
from distributed import Client, LocalCluster, wait
from sklearn.metrics import log_loss

import tabmill

ROWS = (1_000_000, 5_000_000)
ROUNDS = 100
DEPTH = 7
PARTITIONS = 20
OURS = {
    "n_estimators": ROUNDS,
    "learning_rate": 0.1,
    "growth": "depthwise",
    "max_depth": DEPTH,
    "l2_regularization": 1.0,
    "early_stopping": False,
}
THEIRS = {"objective": "binary:logistic", "eta": 0.1, "max_depth": DEPTH, "tree_method": "hist"}


class Run(NamedTuple):
    seconds: float
    peak_megabytes: float
    model: Any
    # The bytes that each of tabmill's workers sent in a round.
    bytes_per_round: list[float]


def local(folder: Path, threads: int) -> Run:
    X, y = (
        np.concatenate([np.load(folder / f"{name}{number}.npy") for number in range(PARTITIONS)])
        for name in "Xy"
    )
    processes.reset_peak_memory()
    cost, model = processes.measured(
        lambda: tabmill.fit(X, y, models="boost", params={"boost": OURS}, n_jobs=threads)
    )
    return Run(cost.seconds, cost.peak_megabytes, model, [])


def ours(client: Client, X: Any, y: Any) -> Any:
    return tabmill.dask.fit(client, X, y, sharded=True, params={"boost": OURS})


def theirs(client: Client, X: Any, y: Any) -> Any:
    from xgboost import dask as xgboost

    return xgboost.train(client, THEIRS, xgboost.DaskQuantileDMatrix(client, X, y), ROUNDS)


def on_cluster(train: Callable[..., Any], folder: Path, workers: int) -> Run:
    """Times a fit whose partitions are already in the workers' memory."""
    options: Any = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(n_workers=workers, **options) as cluster, Client(cluster) as client:
        addresses = list(client.nthreads())

        def part(name: str, number: int) -> Any:
            path = folder / f"{name}{number}.npy"
            worker = addresses[number * workers // PARTITIONS]
            like = np.load(path, "r")
            return da.from_delayed(
                client.submit(np.load, path, workers=worker), like.shape, like.dtype
            )

        X, y = (
            da.concatenate([part(name, number) for number in range(PARTITIONS)]) for name in "Xy"
        )
        X, y = client.persist([X, y])
        wait([X, y])
        started = time.perf_counter()
        result = train(client, X, y)
        seconds = time.perf_counter() - started
        peaks = client.run(processes.megabytes, "VmHWM")
        time.sleep(1)
        sent = [event["bytes_per_round"] for _, event in client.get_events("tabmill")]
        return Run(seconds, max(peaks.values()), result, sent)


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
        X, y, X_test, y_test = workloads.dense(rows)
        with processes.scratch() as scratch:
            folder = Path(scratch)
            for name, whole in {"X": X, "y": y}.items():
                for number, partition in enumerate(np.array_split(whole, PARTITIONS)):
                    np.save(folder / f"{name}{number}.npy", partition)
            alone = processes.in_subprocess(local, folder, threads)
            sharded = on_cluster(ours, folder, threads)
            if alone.model.fingerprint != sharded.model.fingerprint:
                raise SystemExit("the sharded model is not that of one machine")
            loss = log_loss(y_test, alone.model.predict_proba(X_test))
            lines = [
                (f"One process, {threads} threads", alone, "", loss),
                (f"{threads} workers", sharded, f"{mean(sharded.bytes_per_round) / 1e6:.1f}", loss),
            ]
            if rows == ROWS[-1]:
                peer = on_cluster(theirs, folder, threads)
                loss = log_loss(y_test, peer.model["booster"].inplace_predict(X_test))
                lines.append((f"XGBoost, {threads} workers", peer, "", loss))
        for name, (seconds, peak, *_), sent, loss in lines:
            report.row([f"{rows:,}", name, f"{seconds:.3g}", f"{peak:,.0f}", sent, f"{loss:.4f}"])
