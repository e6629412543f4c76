"""A model as a Polars expression."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from conftest import quick_fit
from flight_models import NAMES, assert_columns_equal, expected_columns, fitted, new_rows

import tabmill
import tabmill.polars

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def table():
    return pl.from_pandas(new_rows())


@pytest.mark.parametrize("name", NAMES)
def test_the_results_are_those_of_predict(name, table):
    results = table.select(tabmill.polars.predict_all(fitted(name))).unnest("predictions")
    assert_columns_equal(results.to_dict(as_series=False), expected_columns(name, new_rows()))


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_a_lazy_query_of_a_file_knows_its_schema_and_can_filter(engine, table, tmp_path):
    table.with_row_index().write_parquet(tmp_path / "rows.parquet", row_group_size=50)
    query = pl.scan_parquet(tmp_path / "rows.parquet")
    query = query.with_columns(tabmill.polars.predict(fitted("threshold")))
    assert query.collect_schema()["prediction"] == pl.String
    late = query.filter(pl.col("prediction") == "late").select("index").collect(engine=engine)
    expected = np.flatnonzero(fitted("threshold").predict(new_rows()) == "late")
    assert 0 < len(expected) < len(table)
    assert late["index"].to_list() == expected.tolist()


def test_a_streaming_sink_writes_every_row_in_order(table, tmp_path):
    results = tabmill.polars.predict_all(fitted("ensemble"))
    pieces = pl.concat([piece.lazy() for piece in table.iter_slices(40)])
    pieces.select(results).unnest("predictions").sink_parquet(tmp_path / "out.parquet")
    written = pl.read_parquet(tmp_path / "out.parquet").to_dict(as_series=False)
    assert_columns_equal(written, expected_columns("ensemble", new_rows()))


def test_it_aggregates_by_group_and_takes_no_rows(table):
    prediction = tabmill.polars.predict(fitted("regression"))
    means = dict(table.drop_nulls("carrier").group_by("carrier").agg(prediction.mean()).rows())
    expected = pd.Series(fitted("regression").predict(new_rows())).groupby(new_rows().carrier)
    assert means == pytest.approx(expected.mean().to_dict())
    assert table.clear().select(prediction).schema == {"prediction": pl.Float64}


def test_a_threshold_and_an_interval_apply(table):
    model = fitted("threshold")
    labels = table.select(tabmill.polars.predict(model, threshold=0.7))["prediction"].to_list()
    assert labels == model.predict(table, threshold=0.7).tolist() != model.predict(table).tolist()
    model = fitted("regression")
    results = table.select(tabmill.polars.predict_all(model, interval=0.8)).unnest("predictions")
    assert np.array_equal(results["lower", "upper"], model.predict_interval(table, 0.8))


def test_a_wrong_argument_is_refused_before_any_query():
    with pytest.raises(tabmill.ParameterError, match="threshold is for two classes"):
        tabmill.polars.predict(fitted("regression"), threshold=0.5)
    with pytest.raises(tabmill.ParameterError, match="predict_all"):
        tabmill.polars.predict(fitted("targets"))
    with pytest.raises(tabmill.ParameterError, match="interval"):
        tabmill.polars.predict_all(fitted("threshold"), interval=0.9)
    with pytest.raises(tabmill.ParameterError, match="fitted estimator"):
        tabmill.polars.predict(tabmill.BoostRegressor())


def test_notes_and_errors_name_their_column(table):
    model = fitted("regression")
    unseen = table.with_columns(carrier=pl.lit("ZZ"))
    with pytest.warns(tabmill.TabmillWarning, match="carrier"):
        unseen.select(tabmill.polars.predict(model))
    with pytest.raises(tabmill.DataError, match="carrier"):
        unseen.select(tabmill.polars.predict(model, strict=True))
    with pytest.raises(pl.exceptions.ColumnNotFoundError, match="carrier"):
        table.drop("carrier").select(tabmill.polars.predict(model))


def test_names_that_polars_reads_as_patterns_are_only_names(frame):
    frame = frame.rename(columns={"age": "*", "spend": "^.*$"})
    model = quick_fit(frame)
    predicted = pl.from_pandas(frame).select(tabmill.polars.predict(model))
    assert predicted["prediction"].to_list() == model.predict(frame).tolist()


def test_an_expression_of_an_estimator_can_be_pickled(frame):
    X = frame.drop(columns="y")
    estimator = tabmill.BoostClassifier(n_estimators=5).fit(X, frame.y)
    expression = pickle.loads(pickle.dumps(tabmill.polars.predict(estimator)))
    assert pl.from_pandas(X).select(expression)["prediction"].to_list() == list(
        estimator.predict(X)
    )


def test_importing_tabmill_imports_none_of_the_tools():
    script = "import sys, tabmill; tabmill.Model, tabmill.Explanation; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"mlflow", "pandas", "polars", "pyarrow", "pyspark", "shap", "skops"} & set(modules)
