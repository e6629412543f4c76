"""The Open Inference Protocol, through Triton's client."""

import json
from contextlib import closing

import numpy as np
import pytest
import tritonclient.http as triton
from conftest import customers, quick_fit
from servers import ROW, serving
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory, model):
    path = tmp_path_factory.mktemp("inference") / "model.tabmill"
    model.save(path)
    with serving(path, "--name", "churn") as server:
        yield server


def client_of(server):
    return closing(triton.InferenceServerClient(f"127.0.0.1:{server.port}"))


def tensor(name, values, binary=True):
    values = np.asarray(values)
    result = triton.InferInput(name, values.shape, np_to_triton_dtype(values.dtype))
    return result.set_data_from_numpy(values, binary_data=binary)


def tensors(frame, binary=True):
    return [tensor(name, frame[[name]].to_numpy(), binary) for name in frame]


def test_the_client_reads_health_and_metadata(server, model):
    with client_of(server) as client:
        assert client.is_server_live()
        assert client.is_server_ready()
        assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
        metadata = client.get_model_metadata("churn")
        [version] = metadata["versions"]
        assert model.fingerprint.startswith(version)
        assert client.is_model_ready("churn", version)
        assert not client.is_model_ready("churn", "0")
        with pytest.raises(InferenceServerException, match='has "churn"'):
            client.get_model_metadata("other")
    found = [(tensor["name"], tensor["datatype"]) for tensor in metadata["inputs"]]
    assert found == [("age", "FP64"), ("spend", "FP64"), ("plan", "BYTES")]
    found = [(tensor["name"], tensor["datatype"]) for tensor in metadata["outputs"]]
    assert found == [("prediction", "BYTES"), ("p_no", "FP64"), ("p_yes", "FP64")]


@pytest.mark.parametrize("binary", [True, False])
def test_tensors_get_the_models_predictions(server, model, binary):
    frame = customers(50, seed=1).drop(columns="y")
    frame.loc[0, "plan"] = None
    names = ["p_yes", "prediction"]
    outputs = None if binary else [triton.InferRequestedOutput(name, False) for name in names]
    with client_of(server) as client:
        inputs = tensors(frame.fillna({"plan": ""}), binary)
        result = client.infer("churn", inputs, outputs=outputs, request_id="7")
    assert np.array_equal(result.as_numpy("p_yes"), model.predict_proba(frame)[:, [1]])
    assert list(result.as_numpy("prediction").astype(str)[:, 0]) == list(model.predict(frame))
    assert ("data" not in result.get_output("p_yes")) == binary
    assert (result.get_output("p_no") is not None) == binary
    assert result.get_response()["id"] == "7"
    assert "parameters" not in result.get_response()


def test_every_type_of_number_is_read(server, model):
    types = ["u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]
    others = [tensor("spend", [True]), tensor("plan", np.array(["a"], object))]
    expected = model.predict_proba({"age": 77, "spend": 1, "plan": "a"})[0, 1]
    with client_of(server) as client:
        for dtype in types:
            result = client.infer("churn", [tensor("age", np.array([77], dtype)), *others])
            assert result.as_numpy("p_yes").item() == expected, dtype


def test_parameters_go_in_and_notes_come_out(server):
    frame = customers(20, seed=1).drop(columns="y").assign(plan="new")
    with client_of(server) as client:
        parameters = {"threshold": 0.9, "reasons": 1, "keep": "age", "other": "ignored"}
        result = client.infer("churn", tensors(frame), parameters=parameters)
    expected = server.post(frame.to_json(orient="records"), "threshold=0.9&reasons=1&keep=age")
    assert json.loads(result.get_response()["parameters"]["notes"]) == expected.notes != []
    for name in ("prediction", "reason_1", "age"):
        cells = [str(row[name] or "") for row in expected.json]
        assert list(result.as_numpy(name).astype(str)[:, 0]) == cells


@pytest.mark.parametrize(("target", "dtype"), [("class", "int64"), ("flag", "bool"), ("y", "f8")])
def test_a_matrix_has_the_features_in_order(tmp_path, target, dtype):
    X = np.random.default_rng(0).random((200, 3))
    y = {"class": (X[:, 0] * 3).astype(int), "flag": X[:, 1] > 0.5, "y": X[:, 2]}[target]
    model = quick_fit(X, y)
    model.save(tmp_path / "numbers.tabmill")
    with serving(tmp_path / "numbers.tabmill") as server, client_of(server) as client:
        found = client.infer("numbers", [tensor("input-0", X)]).as_numpy("prediction")
        nested = {"name": "X", "shape": [2, 3], "datatype": "FP64", "data": X[:2].tolist()}
        answer = server.post({"inputs": [nested]}, path="/v2/models/numbers/infer")
    assert found.dtype == dtype
    assert np.array_equal(found[:, 0], model.predict(X))
    assert answer.json["outputs"][0]["data"] == list(found[:2, 0])


@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        ({"data": ["old"]}, 400, 'column "age", row 1'),
        ({"data": [1, 2]}, 400, '"age" does not have the 1 FP64 value'),
        ({"data": [1, 2], "shape": [2]}, 400, '"spend" has 1 row, but "age" has 2'),
        ({"shape": [1, 2, 3]}, 400, '"age" has a shape'),
        ({"shape": [-1]}, 400, "JSON cannot be read"),
        ({"shape": [2**60]}, 413, "rows"),
        ({"datatype": "REAL"}, 400, '"age" has the datatype "REAL"'),
        ({"parameters": {"binary_data_size": 8}}, 400, "binary_data_size"),
        ({"name": "years"}, 400, 'lacks 1 column.*"age"'),
    ],
)
def test_a_bad_tensor_is_named(server, change, status, message):
    inputs = [
        {
            "name": name,
            "shape": [1],
            "datatype": "BYTES" if name == "plan" else "FP64",
            "data": [cell],
        }
        for name, cell in ROW.items()
    ]
    inputs[0] |= change
    answer = server.post({"inputs": inputs}, path="/v2/models/churn/infer")
    assert answer.is_error(status, message)


def test_an_unknown_output_is_an_error(server):
    inputs, outputs = tensors(customers(1)), [triton.InferRequestedOutput("p_yess")]
    with client_of(server) as client, pytest.raises(InferenceServerException, match='"p_yes"'):
        client.infer("churn", inputs, outputs=outputs)
