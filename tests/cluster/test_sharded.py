"""One booster on rows that stay on their workers."""

import os
import signal
import time
import uuid

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from clusters import FEW_ROUNDS, cluster, cut, fit_both, joined, shops
from conftest import codes
from gpus import ready

import tabmill

UNEVEN = (1, 1, 700, 5000, 5000, 5100, 8999)


@pytest.fixture(scope="module")
def client():
    with cluster(3) as client:
        yield client


def traffic(client, workers=3):
    """What each worker logged of its traffic in the last fit."""
    # A worker's events reach the scheduler in order, so this one arrives after those of the fit.
    topic = uuid.uuid4().hex
    client.run(lambda dask_worker: dask_worker.log_event(topic, {}))
    while len(client.get_events(topic)) < workers:
        time.sleep(0.01)
    return [event for _, event in client.get_events("tabmill")][-workers:]


@pytest.mark.slow
@pytest.mark.parametrize(("workers", "threads"), [(1, 1), (2, 2)])
def test_any_number_of_workers_gives_the_model_of_one_machine(workers, threads):
    with cluster(workers, threads_per_worker=threads) as client:
        model, _ = fit_both(client, shops(), UNEVEN, weight="w")
    assert f"sharded over {workers} worker" in model.plan[0]["reason"]


@pytest.mark.slow
def test_workers_on_a_gpu_give_the_same_model():
    device, frame = ready("vulkan"), shops()
    with cluster(2) as client:
        table = cut(frame, *UNEVEN)
        model = tabmill.dask.fit(client, table, "y", sharded=True, params=FEW_ROUNDS, device=device)
    assert model.plan[0]["device"].startswith(device)
    alone = tabmill.fit(frame, "y", models="boost", params=FEW_ROUNDS, device="cpu")
    assert model.fingerprint == alone.fingerprint


@pytest.mark.slow
def test_three_workers_with_uneven_and_empty_partitions_give_the_same_model_and_notes(client):
    frame = shops()
    frame.loc[::50, "y"] = np.nan
    model, alone = fit_both(
        client,
        frame,
        UNEVEN,
        weight="w",
        params={
            "boost.n_estimators": 3000,
            "boost.learning_rate": 0.5,
            "boost.n_iter_no_change": 3,
        },
    )
    assert model.rounds < 100
    assert (model.notes, model.signal) == (alone.notes, alone.signal)
    assert {"identifier", "missing_target", "zero_weight"} <= set(codes(model))
    assert sorted(n for event in traffic(client) for n in event["partitions"]) == [0, 2, 3, 5, 6, 7]
    assert np.array_equal(model.predict_interval(frame[:9]), alone.predict_interval(frame[:9]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "params",
    [
        {"growth": "depthwise", "subsample": 0.6, "max_features": 0.5, "early_stopping": False},
        {"growth": "leafwise", "max_depth": 12, "categorical": "native", "max_bins": 700},
        {"split": "conditional", "growth": "depthwise", "dropout": 0.3, "refit": False},
        {"categorical": "statistics", "interaction_cst": [["shop", "item"], ["price"]]},
    ],
    ids=lambda params: str(next(iter(params.values()))),
)
def test_every_way_to_grow_gives_the_same_model(client, params):
    fit_both(
        client, shops(), UNEVEN, params={f"boost.{name}": value for name, value in params.items()}
    )


def jobs():
    frame = shops()
    positive, bands = np.exp(frame.y / 2), pd.qcut(frame.y, [0, 0.001, 0.5, 1], ["a", "b", "c"])
    yield (
        "classes",
        frame.assign(y=bands.astype(str)).sort_values("y"),
        {"class_weight": "balanced"},
    )
    yield (
        "two classes",
        frame.assign(y=frame.y > 2),
        {"metric": "roc_auc", "monotone": {"price": "up"}},
    )
    yield "few rows, in folds", frame[::5], {"weight": "w"}
    yield "too few to hold out", frame[::1500], {}
    yield "huber", frame, {"loss": "huber", "weight": "w"}
    yield "tweedie", frame.assign(y=positive, e=frame.w + 1), {"loss": "tweedie", "exposure": "e"}
    yield "aft", frame.assign(y=positive, e=frame.w > 0), {"loss": "aft", "event": "e"}
    yield "baseline", frame, {"baseline": "w", "roles": {"count": "categorical"}, "drop": "day"}
    yield "two targets", frame, {"target": ["y", "w"]}
    yield "a validation table", frame, {"valid": shops(500, 1).assign(due="1/1/2021")}
    queries = frame.assign(y=frame.y.clip(0, 4).round(), q=(np.arange(9000) // 100 * 7) % 90)
    yield "ranking", queries, {"query": "q"}
    yield "groups", queries, {"group": "q"}
    yield "a shard that does not count", frame.assign(w=frame.index >= 6000), {"weight": "w"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("frame", "options"), [pytest.param(*job[1:], id=job[0]) for job in jobs()]
)
def test_every_kind_of_job_gives_the_same_model(client, frame, options):
    fit_both(client, frame, [len(frame) * ninth // 9 for ninth in range(1, 9)], **options)


@pytest.mark.slow
def test_a_large_chunked_array_gives_the_same_model_with_the_traffic_of_a_small_one(client):
    X = np.random.default_rng(0).random((1_100_000, 4), np.float32)
    y, sent = X[:, 0] + X[:, 1] > 1, []
    params = {"boost.n_estimators": 4, "boost.max_depth": 3, "boost.early_stopping": False}
    # Both tables then send packed cells, which are for up to 4,095 rows each.
    params["boost.subsample"] = 0.3
    for rows in (20_000, len(X)):
        table = client.persist(da.from_array(X[:rows], chunks=(rows // 11, 3)))
        model = tabmill.dask.fit(client, table, y[:rows], sharded=True, params=params)
        alone = tabmill.fit(X[:rows], y[:rows], models="boost", params=params)
        assert model.fingerprint == alone.fingerprint
        sent.append(sum(event["bytes_per_round"] for event in traffic(client)))
    assert sent[1] == pytest.approx(sent[0], rel=0.01)


@pytest.mark.slow
def test_over_a_million_labels_are_an_identifier_or_are_refused(client):
    rows = 1_000_002
    frame = pd.DataFrame(
        {"user_id": np.arange(rows), "x": np.arange(rows) % 7, "y": np.arange(rows) % 7 > 3}
    )
    params = {"boost.n_estimators": 1, "boost.early_stopping": False}
    assert "identifier" in codes(fit_both(client, frame, [400_000], params=params)[0])
    frame.loc[rows - 1, "user_id"] = 0
    assert "identifier" not in codes(fit_both(client, frame, [400_000], params=params)[0])
    with pytest.raises(tabmill.DataError, match=r'"user_id" has over 1,000,000 different labels'):
        fit_both(client, frame, [400_000], roles={"user_id": "categorical"})


@pytest.mark.slow
def test_a_column_may_be_empty_or_of_whole_numbers_in_some_partitions(client):
    frame = shops(3000)
    parts = [
        frame[:1000].assign(shop=np.nan),
        frame[1000:2000].astype({"count": float}),
        frame[2000:].assign(price=None),
    ]
    model = tabmill.dask.fit(client, joined(parts), "y", sharded=True, params=FEW_ROUNDS)
    frame = frame.assign(
        shop=frame.shop.mask(frame.index < 1000), price=frame.price.mask(frame.index >= 2000)
    )
    assert (
        model.fingerprint == tabmill.fit(frame, "y", models="boost", params=FEW_ROUNDS).fingerprint
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda part: part.drop(columns="price"),
            'partition 2 lacks the column "price" of partition 0',
        ),
        (lambda part: part.assign(more=1), 'partition 2 has a column "more"'),
        (lambda part: part[part.columns[::-1]], "partition 2 has its columns in another order"),
        (
            lambda part: part.astype({"count": str}),
            'partition 2 has text in column "count", and partition 0 has numbers',
        ),
        (lambda part: part.assign(w=-1), r'column "w", row 1 of partition 2'),
    ],
)
def test_a_partition_that_disagrees_is_named(client, change, message):
    frame = shops(300)
    table = joined([frame[:100], frame[100:200], change(frame[200:])])
    with pytest.raises(tabmill.DataError, match=message):
        tabmill.dask.fit(client, table, "y", weight="w", sharded=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "cox", "event": "w"}, "the loss cox needs the rows of several shards"),
        ({"event": "w"}, "the loss cox needs"),
        ({"quantiles": 0.5}, "the loss quantile needs"),
        ({"loss": lambda y, scores: (scores - y, 1)}, "a loss function may need"),
        ({"models": "gp"}, "one booster and runs no search"),
        ({"effort": "best"}, "one booster and runs no search"),
        ({"cv": 3}, "cannot take cv"),
        ({"shards": 3}, 'no option "shards"'),
    ],
)
def test_what_shards_cannot_do_is_refused_before_the_table_is_computed(client, options, message):
    table = cut(shops(100)).map_partitions(lambda part: 1 / 0, meta=shops(1))
    with pytest.raises(tabmill.ParameterError, match=message):
        tabmill.dask.fit(client, table, "y", sharded=True, **options)


@pytest.mark.slow
def test_a_query_in_two_partitions_is_refused(client):
    frame = shops(300).assign(y=np.arange(300) % 3, q=np.arange(300) // 20)
    with pytest.raises(tabmill.DataError, match='a query of column "q" is split across partitions'):
        tabmill.dask.fit(client, cut(frame, 110), "y", query="q", sharded=True)


@pytest.mark.slow
def test_a_callback_stops_all_workers_or_fails_the_fit_and_the_cluster_survives(client):
    with pytest.raises(ZeroDivisionError):
        fit_both(client, shops(), UNEVEN, callbacks=lambda _: 1 / 0)
    options = {
        "callbacks": lambda step: step.number == 3,
        "params": {"boost.early_stopping": False},
    }
    assert fit_both(client, shops(), UNEVEN, **options)[0].rounds == 3


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["training", "refitting"])
def test_a_killed_worker_is_recovered_from(stage, tmp_path):
    mark, here = tmp_path / "killed", os.getpid()
    with cluster(3) as client:
        processes = list(client.run(os.getpid).values())

        def kill(step):
            if (
                os.getpid() != here
                and (step.stage, step.number) == (stage, 5)
                and not mark.exists()
            ):
                mark.touch()
                others = [pid for pid in processes if pid != os.getpid()]
                os.kill(os.getpid() if stage == "training" else others[0], signal.SIGKILL)

        model, _ = fit_both(client, shops(), UNEVEN, weight="w", callbacks=kill)
    assert model.notes[codes(model).index("worker_lost")]["count"] >= 1
