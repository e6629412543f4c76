"""What an earlier version stored opens whole, and gives what it gave."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
from conftest import codes
from stored import HERE, JOBS, MODELS, SNAPSHOTS, fit, results

import tabmill

# These sum floats in an order that depends on the processor.
TOLERANCES = {"gp": 1e-6, "mlp": 1e-4, "ensemble": 1e-4, "routed": 1e-6, "guest": 1e-6}


# The forecaster was trained on later days than some of the new rows, and gets no future values.
@pytest.mark.filterwarnings("ignore:9 rows lack some of .size.")
@pytest.mark.filterwarnings("ignore:column .day. has 1 row far outside")
@pytest.mark.parametrize("name", sorted({*JOBS, *(path.stem for path in MODELS.iterdir())}))
def test_a_model_gives_what_it_gave_and_is_saved_whole(name, tmp_path):
    path = MODELS / f"{name}.tabmill"
    model, record = tabmill.load(path), json.loads(path.with_suffix(".json").read_text())
    assert model.fingerprint == record["fingerprint"]
    found, tolerance = results(model), TOLERANCES.get(name.partition("-")[0], 1e-12)
    for method, expected in record["results"].items():
        if np.asarray(expected).dtype == float:
            np.testing.assert_allclose(
                found[method], expected, tolerance, tolerance, err_msg=method
            )
        else:
            assert found[method] == expected, method

    model.save(tmp_path / "again.tabmill")
    before, after = map(safetensors.numpy.load_file, [path, tmp_path / "again.tabmill"])
    manifests = [json.loads(arrays.pop("manifest").tobytes()) for arrays in (before, after)]
    assert manifests[0].items() <= manifests[1].items()
    for array in before.keys() - {"~sha256"}:
        assert before[array].tobytes() == after[array].tobytes(), array


@pytest.mark.parametrize("name", SNAPSHOTS)
def test_a_snapshot_is_resumed(name, tmp_path):
    folder = shutil.copytree(HERE / "snapshots" / name, tmp_path / name)
    assert "resumed" in codes(fit(*SNAPSHOTS[name], checkpoint=folder))
