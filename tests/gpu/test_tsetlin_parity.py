"""A Tsetlin machine on a GPU is the one that the CPU trains, state for state."""

import json

import numpy as np
import pytest
from gpus import CUDA, DEVICES, REAL, count, driver, ready
from numpy.testing import assert_array_equal

import tabmill

EVERY_OPTION = {"n_states": 12, "max_literals": 5, "clause_dropout": 0.2, "literal_dropout": 0.2}


@pytest.fixture(params=DEVICES)
def device(request):
    return ready(request.param)


def fit(X, y, device, **params):
    params = {"n_clauses": 10, "epochs": 2, "early_stopping": False, "specificity": 3} | params
    return tabmill.fit(X, y, models="tsetlin", params={"tsetlin": params}, device=device)


def assert_same(X, y, device, **params):
    cpu, gpu = fit(X, y, "cpu", **params), fit(X, y, device, **params)
    assert gpu.plan[0]["device"].startswith(device)
    assert gpu.fingerprint == cpu.fingerprint
    assert states(gpu) == states(cpu)
    votes = cpu.predict_votes(X)
    assert votes.any()
    assert_array_equal(gpu.to(device).predict_votes(X), votes)


def states(model):
    content = model._native.to_bytes()
    size = int.from_bytes(content[:8], "little")
    start, end = json.loads(content[8 : 8 + size])["predictor.training.planes"]["data_offsets"]
    return content[8 + size + start : 8 + size + end]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "task", "params"),
    [
        ((70,), "classes", {"weighted": False}),
        ((100,), "classes", EVERY_OPTION | {"batch_size": 7}),
        ((9,), "classes", {"early_stopping": True, "epochs": 3, "fuzzy_literals": 4}),
        ((20,), "classes", {"coalesced": True}),
        ((20,), "labels", {"coalesced": True, "batch_size": 5}),
        ((20,), "labels", EVERY_OPTION),
        ((20,), "values", {}),
        ((20,), "values", {"coalesced": True, "fuzzy_literals": 2, "batch_size": 3}),
        ((75,), "classes", {"patch": 5, "batch_size": 4}),
        ((4, 40), "classes", EVERY_OPTION | {"patch": [2, 3], "batch_size": 4}),
        ((5, 5, 2), "values", {"patch": 2, "fuzzy_literals": 6, "batch_size": 2}),
        ((3, 4, 3), "labels", {"patch": [2, 2, 2], "coalesced": True}),
    ],
    ids=str,
)
def test_every_variant(device, shape, task, params):
    X = np.random.default_rng(0).integers(0, 4, (75, *shape))
    first = X.reshape(75, -1)[:, :2]
    y = {"classes": first[:, 0], "labels": first > 1, "values": first * 0.3}[task]
    assert_same(X, y, device, **params)


@pytest.mark.slow
def test_rows_that_do_not_fit_a_buffer_are_sent_in_parts(device, monkeypatch):
    monkeypatch.setenv("TABMILL_GPU_BUFFER_BYTES", "65536")
    X = np.random.default_rng(0).random((1100, 500)) < 0.5
    assert_same(X, X[:, 0], device, batch_size=25)


def test_updates_are_replayed_with_no_wait_and_no_data_between_them(monkeypatch):
    if REAL or not CUDA:
        pytest.skip("counts the stand-in's calls")
    X = np.random.default_rng(0).random((640, 320)) < 0.5
    ready("cuda")
    found = {}
    for graphs in ("on", "off"):
        monkeypatch.setenv("TABMILL_CUDA_GRAPHS", graphs)
        driver().stand_in_reset()
        found[graphs] = fit(X, X[:, 0], "cuda", n_clauses=4, epochs=3).fingerprint
        launched = (count("replays"), count("launches on 0"), count("graphs"))
        assert launched == ((30, 128, 0) if graphs == "on" else (0, 2 * 3 * 640, 0))
        assert count("waits") < 20
        assert count("downloaded") < 2 * 8 * 640
    assert found["on"] == found["off"]
    monkeypatch.setenv("TABMILL_CUDA_GRAPHS", "no")
    with pytest.raises(tabmill.ParameterError, match="on or off"):
        fit(X, X[:, 0], "cuda")


@pytest.mark.slow
def test_a_driver_that_cuts_loops_short_is_noticed():
    if REAL or DEVICES == CUDA:
        pytest.skip("needs software Vulkan")
    X = np.random.default_rng(0).random((4, 300, 300)) < 0.5
    with pytest.raises(tabmill.DeviceError, match="cuts long loops short"):
        fit(X, [0, 1, 0, 1], ready("vulkan"), patch=20, n_clauses=1)
