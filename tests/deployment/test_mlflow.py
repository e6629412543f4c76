"""The MLflow flavor, and estimators in the default format of mlflow.sklearn. Stores are local."""

import json
import os

# MLflow reads this when it is imported.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

import mlflow
import numpy as np
import pandas as pd
import pytest
import skops.io
from conftest import quick_fit
from flight_models import (
    FEATURES,
    NAMES,
    assert_columns_equal,
    expected_columns,
    fitted,
    new_rows,
    training_rows,
)
from mlflow.exceptions import MlflowException
from mlflow.pyfunc import scoring_server
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from small_models import SMALL

import tabmill
import tabmill.mlflow

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*input example was not")]


@pytest.fixture(autouse=True)
def local_store(tmp_path, monkeypatch):
    """A folder as the store. mlflow-skinny has no database."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "store").as_uri())
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", (tmp_path / "store").as_uri())
    monkeypatch.delenv("TABMILL_TRUST", raising=False)


def as_pyfunc(model, **options):
    tabmill.mlflow.save_model(model, "saved", **options)
    return mlflow.pyfunc.load_model("saved")


def served(pyfunc, body, content_type="application/json"):
    """The answer of the function behind `mlflow models serve`."""
    schema = pyfunc.metadata.get_input_schema()
    answer = scoring_server.invocations(body, content_type, pyfunc, schema)
    return pd.DataFrame(json.loads(answer.response)["predictions"])


@pytest.mark.filterwarnings("ignore:Hint. Inferred schema")
@pytest.mark.parametrize("name", NAMES)
def test_the_pyfunc_gives_the_results_of_predict_with_the_types_of_its_signature(name):
    pyfunc = as_pyfunc(fitted(name))
    results = pyfunc.predict(new_rows())
    assert_columns_equal(results, expected_columns(name, new_rows()))
    inferred = mlflow.models.infer_signature(results.head()).inputs
    assert pyfunc.metadata.get_output_schema() == inferred


def test_integers_may_later_be_missing_and_a_column_may_be_all_missing():
    pyfunc = as_pyfunc(fitted("regression"))
    assert pyfunc.metadata.get_input_schema().input_names() == FEATURES
    rows = training_rows()[FEATURES][40:60]
    assert rows.distance.dtype == np.int64
    for frame in (rows, rows.assign(distance=np.nan, carrier=np.nan, day=None), rows[:0]):
        results = pyfunc.predict(frame)
        assert_columns_equal(results, expected_columns("regression", frame))
        assert results.index.equals(frame.index)


@pytest.mark.parametrize("form", ["dataframe_split", "dataframe_records", "instances", "csv"])
def test_the_server_takes_each_form_of_request(form):
    rows = new_rows()[FEATURES]
    pyfunc = as_pyfunc(fitted("threshold"))
    if form == "csv":
        results = served(pyfunc, rows.to_csv(index=False), "text/csv")
    else:
        table = rows.to_json(orient="split" if "split" in form else "records", date_format="iso")
        results = served(pyfunc, f'{{"{form}": {table}}}')
    assert_columns_equal(results, expected_columns("threshold", rows))


def test_a_bad_request_gets_a_400_that_names_its_column():
    pyfunc = as_pyfunc(fitted("threshold"))
    row = dict.fromkeys(FEATURES) | {"distance": "far"}
    with pytest.raises(MlflowException, match='column "distance"') as raised:
        served(pyfunc, json.dumps({"dataframe_records": [row]}))
    assert raised.value.get_http_status_code() == 400
    with pytest.raises(MlflowException, match=r"missing inputs \['day'\]"):
        pyfunc.predict(new_rows().drop(columns="day"))


def test_a_logged_model_is_registered_and_loaded_by_its_uri():
    model = fitted("ensemble")
    with mlflow.start_run():
        example = training_rows()[FEATURES].head()
        info = tabmill.mlflow.log_model(
            model, name="delays", input_example=example, registered_model_name="delays"
        )
    assert set(info.flavors) == {"tabmill", "python_function"}
    assert info.signature == tabmill.mlflow.signature(model)
    for uri in (info.model_uri, "models:/delays/1"):
        assert tabmill.mlflow.load_model(uri).fingerprint == model.fingerprint
    results = mlflow.pyfunc.load_model("models:/delays/1").predict(new_rows())
    assert_columns_equal(results, expected_columns("ensemble", new_rows()))


def test_the_folder_has_the_model_file_and_its_requirements_and_no_pickle(frame, tmp_path):
    model = tabmill.fit(frame, "y", models="lightgbm", n_jobs=1)
    tabmill.mlflow.save_model(model, tmp_path / "saved", extra_pip_requirements=["rich"])
    files = {path.name for path in (tmp_path / "saved").rglob("*") if path.is_file()}
    assert files == {
        "MLmodel",
        "model.tabmill",
        "requirements.txt",
        "conda.yaml",
        "python_env.yaml",
    }
    lines = (tmp_path / "saved" / "requirements.txt").read_text().split()
    packages = {line.partition("==")[0] for line in lines}
    assert packages == {"mlflow", "tabmill", "lightgbm", "pandas", "rich"}


def test_a_model_of_an_array_takes_arrays():
    X = np.random.default_rng(0).random((80, 3))
    estimator = tabmill.BoostRegressor(n_estimators=5).fit(X, X[:, 0])
    assert np.array_equal(as_pyfunc(estimator).predict(X).prediction, estimator.predict(X))


def test_a_signature_of_ones_own_replaces_the_default(frame):
    X = frame.drop(columns="y").astype({"age": float})
    pyfunc = as_pyfunc(quick_fit(frame), signature=mlflow.models.infer_signature(X))
    with pytest.raises(MlflowException, match="Can not safely convert int64"):
        pyfunc.predict(frame)


@pytest.fixture
def with_pickle(frame):
    return tabmill.fit(frame, "y", models=DecisionTreeClassifier(max_depth=2), n_jobs=1)


def test_a_model_that_holds_a_pickle_needs_trust(with_pickle, frame, monkeypatch):
    tabmill.mlflow.save_model(with_pickle, "saved")
    with pytest.raises(tabmill.ModelFileError, match="trust=True"):
        tabmill.mlflow.load_model("saved")
    with pytest.raises(tabmill.ModelFileError, match="TABMILL_TRUST=1"):
        mlflow.pyfunc.load_model("saved")
    expected = with_pickle.predict(frame).tolist()
    assert tabmill.mlflow.load_model("saved", trust=True).predict(frame).tolist() == expected
    monkeypatch.setenv("TABMILL_TRUST", "1")
    assert mlflow.pyfunc.load_model("saved").predict(frame).prediction.tolist() == expected


def test_skops_neither_saves_nor_opens_a_pickle_inside_a_model(with_pickle, tmp_path):
    with pytest.raises(tabmill.ParameterError, match="pickle"):
        skops.io.dumps(with_pickle)
    with_pickle.save(tmp_path / "model.tabmill")
    state = {"content": (tmp_path / "model.tabmill").read_bytes()}
    with pytest.raises(tabmill.ModelFileError, match="pickle"):
        tabmill.Model.__new__(tabmill.Model).__setstate__(state)


def test_mlflow_sklearn_logs_an_estimator_in_its_default_format():
    rows = training_rows()
    estimator = tabmill.BoostClassifier(n_estimators=10).fit(rows[FEATURES], rows.status)
    trusted = tabmill.mlflow.skops_trusted_types(estimator)
    with mlflow.start_run():
        info = mlflow.sklearn.log_model(
            estimator, name="delays", skops_trusted_types=trusted, pip_requirements=["tabmill"]
        )
    assert info.flavors["sklearn"]["serialization_format"] == "skops"
    loaded = mlflow.sklearn.load_model(info.model_uri)
    assert np.array_equal(loaded.predict_proba(new_rows()), estimator.predict_proba(new_rows()))
    with pytest.raises(tabmill.ModelFileError, match="flavors python_function, sklearn"):
        tabmill.mlflow.load_model(info.model_uri)


@pytest.mark.parametrize(
    "name", [name for name in dir(tabmill) if name.endswith(("Classifier", "Regressor"))]
)
def test_skops_restores_every_estimator_in_a_pipeline(name):
    X = np.random.default_rng(0).random((80, 3))
    kind = getattr(tabmill, name)
    options = SMALL.get(kind._family, {"models": "glm", "cv": 2})
    if kind._family == "gp":
        options = {"kernel": tabmill.kernels.RBF()}
    y = X[:, 0] + np.random.default_rng(1).normal(0, 0.3, len(X))
    y = y if name.endswith("Regressor") else np.where(y > 0.5, "a", "b")
    pipeline = make_pipeline(StandardScaler(), kind(**options, n_jobs=1)).fit(X, y)
    trusted = tabmill.mlflow.skops_trusted_types(pipeline)
    loaded = skops.io.loads(skops.io.dumps(pipeline), trusted=trusted)
    assert np.array_equal(loaded.predict(X), pipeline.predict(X))
    assert loaded[-1].model_.fingerprint == pipeline[-1].model_.fingerprint
