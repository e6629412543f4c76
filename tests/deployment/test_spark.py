"""The function for Spark's mapInArrow, on Arrow batches, and in Spark where that is installed."""

import os
import pickle
import sys

import pyarrow as pa
import pytest
from flight_models import NAMES, assert_columns_equal, expected_columns, fitted, new_rows

import tabmill
import tabmill.spark

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def table():
    return pa.Table.from_pandas(new_rows())


def mapped(table, model, **options):
    """Runs the function as an executor does: unpickled, on an iterator of batches."""
    predictor = pickle.loads(pickle.dumps(tabmill.spark.Predictor(model, **options)))
    return pa.Table.from_batches(predictor(iter(table.to_batches(max_chunksize=70))))


@pytest.mark.parametrize("name", NAMES)
def test_batches_get_the_results_of_predict_after_their_own_columns(name, table):
    output = mapped(table, fitted(name))
    assert output.select(table.column_names).equals(table)
    results = output.drop_columns(table.column_names).to_pydict()
    assert_columns_equal(results, expected_columns(name, new_rows()))


def test_keep_chooses_the_columns_and_others_may_be_of_any_type(table):
    table = table.append_column("tags", pa.array([["a"]] * len(table)))
    output = mapped(table, fitted("regression"), keep=["tags", "day"], interval=0.9)
    assert output.column_names == ["tags", "day", "prediction", "lower", "upper"]
    assert (
        output["upper"].to_pylist() == fitted("regression").predict_interval(table)[:, 1].tolist()
    )
    assert mapped(table, fitted("regression"), keep=[]).column_names == ["prediction"]


def test_an_empty_batch_has_the_same_types(table):
    predictor = tabmill.spark.Predictor(fitted("threshold"))
    [batch] = table.to_batches()
    empty, full = predictor([batch.slice(0, 0), batch])
    assert empty.schema == full.schema


def test_a_column_that_is_absent_or_has_a_results_name_is_refused(table):
    with pytest.raises(tabmill.DataError, match=r'lacks.*"carrier"'):
        mapped(table.drop_columns("carrier"), fitted("regression"))
    with pytest.raises(tabmill.DataError, match='keep has "id"'):
        mapped(table, fitted("regression"), keep="id")
    with pytest.raises(tabmill.DataError, match='"Prediction"'):
        mapped(table.append_column("Prediction", table["day"]), fitted("regression"))


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    """pyspark is 450 MB and needs Java, so it is not among the requirements of the tests."""
    sql = pytest.importorskip("pyspark.sql")
    settings = {
        "spark.ui.enabled": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        "spark.sql.session.timeZone": "Asia/Tokyo",
        "spark.sql.execution.arrow.maxRecordsPerBatch": "70",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        session = sql.SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
        yield session
        session.stop()


def test_spark_itself_accepts_the_schema_and_gives_the_results_of_predict(spark, tmp_path):
    path = os.fspath(tmp_path / "rows.parquet")
    new_rows().to_parquet(path, coerce_timestamps="us")
    frame = spark.read.parquet(path)
    for name in NAMES:
        output = tabmill.spark.predict(fitted(name), frame).toArrow()
        results = output.drop_columns(frame.columns).to_pydict()
        assert_columns_equal(results, expected_columns(name, new_rows()))
    with pytest.raises(tabmill.DataError, match=r'lacks.*"carrier"'):
        tabmill.spark.predict(fitted("regression"), frame.drop("carrier"))
