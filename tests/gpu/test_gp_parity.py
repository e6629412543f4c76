"""A Gaussian process on a GPU agrees with one on the CPU, as far as single precision goes."""

import os

import numpy as np
import pytest
from conftest import customers, run
from gpus import DEVICES, REAL, ROOT, count, ready, stand_in_folder
from numpy.testing import assert_allclose
from surfaces import KERNEL, given, surface

import tabmill
from tabmill.kernels import RBF, Linear, Matern, Periodic, RationalQuadratic

COMPOSED = (
    2 * RBF() * (0.1 * Linear() + Periodic(period=30, columns="spend"))
    + Matern(nu=0.5) * RationalQuadratic(alpha=0.7)
    + Matern(nu=1.5, columns=["plan", "y"])
    + Matern()
)


@pytest.fixture(params=DEVICES)
def device(request):
    return ready(request.param)


@pytest.mark.parametrize("buffer_bytes", ["", "65536"])
@pytest.mark.parametrize(
    ("solver", "dtype", "told"),
    [
        ("cg", "float64", "refined on the host"),
        ("sparse", "float64", "built on the GPU in float32"),
        ("cholesky", "float32", "built on the GPU and factorised"),
    ],
)
def test_a_composed_kernel_on_a_mixed_table(device, solver, dtype, told, buffer_bytes, monkeypatch):
    monkeypatch.setenv("TABMILL_GPU_BUFFER_BYTES", buffer_bytes)
    X, new = customers(300), customers(40, seed=1)
    y, options = X.pop("age"), {"noise": 100, "normalize": True, "n_inducing": 60}
    cpu = given(COMPOSED, solver=solver, **options).fit(X, y)
    launches = REAL or count("launches on 0")
    gpu = given(COMPOSED, solver=solver, dtype=dtype, device=device, **options).fit(X, y)
    assert gpu.model_.plan[0]["device"].startswith(device)
    assert told in gpu.model_.plan[0]["reason"]
    assert REAL or device != "cuda" or count("launches on 0") > launches
    gpu.model_.to(device)
    assert_allclose(gpu.predict(new, return_std=True), cpu.predict(new, return_std=True), rtol=2e-3)
    assert gpu.log_marginal_likelihood_ == pytest.approx(cpu.log_marginal_likelihood_, abs=0.05)


def test_refinement_makes_single_precision_products_exact(device):
    X, y, new = surface(400)
    own = given(solver="cg", preconditioner_rank=15, n_probes=2, device=device).fit(X, y)
    assert_allclose(own.predict(new), given().fit(X, y).predict(new), atol=2e-4)


def test_means_are_left_to_the_host_where_single_precision_would_spoil_them(device):
    X, y, new = surface(300)
    for noise, is_same in [(0.1, False), (1e-7, True)]:
        model = given(noise=noise).fit(X, y).model_
        on_cpu, on_gpu = model.predict(new), model.to(device).predict(new)
        assert (on_gpu == on_cpu).all() == is_same
        assert_allclose(on_gpu, on_cpu, atol=1e-3 * abs(on_cpu).max())


def test_classes_are_learned_there(device):
    X, y, new = surface(200, noise=0.5)
    options = {"solver": "sparse", "n_inducing": 20, "optimize": False}
    cpu, gpu = (tabmill.GPClassifier(KERNEL, device=on, **options) for on in ("cpu", device))
    found = [own.fit(X, y > 0).predict_proba(new) for own in (cpu, gpu)]
    assert_allclose(*found, atol=2e-3)


def test_auto_sends_only_large_products_to_a_gpu(device):
    X, y, _ = surface(100)
    assert given(solver="cg", device="auto").fit(X, y).model_.plan[0]["device"] == "cpu"


@pytest.mark.parametrize("libraries", ["present", "absent", "wrong"])
def test_nvidias_libraries_are_used_if_they_pass(libraries, monkeypatch):
    if REAL and (libraries != "present" or not any("cuda" in name for name in REAL)):
        pytest.skip("only the stand-in can play this")
    if not REAL:
        folders = [stand_in_folder(), *[stand_in_folder() / "toolkit"] * (libraries != "absent")]
        monkeypatch.setenv("LD_LIBRARY_PATH", os.pathsep.join(map(str, folders)))
        monkeypatch.setenv("STAND_IN_WRONG_LIBRARIES", str(int(libraries == "wrong")))
    script = f"""
        sys.path[:0] = [{str(ROOT / "tests")!r}, {str(ROOT / "tests/gpu")!r}]
        from gpus import REAL, count
        from surfaces import given, surface
        X, y, new = surface(300)
        for solver, calls in [("cholesky", "factorisations"), ("ski", "transforms")]:
            options = dict(solver=solver, grid_size=22, n_probes=2, noise=0.3)
            cpu, gpu = (given(device=on, **options).fit(X * [0.5, 1], y) for on in ("cpu", "cuda"))
            print(abs(cpu.predict(new) - gpu.predict(new)).max())
            print(gpu.model_.plan[0]["reason"].replace(" ", "_"), bool(REAL) or count(calls) > 1)
    """
    words = np.reshape(run(script), (2, 3))
    for (error, reason, is_used), name in zip(words, ["cuSOLVER", "cuFFT"], strict=True):
        told = {"present": f"by_{name}", "absent": f"{name}_was_not_found"}
        assert told.get(libraries, f"{name}_failed_its_self-test") in reason
        assert float(error) < 1e-7
        assert is_used == str(libraries == "present")
