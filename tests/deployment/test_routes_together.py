"""Imported and distilled models take the routes that any booster takes."""

import json
import sqlite3
from contextlib import closing

import pandas as pd
import pytest
import small_models
from imported_models import NEW, SCORE, X, lightgbm, save
from numpy.testing import assert_allclose
from onnx_graphs import cells
from onnxruntime import InferenceSession
from servers import serving

import tabmill

pytestmark = pytest.mark.slow
ROWS = NEW.astype({"plan": object, "shop": int})


@pytest.fixture(params=["imported", "zero as missing", "distilled"])
def model(request, tmp_path):
    if request.param == "distilled":
        return small_models.fit("ensemble", X, SCORE).distill(X, params={"boost.n_estimators": 9})
    booster = lightgbm(zero_as_missing=request.param == "zero as missing")
    return tabmill.import_model(save(booster, tmp_path))


def test_sql_onnx_and_the_server_give_its_predictions(model, tmp_path):
    expected = model.predict(ROWS)

    model.export(tmp_path / "model.sql", dialect="sqlite", table="new", keep="index")
    with closing(sqlite3.connect(":memory:")) as database:
        ROWS.to_sql("new", database)
        found = pd.read_sql((tmp_path / "model.sql").read_text(), database).sort_values("index")
    assert_allclose(found.prediction, expected, rtol=1e-9)

    model.export(tmp_path / "model.onnx")
    session = InferenceSession(tmp_path / "model.onnx")
    texts = ROWS.astype({"shop": str})
    kinds = {"tensor(string)": 8, "tensor(double)": 11}
    inputs = {port.name: cells(texts[port.name], kinds[port.type]) for port in session.get_inputs()}
    assert_allclose(session.run(["prediction"], inputs)[0][:, 0], expected, rtol=1e-9)

    model.save(tmp_path / "model.tabmill")
    with serving("model.tabmill", folder=tmp_path) as server:
        answer = server.post(json.loads(ROWS.to_json(orient="records", double_precision=15)))
    assert_allclose([row["prediction"] for row in answer.json], expected, rtol=1e-9)


def test_python_names_what_sql_lacks(model, tmp_path):
    with pytest.raises(tabmill.ParameterError, match="dialect and a table"):
        model.export(tmp_path / "model.sql")
    with pytest.raises(tabmill.ParameterError, match="duckdb, postgres or sqlite"):
        model.export(tmp_path / "model.sql", dialect="mysql", table="new")
