"""Imported and distilled models take the routes that any booster takes."""

import csv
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


def by_sqlite(model, rows, folder):
    model.export(folder / "model.sql", dialect="sqlite", table="new", keep="index")
    with closing(sqlite3.connect(":memory:")) as database:
        rows.to_sql("new", database)
        found = pd.read_sql((folder / "model.sql").read_text(), database)
    return found.sort_values("index").prediction


def by_onnx(model, rows, folder):
    model.export(folder / "model.onnx")
    session = InferenceSession(folder / "model.onnx")
    kinds = {"tensor(string)": 8, "tensor(double)": 11}
    inputs = {port.name: cells(rows[port.name], kinds[port.type]) for port in session.get_inputs()}
    return session.run(["prediction"], inputs)[0][:, 0]


def test_sql_onnx_and_the_server_give_its_predictions(model, tmp_path):
    expected = model.predict(ROWS)
    assert_allclose(by_sqlite(model, ROWS, tmp_path), expected, rtol=1e-9)
    assert_allclose(by_onnx(model, ROWS.astype({"shop": str}), tmp_path), expected, rtol=1e-9)

    model.save(tmp_path / "model.tabmill")
    with serving("model.tabmill", folder=tmp_path) as server:
        answer = server.post(json.loads(ROWS.to_json(orient="records", double_precision=15)))
    assert_allclose([row["prediction"] for row in answer.json], expected, rtol=1e-9)


def test_python_names_what_sql_lacks(model, tmp_path):
    with pytest.raises(tabmill.ParameterError, match="dialect and a table"):
        model.export(tmp_path / "model.sql")
    with pytest.raises(tabmill.ParameterError, match="duckdb, postgres or sqlite"):
        model.export(tmp_path / "model.sql", dialect="mysql", table="new")


@pytest.mark.parametrize(
    "known",
    [["cook", "cook ", " cook", "Cook", 'a, "b" ', " ", "nurse"], ["cook", "Cook", "nurse"]],
)
def test_levels_with_outer_spaces_are_the_same_on_every_route(known, tmp_path):
    train = pd.DataFrame({"job": pd.Categorical(known * 40), "size": [1.0, 2.0] * 20 * len(known)})
    booster = lightgbm(train, [*range(len(known))] * 40, rounds=20, max_cat_to_onehot=10)
    model = tabmill.import_model(save(booster, tmp_path))
    jobs = [*known, "cook ", "Cook ", " nurse"]
    rows = pd.DataFrame({"job": jobs, "size": 1.0})
    by_level = dict(zip(known, model.predict(rows[: len(known)]), strict=True))
    assert_allclose(list(by_level.values()), range(len(known)), atol=0.1)
    expected = [by_level[job if job in known else job.strip()] for job in jobs]
    assert list(model.predict(rows)) == expected

    for quoting in [csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC]:
        for columns in [["job", "size"], ["size", "job"]]:
            rows[columns].to_csv(
                tmp_path / "new.csv", index=False, quoting=quoting, lineterminator="\r\n"
            )
            assert list(model.predict(tmp_path / "new.csv")) == expected
    # openpyxl does not mark a lone space with xml:space="preserve", so that cell would be empty.
    filled = rows[rows.job != " "]
    filled.to_excel(tmp_path / "new.xlsx", index=False)
    assert list(model.predict(tmp_path / "new.xlsx")) == [expected[row] for row in filled.index]

    assert_allclose(by_sqlite(model, rows, tmp_path), expected, rtol=1e-9)
    assert_allclose(by_onnx(model, rows, tmp_path), expected, rtol=1e-9)


def test_levels_in_another_case_are_the_same_on_every_route(tmp_path):
    known = ["north-east side", "Évry", "cook", "COOK"]
    train = pd.DataFrame({"job": pd.Categorical([*known, None] * 40)})
    booster = lightgbm(train, [*range(5)] * 40, rounds=20, max_cat_to_onehot=10)
    model = tabmill.import_model(save(booster, tmp_path))
    # "Cook" could be either of two levels, so it counts as missing.
    expected = {"North-East Side": 0, "North-east side": 0, "ÉVRY": 1, "évry": 1, "Cook": 4}
    rows = pd.DataFrame({"job": list(expected)})
    with pytest.warns(tabmill.TabmillWarning, match="Cook"):
        predicted = model.predict(rows)
    assert_allclose(predicted, list(expected.values()), atol=0.1)
    assert_allclose(by_sqlite(model, rows, tmp_path), predicted, rtol=1e-9)
    assert_allclose(by_onnx(model, rows, tmp_path), predicted, rtol=1e-9)


def test_a_key_that_rows_spell_in_two_ways_is_refused(tmp_path):
    model = tabmill.BoostRegressor(n_estimators=2).fit(pd.DataFrame({"age": range(40)}), range(40))
    model.model_.save(tmp_path / "model.tabmill")
    mixed, both = [{"age": 3}, {"Age": 30}], [{"age": 3, "Age": 4}, {"age": None, "Age": 30}]
    (tmp_path / "new.jsonl").write_text("\n".join(map(json.dumps, mixed)))
    with pytest.raises(tabmill.DataError, match='key "age", and others "Age"'):
        model.model_.predict(tmp_path / "new.jsonl")
    with serving("model.tabmill", folder=tmp_path) as server:
        assert server.post(mixed).is_error(400, "Spell it alike")
        assert server.post(both).status == 200
