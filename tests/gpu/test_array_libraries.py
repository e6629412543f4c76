"""Real CuPy and PyTorch arrays, which need real hardware."""

import threading

import numpy as np
import pytest
from conftest import codes, quick_fit, run
from gpus import CUDA, REAL

import tabmill
from tabmill import Dataset

pytestmark = pytest.mark.skipif(not (REAL and CUDA), reason="needs a real CUDA device")
DEVICE = CUDA[0] if CUDA else "cuda"
NUMBER = int(DEVICE.partition(":")[2] or 0)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.cuda.set_device(NUMBER)
    return torch


@pytest.fixture
def cupy():
    cupy = pytest.importorskip("cupy")
    cupy.cuda.Device(NUMBER).use()
    return cupy


@pytest.fixture(params=["cupy", "torch"])
def to_device(request):
    library = request.getfixturevalue(request.param)
    if request.param == "cupy":
        return library.asarray
    return lambda array: library.from_numpy(array).cuda()


@pytest.mark.parametrize("interface", [lambda array: array, OnlyDLPack], ids=["as is", "DLPack"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_bins_give_the_model_of_their_table(to_device, interface, order, dtype, frame, model):
    bins = model.binning.transform(frame).astype(dtype, order)
    data = Dataset.from_cuda_bins(interface(to_device(bins)), model.binning, frame.y)
    assert quick_fit(data, None).fingerprint == model.fingerprint


@pytest.mark.parametrize("interface", [lambda array: array, OnlyDLPack], ids=["as is", "DLPack"])
def test_a_slice_of_rows_is_read_from_its_offset(to_device, interface, frame, model):
    array = to_device(model.binning.transform(frame))[101:]
    data = Dataset.from_cuda_bins(interface(array), model.binning)
    assert (model.predict_proba(data) == model.predict_proba(frame[101:])).all()


def test_values_and_targets_give_the_model_of_their_copies_on_the_host(to_device):
    X = np.random.default_rng(0).random((2000, 5), dtype=np.float32)
    y = X[:, 0] + X[:, 1]
    fitted = quick_fit(to_device(X), to_device(y), device="cpu")
    assert fitted.fingerprint == quick_fit(X, y).fingerprint
    assert "copied_to_host" in codes(fitted)


def test_a_large_array_is_binned_where_it_is(to_device):
    X = np.random.default_rng(0).random((300_000, 5), dtype=np.float32)
    y = X[:, 0] + X[:, 1] > 1
    booster = tabmill.BoostClassifier(n_estimators=9, device=DEVICE)
    model = booster.fit(to_device(X), to_device(y)).model_
    assert "binned_on_device" in codes(model)
    expected = tabmill.BoostClassifier(**booster.get_params() | {"device": "cpu"}).fit(X, y)
    model.to(DEVICE)
    assert (booster.predict(to_device(X)) == expected.predict(X)).all()
    array = to_device(X)
    for method in ("predict", "predict_proba", "predict_raw"):
        found = getattr(model, method)(array)
        assert (type(found), found.device) == (type(array), array.device)
        assert found.tolist() == getattr(expected.model_, method)(X).tolist()


@pytest.mark.parametrize("interface", [lambda array: array, OnlyDLPack], ids=["as is", "DLPack"])
def test_a_tensor_that_is_still_being_written_is_waited_for(torch, interface, frame, model):
    # With the GPU open, nothing but the wait delays the copy.
    opened = quick_fit(frame).to(DEVICE)
    bins = torch.from_numpy(model.binning.transform(frame)).cuda()
    late = torch.zeros_like(bins)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        late.copy_(bins)
        data = Dataset.from_cuda_bins(interface(late), model.binning)
    assert (opened.predict_proba(data) == model.predict_proba(frame)).all()


@pytest.mark.parametrize("allocator", ["expandable_segments:True", "backend:cudaMallocAsync"])
def test_tensors_from_pytorchs_other_allocators(torch, allocator, monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", allocator)
    script = f"""
        import torch
        model = fit()
        bins = torch.from_numpy(model.binning.transform(X)).to({DEVICE!r}).repeat(150, 1)
        found = model.predict_raw(tabmill.Dataset.from_cuda_bins(bins, model.binning))
        print((found[-len(X):] == model.predict_raw(X)).all())
    """
    assert run(script) == ["True"]


def fit_machine(device):
    X = np.random.default_rng(0).random((300, 40)) < 0.5
    machine = tabmill.TsetlinClassifier(n_clauses=4, epochs=1, early_stopping=False, device=device)
    return machine.fit(X, X[:, 0]).model_.fingerprint


def test_another_thread_may_wait_for_the_device_while_graphs_are_built(torch):
    done, errors = threading.Event(), []

    def disturb():
        try:
            while not done.is_set():
                torch.cuda.synchronize(NUMBER)
        except RuntimeError as error:
            errors.append(error)

    thread = threading.Thread(target=disturb)
    thread.start()
    try:
        fingerprints = {fit_machine(DEVICE) for _ in range(10)}
    finally:
        done.set()
        thread.join()
    assert (fingerprints, errors) == ({fit_machine("cpu")}, [])


def test_a_fit_does_not_break_a_graph_that_pytorch_is_capturing(torch):
    values, graph, found = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph(), []
    opened = quick_fit(np.eye(30), np.arange(30.0)).to(DEVICE)
    with torch.cuda.graph(graph):
        values.add_(1)
        thread = threading.Thread(target=lambda: found.append(fit_machine(opened.device)))
        thread.start()
        thread.join()
    graph.replay()
    assert (values.tolist(), found) == ([2] * 4, [fit_machine("cpu")])


def test_pytorch_keeps_its_memory_when_tabmill_releases_the_gpu(torch, frame):
    values = torch.arange(4, device="cuda")
    quick_fit(frame, device=DEVICE)
    assert (values + 1).tolist() == [1, 2, 3, 4]
