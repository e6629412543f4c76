"""Values on a CUDA device are binned there, for training and for prediction."""

import numpy as np
import pytest
import sklearn
from conftest import codes, quick_fit
from gpus import CUDA, REAL, CudaArray, StandardArray, count, ready

import tabmill

pytestmark = pytest.mark.slow
# More rows than the sample that chooses the bins.
ROWS = 160_000
PARAMS = {"boost.n_estimators": 2, "boost.max_depth": 3, "boost.max_bins": 200}


@pytest.fixture(params=CUDA)
def device(request):
    return ready(request.param)


def table(rows=ROWS):
    """With missing values, infinities, and far values that a sample of rows may lack."""
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 3))
    X[:, 1] = X[:, 1].round()
    y = X[:, 0] + X[:, 1] * (X[:, 2] > 0) + random.normal(size=rows)
    X[20:40, 0] = np.arange(-10, 10) * 9
    X[::11, 0], X[5, 2], X[6, 2], X[7:9, 1] = np.nan, np.inf, -np.inf, [50, -70]
    return X, y


@pytest.mark.parametrize(("dtype", "order"), [("f4", "C"), ("f8", "F")])
def test_the_trees_are_those_of_the_hosts_copy(device, dtype, order):
    X, y = table()
    X = X.astype(dtype, order)
    opened = quick_fit(X[:50], y[:50]).to(device)  # Its self-test downloads too.
    downloaded = REAL or count("downloaded")
    model = quick_fit(CudaArray(X, device), y, PARAMS, device=opened.device)
    assert REAL or count("downloaded") - downloaded < 50_000
    assert "binned_on_device" in codes(model)
    expected = quick_fit(X, y, PARAMS)
    assert model.binning == expected.binning
    assert (model.predict(X) == expected.predict(X)).all()


@pytest.mark.parametrize("max_bins", [2, 3, 7, 40, 255])
def test_columns_of_every_shape_get_the_hosts_bins(device, max_bins):
    random = np.random.default_rng(max_bins)
    z = random.normal(size=1500)
    columns = [
        z * 1e-310,
        np.clip(z, -1, 1) * np.finfo(float).max,
        z.round(),
        (z * 30).round(),
        np.where(z < 1, 0, z),
        np.where(abs(z) < 0.5, z, np.sign(z) * np.inf),
        np.where(z > 0, np.inf, -np.inf),
        np.where(random.random(len(z)) < 0.9, (z * 40).round(), z * 40),
        np.where(z > 0, np.nan, 1 + z * 1e-15),
        np.full(len(z), 3.0),
        np.full(len(z), np.nan),
        np.sort(z),
    ]
    X, params = np.column_stack(columns), PARAMS | {"boost.max_bins": max_bins}
    model = quick_fit(CudaArray(X, device), z, params, device=device)
    assert model.binning == quick_fit(X, z, params).binning


def test_a_validation_table_is_binned_alike(device):
    X, y = table(3000)
    params = PARAMS | {"boost.early_stopping": True, "boost.max_depth": 1}
    valid = CudaArray(X[:500], device), y[:500]
    model = quick_fit(CudaArray(X, device), y, params, valid=valid, device=device)
    assert model.history == quick_fit(X, y, params, valid=(X[:500], y[:500])).history


@pytest.mark.parametrize("reason", ["early stopping", "folds", "weights", "forest", "bins"])
def test_duplicate_rows_are_held_out_together_as_on_the_host(device, reason):
    X, y = table(900)
    X = np.column_stack([X, X[::-1]])
    X, y = (np.concatenate([values, values[:300]]) for values in (X, y))
    params = PARAMS | {"boost.early_stopping": reason in ("early stopping", "bins")}
    options = {"folds": {"cv": 2}, "weights": {"weight": 1 + (y > 0)}}.get(reason, {})
    if reason == "forest":
        params = {"forest.n_estimators": 2, "forest.max_depth": 3}
        options = {"models": "forest", "cv": 2}
    expected = tabmill.fit(X, y, params=params, **{"models": "boost"} | options)
    data = tabmill.Dataset(CudaArray(X, device), y)
    if reason == "bins":
        bins = CudaArray(expected.binning.transform(X), device)
        data = tabmill.Dataset.from_cuda_bins(bins, expected.binning, y)
    model = tabmill.fit(data, params=params, device=device, **{"models": "boost"} | options)
    assert "duplicate_rows" in codes(model) or reason == "weights"
    assert (model.predict(X) == expected.predict(X)).all()
    assert model.history == expected.history


def test_rows_that_agree_by_chance_are_no_duplicates(device):
    X = np.random.default_rng(0).integers(0, 9, (900, 3)).astype(float)
    model = quick_fit(CudaArray(X, device), X[:, 0], PARAMS, cv=2, device=device)
    assert "duplicate_rows" not in codes(model)


@pytest.mark.parametrize("obstacle", ["a counter", "a role", "the cpu"])
def test_the_host_takes_what_needs_the_values(device, obstacle):
    X, y = table(1000)
    if obstacle == "a counter":
        X[:, 1] = np.arange(len(X))
    options = {"device": "cpu" if obstacle == "the cpu" else device}
    options |= {"roles": {"x1": "categorical"}} if obstacle == "a role" else {}
    # This array has no way to copy itself.
    with pytest.raises(tabmill.DataError, match="Copy it to the host"):
        quick_fit(CudaArray(X, device), y, PARAMS, **options)


FOREST = {"models": "forest", "params": {"forest.n_estimators": 3}}
ANSWERS = {
    "value": (lambda y: y, {}),
    "count": (lambda y: abs(y).round(), {"loss": "poisson"}),
    "two classes": (lambda y: y > 0, {}),
    "first is positive": (lambda y: 3 + 4 * (y > 0), {"positive": 3, "metric": "f1", "cv": 2}),
    "costs": (lambda y: np.digitize(y, [-1, 1]) * 5, {"class_weight": {0: 1, 5: 1, 10: 4}}),
    "forest of two classes": (lambda y: y > 0, FOREST),
    "forest of three": (lambda y: np.digitize(y, [-1, 1]), FOREST | {"task": "multiclass"}),
}


@pytest.mark.parametrize("case", ANSWERS)
def test_answers_are_computed_there_and_are_the_hosts(device, case):
    X, y = table(1500)
    to_target, options = ANSWERS[case]
    options = {"models": "boost", "params": PARAMS | {"boost.learning_rate": 0.9}} | options
    model = tabmill.fit(X, to_target(y), **options)
    methods = ["predict", "predict_raw"] + ["predict_proba"] * (model.task != "regression")
    expected = {method: getattr(model, method)(X) for method in methods}
    array = StandardArray(X, device)
    model.to(device)
    for method in methods:
        before = REAL or count("downloaded")
        found = getattr(model, method)(array)
        assert REAL or count("downloaded") - StandardArray.take_downloaded() == before
        assert np.array_equal(found.get(), expected[method])
        assert found.get().dtype == expected[method].dtype
        StandardArray.take_downloaded()


def test_what_the_device_cannot_answer_is_sent_back_to_it(device):
    X, y = table(500)
    array = StandardArray(X, device)
    quantiles = quick_fit(X, y, PARAMS, loss="quantile", quantiles=[0.2, 0.8])
    expected = quantiles.predict(X)
    assert (quantiles.to(device).predict(array).get() == expected).all()
    words = quick_fit(X, np.where(y > 0, "up", "down"), PARAMS)
    expected = words.predict(X)
    assert (words.to(device).predict(array) == expected).all()


def test_an_estimator_predicts_there_and_answers_as_scikit_learn_is_set_to(device, monkeypatch):
    X, y = table(500)
    array = StandardArray(X, device)
    booster = tabmill.BoostClassifier(n_estimators=2, device=device).fit(array, y > 0)
    methods = ("predict", "predict_proba", "decision_function")
    expected = {method: getattr(booster, method)(X) for method in methods}
    for method in methods:
        assert np.array_equal(getattr(booster, method)(array), expected[method])
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    with sklearn.config_context(array_api_dispatch=True):
        for method in methods:
            assert np.array_equal(getattr(booster, method)(array).get(), expected[method])
    assert booster.model_.device == "cpu"


@pytest.mark.parametrize("classes", [0, 3])
def test_prediction_bins_there_and_keeps_the_trees(device, classes):
    X, y = table(3000)
    y = np.digitize(y, [-0.5, 0.5]) if classes else y
    model = quick_fit(X, y, {"boost.n_estimators": 30})
    expected = model.predict_raw(X)
    array = CudaArray(X, device)
    uploads = []
    for data in (array, array, X[:2], X[:2]):
        before = 0 if REAL else count("uploaded")
        found = (model if uploads else model.to(device)).predict_raw(data)
        assert (found == expected[: len(found)]).all()
        uploads.append(0 if REAL else count("uploaded") - before)
    # After the first call, only the edges or the bins are sent.
    assert REAL or (uploads[1] < 7000 < 20_000 < uploads[0] and uploads[3] < 100)


@pytest.mark.parametrize(
    ("dtype", "order", "options"),
    [("u1", "C", {}), ("?", "F", {"input_shape": (5, 5, 2), "patch": 3})],
)
def test_a_tsetlin_machine_takes_bits_where_they_are(device, dtype, order, options):
    X = (np.random.default_rng(0).random((200, 50)) < 0.4).astype(dtype, order)
    X[150:] = X[:50]
    y = X[:, 3] != X[:, 40]
    options = options | {"n_clauses": 4, "epochs": 2, "batch_size": 8}
    expected = tabmill.TsetlinClassifier(**options).fit(X, y).model_
    array = CudaArray(X, device)
    model = tabmill.TsetlinClassifier(**options, device=device).fit(array, y).model_
    assert {"binned_on_device", "duplicate_rows"} <= set(codes(model))
    with_gaps = np.where(X[::-1], np.nan, X)
    assert (model.predict_raw(with_gaps) == expected.predict_raw(with_gaps)).all()
    assert (model.to(device).predict_raw(array) == expected.predict_raw(X)).all()


def test_bytes_that_are_not_bits_are_left_to_the_host(device):
    X = np.eye(40, dtype=np.uint8)
    X[-1, -1] = 2
    machine = tabmill.TsetlinClassifier(device=device)
    with pytest.raises(tabmill.DataError, match="Copy it to the host"):
        machine.fit(CudaArray(X, device), X[:, 0])
