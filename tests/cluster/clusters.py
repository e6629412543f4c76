"""A cluster of processes on this machine, and tables to cut into partitions."""

import itertools
from contextlib import contextmanager

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import tabmill

FEW_ROUNDS = {"boost.n_estimators": 8, "boost.max_depth": 4}


@contextmanager
def cluster(workers, **options):
    options = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"} | options
    with (
        LocalCluster(n_workers=workers, **options) as local_cluster,
        Client(local_cluster) as client,
    ):
        yield client


def shops(rows=9000, seed=0):
    """Every kind of column, sorted so that no partition is like the whole."""
    random = np.random.default_rng(seed)
    shop, item = random.integers(0, 120, rows), random.integers(0, 40, rows)
    frame = pd.DataFrame(
        {
            "row_id": random.permutation(rows),
            "price": np.where(random.random(rows) < 0.1, np.nan, random.gamma(2, 9, rows)),
            "count": random.integers(0, 5, rows),
            "shop": [f"shop {number}" for number in shop],
            "item": pd.Categorical([f"item {number}" for number in item]),
            "day": pd.Timestamp("2020") + pd.to_timedelta(random.integers(0, 900, rows), "D"),
            "due": [f"{day % 28 + 1}/{day % 12 + 1}/2021" for day in np.arange(rows) * 28 // rows],
            "w": random.choice([0, 0.3, 1, 25], rows),
        }
    )
    score = np.sin(shop) + 2.0 * (shop % 3 == item % 3) + frame.price.fillna(30) / 20
    frame["y"] = score + random.normal(size=rows)
    return frame.sort_values("count", kind="stable", ignore_index=True)


def cut(frame, *cuts):
    """Partitions that end at these rows."""
    ends = itertools.pairwise([0, *cuts, len(frame)])
    return joined([frame[start:end] for start, end in ends])


def joined(parts):
    return dd.from_delayed(list(map(dask.delayed, parts)), meta=parts[0][:0], verify_meta=False)


def fit_both(client, frame, cuts, target="y", params=None, **options):
    """Fits on the cluster and on one machine, asserts that the models agree, and returns both."""
    options |= {"params": FEW_ROUNDS | (params or {})}
    model = tabmill.dask.fit(client, cut(frame, *cuts), target, sharded=True, **options)
    alone = tabmill.fit(frame, target, models="boost", **options)
    assert model.schema == alone.schema
    assert model.history == alone.history
    assert model.fingerprint == alone.fingerprint
    assert model.leaderboard[0]["scores"] == alone.leaderboard[0]["scores"]
    return model, alone
