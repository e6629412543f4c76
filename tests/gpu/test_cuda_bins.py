"""Bins that are already on a CUDA device."""

import ctypes

import numpy as np
import pytest
from conftest import customers, quick_fit
from gpus import CUDA, REAL, CudaArray, call, count, ready

import tabmill
from tabmill import BoostClassifier, Dataset

only_stand_in = pytest.mark.skipif(bool(REAL), reason="asks the stand-in what happened")


@pytest.fixture(params=CUDA)
def device(request):
    return ready(request.param)


@pytest.fixture
def bins(frame, model):
    return model.binning.transform(frame)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("kind", ["u1", "<u2"])
def test_bins_give_the_model_and_predictions_of_their_table(
    device, order, kind, bins, frame, model
):
    array = CudaArray(bins.astype(kind, order), device)
    data = Dataset.from_cuda_bins(array, model.binning, frame.y)
    array.write(np.zeros_like(bins, kind))
    call("cuStreamSynchronize", array.stream, device=array.device)
    fitted = quick_fit(data, None)
    assert fitted.fingerprint == model.fingerprint
    assert fitted.plan[0]["device"] == f"cuda:{array.device}"
    assert (fitted.predict_proba(frame) == model.predict_proba(data)).all()
    assert model.evaluate(data) == model.evaluate(frame)


def test_version_2_names_no_stream_so_the_whole_device_is_waited_for(device, bins, frame, model):
    array = CudaArray(bins, device, version=2)
    del array.__cuda_array_interface__["stream"]
    data = Dataset.from_cuda_bins(array, model.binning)
    assert (model.predict_proba(data) == model.predict_proba(frame)).all()


class DLPackArray:
    """The stand-in's memory is the host's, so NumPy can make the capsule."""

    def __init__(self, bins, is_versioned):
        self.bins, self.is_versioned = bins, is_versioned
        self.zeros = CudaArray(np.zeros_like(bins))
        call("cuStreamSynchronize", self.zeros.stream)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream, **version):
        if version and not self.is_versioned:
            raise TypeError("max_version is unknown")
        bins, address = self.bins, self.zeros.address
        call("stand_in_write_later", address, bins.ctypes.data, bins.nbytes, stream)
        memory = (ctypes.c_char * bins.nbytes).from_address(address)
        view = np.ndarray(bins.shape, bins.dtype, memory, strides=bins.strides)
        return view.__dlpack__(**version)


@only_stand_in
@pytest.mark.parametrize("is_versioned", [True, False])
@pytest.mark.parametrize(("kind", "order"), [("u1", "C"), ("<u2", "F")])
def test_dlpack_is_read_and_waited_for(device, is_versioned, kind, order, bins, frame, model):
    array = DLPackArray(bins.astype(kind, order), is_versioned)
    data = Dataset.from_cuda_bins(array, model.binning)
    assert (model.predict_proba(data) == model.predict_proba(frame)).all()
    with pytest.raises(tabmill.DataError, match="typestr is '<f4'"):
        Dataset.from_cuda_bins(DLPackArray(bins.astype("f4"), is_versioned), model.binning)


def test_weights_held_out_rows_and_validation_tables_work(device, monkeypatch):
    monkeypatch.setenv("TABMILL_GPU_BUFFER_BYTES", "65536")
    frame, valid = customers(20_000), customers(300, seed=1)
    weight = np.arange(len(frame)) % 3
    params = {"boost.n_estimators": 4}
    for table in (None, valid):
        expected = tabmill.fit(
            frame, "y", weight=weight, valid=table, params=params, models="boost"
        )

        def binned(rows, binning=expected.binning, **more):
            array = CudaArray(binning.transform(rows), device)
            return Dataset.from_cuda_bins(array, binning, rows.y, **more)

        for form in [None] if table is None else [table, binned(table)]:
            fitted = tabmill.fit(
                binned(frame, weight=weight), valid=form, params=params, models="boost"
            )
            assert fitted.fingerprint == expected.fingerprint
            assert fitted.leaderboard[0]["scores"] == expected.leaderboard[0]["scores"]


def test_an_estimator_takes_bins(device, bins, frame, model):
    data = Dataset.from_cuda_bins(CudaArray(bins, device), model.binning, frame.y)
    estimator = BoostClassifier(n_estimators=20, early_stopping=False).fit(data)
    assert (estimator.predict_proba(data) == model.predict_proba(frame)).all()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"version": 1}, "version is 1"),
        ({"shape": (1800,)}, r"shape is \(1800,\)"),
        ({"shape": (900, 2)}, "2 columns, but the binning has 3"),
        ({"shape": (0, 3)}, "0 rows"),
        ({"shape": (2**63, 3)}, "rows"),
        ({"shape": (2**30, 3)}, "declares a span of 3,221,225,472 bytes"),
        ({"typestr": "<f4"}, "typestr is '<f4'"),
        ({"typestr": ">u2"}, "little-endian"),
        ({"typestr": "|i1"}, "uint8"),
        ({"strides": (6, 2)}, r"strides is \(6, 2\)"),
        ({"mask": 1}, "mask"),
        ({"stream": 0}, "stream is 0"),
        ({"data": (8, False)}, "not in the memory of a CUDA device"),
        ({"data": (7, False), "typestr": "<u2"}, "aligned"),
    ],
)
def test_anything_else_is_refused_by_name(device, overrides, message, bins, model):
    with pytest.raises(tabmill.DataError, match=message):
        Dataset.from_cuda_bins(CudaArray(bins, device, **overrides), model.binning)


@pytest.mark.parametrize(("kind", "wrong"), [("u1", 4), ("<u2", 257)])
def test_the_first_bin_beyond_the_binning_is_named(device, kind, wrong, bins, model):
    bins = bins.astype(kind)
    bins[[500, 70], 2] = wrong
    with pytest.raises(tabmill.DataError, match='"plan", row 71: the bin is above 3'):
        Dataset.from_cuda_bins(CudaArray(bins, device), model.binning)


def test_what_does_not_suit_bins_is_refused(device, bins, frame, model):
    data = Dataset.from_cuda_bins(CudaArray(bins, device), model.binning, frame.y)
    other = quick_fit(customers(seed=1))
    refused = [
        (lambda: Dataset.from_cuda_bins(bins, model.binning), "no __cuda_array_interface__"),
        (lambda: Dataset.from_cuda_bins(bins, model), "Give model.binning"),
        (lambda: quick_fit(data, None, device="cpu"), "the bins are on cuda:"),
        (lambda: quick_fit(data, None, drop="age"), "binning fixes every column"),
        (lambda: quick_fit(data, None, params={"boost.max_bins": 9}), "max_bins is 9"),
        (lambda: quick_fit(data, None, weight=[1, 2]), "2 rows but the array of bins has 600"),
        (lambda: BoostClassifier().fit(CudaArray(bins, device), frame.y), "from_cuda_bins"),
        (lambda: other.predict(data), "another binning"),
        (lambda: other.binning.transform(data), "only bins"),
    ]
    for attempt, message in refused:
        with pytest.raises(tabmill.TabmillError, match=message):
            attempt()


@only_stand_in
def test_bins_never_visit_the_host(device):
    X = np.random.default_rng(0).integers(0, 3, (20_000, 200), dtype=np.uint8)
    binning = quick_fit(X[:99], X[:99, 0]).binning
    array = CudaArray(binning.transform(X))
    before = count("uploaded") + count("downloaded")
    params = {"boost.n_estimators": 1, "boost.max_leaf_nodes": 2}
    quick_fit(Dataset.from_cuda_bins(array, binning, X[:, 0] > 0), None, params=params)
    assert count("uploaded") + count("downloaded") - before < X.nbytes / 5


@only_stand_in
@pytest.mark.parametrize("stream", [1, 2])
def test_a_default_stream_is_waited_for(device, stream, bins, frame, model):
    array = CudaArray(np.zeros_like(bins), stream=stream)
    call("cuStreamSynchronize", array.stream)
    call("stand_in_write_later", array.address, bins.ctypes.data, bins.nbytes, stream)
    data = Dataset.from_cuda_bins(array, model.binning)
    assert (model.predict_proba(data) == model.predict_proba(frame)).all()


@only_stand_in
def test_a_short_allocation_a_dead_stream_and_another_device_are_refused(
    device, bins, frame, model
):
    with pytest.raises(tabmill.DataError, match="1,803 bytes, but its allocation ends after 1,800"):
        Dataset.from_cuda_bins(CudaArray(bins, shape=(601, 3)), model.binning)
    with pytest.raises(tabmill.DataError, match=r"stream 0x99 .*INVALID_HANDLE"):
        Dataset.from_cuda_bins(CudaArray(bins, stream=0x99), model.binning)
    data = Dataset.from_cuda_bins(CudaArray(bins, "cuda:1"), model.binning, frame.y)
    assert quick_fit(data, None, device="cuda").plan[0]["device"] == "cuda:1"
    with pytest.raises(tabmill.DeviceError, match="cuda:0: the bins are on cuda:1"):
        quick_fit(data, None, device="cuda:0")
