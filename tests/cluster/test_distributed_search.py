"""A search whose trials and folds run on a cluster, and lazy predictions."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from clusters import FEW_ROUNDS, cluster, cut, shops
from conftest import codes, customers, quick_fit
from distributed import get_task_stream
from sklearn.linear_model import RidgeClassifier

import tabmill


@pytest.fixture(scope="module")
def client():
    with cluster(2, memory_limit="2GB") as client:
        yield client


def spread(client, frame, target="y", **options):
    """Asserts that a fit gives the model of one machine, and returns the worker of each task."""
    with get_task_stream(client) as stream:
        model = tabmill.dask.fit(
            client, cut(frame, 100, 100, 150), target, sharded=False, **options
        )
    alone = tabmill.fit(frame, target, n_jobs=1, **options)
    assert model.fingerprint == alone.fingerprint
    scores = [
        [(entry["name"], entry["score"]) for entry in fitted.leaderboard]
        for fitted in (model, alone)
    ]
    assert (scores[0], model.notes) == (scores[1], alone.notes)
    return [task["worker"] for task in stream.data if "perform" in str(task["key"])]


@pytest.mark.slow
def test_the_default_run_is_that_of_one_machine_and_uses_every_worker(client):
    workers = spread(client, customers(600), "age")
    assert len(workers) >= 8
    assert len(set(workers)) == 2


@pytest.mark.slow
def test_every_family_and_external_models_can_run_there(client):
    names = "boost forest gp tsetlin mlp glm scorecard rulefit additive lightgbm"
    models = [*names.split(), RidgeClassifier()]
    assert len(spread(client, customers(200), models=models, effort="fast", weight="age")) >= 11


@pytest.mark.slow
def test_tuning_is_that_of_one_machine(client):
    params = {"boost.n_estimators": 15}
    assert len(spread(client, customers(200), models="boost", effort="best", params=params)) > 40


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "tasks"),
    [
        ({"models": "boost", "cv": 4}, 4),
        ({"models": "forest", "cv": 3, "params": {"forest.n_estimators": 10}}, 3),
        ({"models": "gp", "cv": 3}, 2),
        ({"models": "lightgbm", "cv": 3}, 4),
        ({"models": "mlp", "cv": 3}, 0),
        ({"models": "boost", "order_by": "age"}, 0),
    ],
    ids=lambda value: value["models"] if isinstance(value, dict) else "",
)
def test_the_folds_of_one_learner_are_separate_tasks(client, options, tasks):
    assert len(spread(client, customers(300), **options)) == tasks


@pytest.mark.slow
def test_a_time_limit_and_a_failure_are_reported_from_the_workers(client, clock):
    table, endless = cut(customers(), 300), {"mlp.epochs": 10**5, "mlp.n_iter_no_change": 10**5}
    model = tabmill.dask.fit(client, table, "y", models="mlp", params=endless, time_limit=2)
    assert "time_limit" in codes(model)
    models = ["boost", RidgeClassifier(solver="none")]
    assert "learner_failed" in codes(
        tabmill.dask.fit(client, table, "y", models=models, effort="fast")
    )
    with pytest.raises(tabmill.DataError, match='no column "z"'):
        tabmill.dask.fit(client, table, "z")


@pytest.mark.slow
def test_the_size_decides_and_the_plan_says_so(client, monkeypatch):
    table = cut(shops(600), 300)
    small = tabmill.dask.fit(client, table, table.y, effort="fast", params=FEW_ROUNDS)
    assert "the whole table on each worker, as the table's" in small.plan[0]["reason"]
    monkeypatch.setattr(tabmill.dask._fit, "_MEMORY_FACTOR", 10**6)
    large = tabmill.dask.fit(client, table, table.y, params=FEW_ROUNDS)
    assert "sharded over 2 workers, as the table's" in large.plan[0]["reason"]
    assert "y" not in [column["name"] for column in large.schema["columns"]]
    with pytest.raises(
        tabmill.ParameterError, match=r"the table is sharded, as .* but .* no search"
    ):
        tabmill.dask.fit(client, table, "y", effort="best")


@pytest.mark.slow
def test_predictions_are_lazy_and_keep_the_index(client, model, frame, tmp_path):
    frame.index = frame.index * 2

    def marked(partition):
        (tmp_path / "computed").touch()
        return partition

    table = cut(frame, 100, 100, 101).map_partitions(marked, meta=frame[:0])
    labels = tabmill.dask.predict(client, model, table)
    probabilities = tabmill.dask.predict(client, model, table, method="predict_proba")
    assert (list(probabilities.columns), list(tmp_path.iterdir())) == (["p_no", "p_yes"], [])
    assert labels.compute().to_dict() == dict(zip(frame.index, model.predict(frame), strict=True))
    expected = pd.DataFrame(model.predict_proba(frame), frame.index, ["p_no", "p_yes"])
    pd.testing.assert_frame_equal(probabilities.compute(), expected)
    with pytest.raises(tabmill.DataError, match="age"):
        tabmill.dask.predict(client, model, table.drop(columns="age"))


@pytest.mark.slow
def test_an_array_gives_an_array(client):
    X = np.random.default_rng(0).random((300, 4))
    table, y = da.from_array(X, chunks=(70, 3)), (3 * X[:, 0]).astype(int)
    model = tabmill.dask.fit(client, table, da.from_array(y, chunks=200), models="boost")
    assert model.fingerprint == tabmill.fit(X, y, models="boost").fingerprint
    for method, shape in [("predict", (300,)), ("predict_proba", (300, 3))]:
        lazy = tabmill.dask.predict(client, model, table, method=method)
        assert lazy.shape == shape
        assert np.array_equal(lazy.compute(), getattr(model, method)(X))


def test_what_is_no_dask_table_or_has_no_rows_is_refused(client, frame):
    with pytest.raises(tabmill.DataError, match="Give a Dask DataFrame"):
        tabmill.dask.fit(client, frame, "y")
    with pytest.raises(tabmill.ParameterError, match=r"Give a distributed\.Client first"):
        tabmill.dask.fit(cut(frame), "y")
    with pytest.raises(tabmill.DataError, match="has no rows"):
        tabmill.dask.fit(client, cut(frame[:0], 0), "y")
    with pytest.raises(
        tabmill.DataError, match="partition 0: it has 100 rows, but its target has 90"
    ):
        tabmill.dask.fit(client, cut(frame[["age"]], 100), cut(frame, 90).y)


@pytest.mark.slow
@pytest.mark.parametrize("sharded", [True, False])
def test_labels_keep_to_their_rows_however_dask_makes_them(client, sharded, tmp_path):
    frame, options = shops(1200)[["price", "shop", "w", "y"]], {"params": FEW_ROUNDS}

    def fit(X, y, **more):
        return tabmill.dask.fit(client, X, y, sharded=sharded, models="boost", **options, **more)

    dd.from_pandas(frame, 4).to_parquet(tmp_path)
    read = dd.read_parquet(tmp_path)
    expected = tabmill.fit(frame, "y", weight="w", models="boost", **options)
    assert fit(read[["price", "shop"]], read.y, weight=read.w).fingerprint == expected.fingerprint

    copied = dd.from_pandas(frame.assign(y=frame.price > 15), 4)
    shuffled = copied.map_partitions(lambda part: part.sample(frac=1), meta=copied._meta)
    assert fit(shuffled[["price"]], shuffled.y).evaluate(copied.compute())["accuracy"] > 0.95

    labels = [np.nan, *["low", "high"] * 599, None]
    assert list(fit(read, labels).classes) == ["high", "low"]

    masked = np.ma.masked_greater(frame[["price", "w"]].to_numpy(), 20)
    alone = tabmill.fit(masked, frame.y.to_numpy(), models="boost", **options)
    assert fit(da.from_array(masked, (500, 2)), frame.y.to_numpy()).schema == alone.schema


def test_a_bad_target_or_cell_is_named(client, frame):
    table = cut(frame.assign(w=np.where(frame.index == 450, -1, 1)), 100, 200, 400)
    for target in ({"y": 1}, table.age.mean(), dask.delayed(frame.y)):
        with pytest.raises(tabmill.DataError, match="the target has no rows"):
            tabmill.dask.fit(client, table, target)
    with pytest.raises(tabmill.DataError, match='no column "Age"'):
        tabmill.dask.fit(client, table, ["spend", "Age"])
    with pytest.raises(tabmill.DataError, match="row 51 of partition 3"):
        tabmill.dask.fit(client, table, "y", weight="w", sharded=True)


@pytest.mark.slow
def test_labels_and_intervals_can_be_written(client, model, frame, tmp_path):
    table, ages = cut(frame, 100), quick_fit(frame, "age", cv=2)
    ranges = tabmill.dask.predict(client, ages, table, method="predict_interval", level=0.8)
    ranges.assign(label=tabmill.dask.predict(client, model, table)).to_parquet(tmp_path)
    written = pd.read_parquet(tmp_path)
    assert list(written.label) == list(model.predict(frame))
    assert np.array_equal(written[["lower", "upper"]], ages.predict_interval(frame, 0.8))


@pytest.mark.slow
def test_several_outputs_have_the_columns_of_the_command(client, frame):
    frame = frame.assign(twice=2 * frame.age, old=frame.age > 40, paid=frame.y == "yes")
    table, amounts = cut(frame, 100), quick_fit(frame, ["age", "twice"], cv=2)
    labels = quick_fit(frame, ["old", "paid"])
    ends = ["lower_age", "upper_age", "lower_twice", "upper_twice"]
    for model, method, names in [
        (amounts, "predict", ["prediction_age", "prediction_twice"]),
        (amounts, "predict_interval", ends),
        (labels, "predict", ["prediction_old", "prediction_paid"]),
        (labels, "predict_proba", ["p_old", "p_paid"]),
        (quick_fit(frame, "age", quantiles=[0.1, 0.9]), "predict", ["q_0.1", "q_0.9"]),
    ]:
        found = tabmill.dask.predict(client, model, table, method=method).compute()
        assert list(found.columns) == names
        assert np.array_equal(found, getattr(model, method)(frame).reshape(len(frame), -1))

    X = np.random.default_rng(0).random((300, 4))
    pairs = quick_fit(X, 2 * X[:, :2], cv=2)
    lazy = tabmill.dask.predict(client, pairs, da.from_array(X, 70), method="predict_interval")
    assert lazy.shape == (300, 2, 2)
    assert np.array_equal(lazy.compute(), pairs.predict_interval(X))
