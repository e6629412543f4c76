"""A GPU gives the CPU's fingerprint and predictions. scripts/gpu-check runs this on real ones."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from conftest import codes, quick_fit
from gpus import DEVICES, ready

import tabmill


@pytest.fixture(params=DEVICES)
def device(request):
    return ready(request.param)


def assert_same(device, X, y, **options):
    cpu, gpu = (quick_fit(X, y, device=name, **options) for name in ("cpu", device))
    assert gpu.plan[0]["device"].startswith(device)
    assert (gpu.fingerprint, gpu.leaderboard[0]["scores"]) == (
        cpu.fingerprint,
        cpu.leaderboard[0]["scores"],
    )
    assert "constant_model" not in codes(gpu)
    assert (gpu.to(device).predict_raw(X) == cpu.predict_raw(X)).all()
    return cpu


def random_table(random, rows, columns):
    """Numbers with NaNs, small whole numbers, levels and sparse columns, and a score from them."""
    kinds = [
        lambda z: np.where(random.random(rows) < 0.1, np.nan, z),
        lambda z: z.round().astype(np.int8),
        lambda z: pd.Categorical((z * 4).round().clip(-5, 5).astype(int)),
        lambda z: pd.arrays.SparseArray(np.where(abs(z) > 1.7, z, 0), fill_value=0),
    ]
    values = random.normal(size=(columns, rows))
    X = pd.DataFrame({f"c{n}": kinds[n % 7 % 4](column) for n, column in enumerate(values)})
    return X, np.sin(2 * values).T @ (1 / np.arange(1, columns + 1))[::-1] + values[0]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(16))
def test_random_tables_and_parameters(device, seed, monkeypatch):
    random = np.random.default_rng(seed)

    def any_of(*choices):
        return choices[random.integers(len(choices))]

    if seed % 2:
        monkeypatch.setenv("TABMILL_GPU_BUFFER_BYTES", str(any_of(1 << 16, 1 << 18)))
    rows = any_of(301, 2049, 9000, 20_001)
    X, score = random_table(random, rows + 300, any_of(1, 5, 18, 90))
    y = any_of(score, score > 0, np.digitize(score, [-0.5, 0.5]))
    params = {
        "n_estimators": 3,
        "growth": any_of("leafwise", "depthwise", "symmetric"),
        "max_leaf_nodes": any_of(2, 13, 40),
        "max_bins": any_of(3, 60, 255, 600),
        "categorical": any_of("native", "statistics"),
        "split_noise": any_of(0, 1),
        "min_samples_leaf": any_of(1, 20),
        "subsample": any_of(1, 0.5),
        "max_features": any_of(1, 0.4),
        "early_stopping": any_of(True, False),
    }
    assert_same(
        device,
        X[:rows],
        y[:rows],
        params={f"boost.{name}": value for name, value in params.items()},
        weight=any_of(None, random.integers(0, 5, rows)),
        valid=any_of(None, (X[rows:], y[rows:])),
        n_jobs=any_of(1, 3),
        random_state=seed,
    )


@pytest.mark.slow
def test_sums_that_overflow_32_bits(device):
    """Each row adds nearly 2**13 to a gradient and 2**14 to a hessian, and most are in two bins."""
    rows = np.arange(2_400_000)
    X = np.column_stack([np.minimum(rows % 10, 1), rows % 2]).astype(np.uint8)
    y = X[:, 1] * 1.9 + X[:, 0] * 0.09
    params = {"boost.n_estimators": 1, "boost.max_leaf_nodes": 4}
    assert_same(device, X, y, params=params, task="regression", weight=np.full(len(y), 1.9))


@pytest.mark.slow
def test_a_table_larger_than_a_binding_of_128_mib(device):
    X = np.random.default_rng(0).integers(0, 4, (140_000, 1000), dtype=np.uint8)
    params = {"boost.n_estimators": 1, "boost.max_leaf_nodes": 3}
    assert_same(device, X, X[:, 999] + X[:, 0] > 3, params=params)


@pytest.mark.slow
@pytest.mark.parametrize("leaves", [700, 1100])
def test_a_deep_tree_of_many_leaves(device, leaves):
    X = np.random.default_rng(0).random((3000, 3))
    params = {"boost.n_estimators": 1, "boost.max_leaf_nodes": leaves, "boost.min_samples_leaf": 1}
    model = assert_same(device, X, np.sin(99 * X).sum(axis=1), params=params)
    assert len(np.unique(model.predict_leaves(X))) == leaves


def test_derivatives_of_every_magnitude_are_rounded_alike(device):
    random = np.random.default_rng(0)
    X = random.random((1000, 2))
    # Powers of two put many values exactly between two steps.
    y = random.choice([-3, -1, 1, 3], 1000) * 2.0 ** random.integers(-60, 0, 1000)
    X, y = np.concatenate([X, X]), np.concatenate([y, -y])
    weight = np.tile(2.0 ** random.integers(-20, 0, 1000), 2)
    X[1000:, 0] += 0.5
    params = {"boost.n_estimators": 2, "boost.max_depth": 3, "boost.subsample": 0.6}
    assert_same(device, X, y, params=params, weight=weight)


@pytest.mark.slow
def test_a_sparse_matrix_of_several_panels_with_some_full_rows(device):
    random = np.random.default_rng(0)
    X = scipy.sparse.random_array((2000, 2500), density=0.02, format="lil", rng=random)
    X[::400] = random.random((5, 2500))
    X[::7, 2499] = np.nan
    y = X.tocsr()[:, 2400:2499].sum(axis=1) + np.isnan(X[:, [2499]].toarray()[:, 0])
    assert_same(device, X.tocsr(), y, params={"boost.n_estimators": 2, "boost.max_leaf_nodes": 8})


def test_bins_that_were_on_disk(device):
    X, y = random_table(np.random.default_rng(0), 70_000, 3)
    model = assert_same(device, X, y, params={"boost.n_estimators": 2}, memory="8MB")
    assert "bins_on_disk" in codes(model)


def test_a_model_with_no_split_and_a_table_with_no_rows(device):
    X = np.ones((50, 2))
    model = quick_fit(X, np.arange(50.0), device=device).to(device)
    assert (model.predict(X) == 24.5).all()
    assert model.predict(X[:0]).shape == (0,)


@pytest.mark.slow
def test_threads_may_share_a_gpu(device, frame, model):
    def work(_):
        fitted = quick_fit(frame, device=device).to(device)
        return fitted.fingerprint, fitted.evaluate(frame)

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(4))) == [(model.fingerprint, model.evaluate(frame))] * 4


def test_a_model_is_on_the_cpu_until_it_is_moved(device, frame, tmp_path):
    model = quick_fit(frame, device=device)
    assert model.device == "cpu"
    assert model.to(device) is model
    assert model.device == model.plan[0]["device"]
    model.save(tmp_path / "m.tabmill")
    assert tabmill.load(tmp_path / "m.tabmill").device == "cpu"


def test_constraints_and_a_log_link(device):
    X, score = random_table(np.random.default_rng(0), 3000, 5)
    params = {"boost.n_estimators": 3, "boost.interaction_cst": [["c0", "c1", "c3"]]}
    assert_same(
        device, X, np.exp(score), loss="gamma", monotone={"c0": "up", "c3": "down"}, params=params
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"params": {"boost.split": "conditional", "boost.growth": "leafwise"}},
        {"params": {"boost.split": "conditional", "boost.subsample": 0.7}},
        {"params": {"boost.dropout": 0.5}},
        {"params": {"boost.leafwise_after": 2, "boost.extra_trees": True}},
        {"quantiles": [0.2, 0.7]},
        {"event": np.arange(2000) % 3 > 0},
        {"query": np.arange(2000) % 50, "cv": 2},
    ],
    ids=["conditional", "conditional levels", "dropout", "later", "quantiles", "cox", "ranking"],
)
def test_other_splits_and_losses(device, options):
    X, score = random_table(np.random.default_rng(0), 2000, 5)
    params = {"boost.n_estimators": 5, "boost.max_depth": 3} | options.get("params", {})
    assert_same(device, X, np.abs(score), **options | {"params": params})


@pytest.mark.slow
def test_a_forest_and_a_snapshot_from_the_cpu(device, frame, tmp_path):
    params = {"forest.n_estimators": 2, "forest.extra_trees": True}
    forests = [
        tabmill.fit(frame, "y", models="forest", params=params, device=name)
        for name in ("cpu", device)
    ]
    assert forests[0].fingerprint == forests[1].fingerprint
    quick_fit(frame, checkpoint=tmp_path, callbacks=lambda step: step.number == 9)
    assert (
        quick_fit(frame, checkpoint=tmp_path, device=device).fingerprint
        == quick_fit(frame).fingerprint
    )
