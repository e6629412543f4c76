"""A Gaussian process on a GPU agrees with one on the CPU, as far as single precision goes."""

import os

import numpy as np
import pytest
from conftest import customers, run
from gpus import CUDA, DEVICES, REAL, ROOT, count, ready, stand_in_folder
from numpy.testing import assert_allclose
from surfaces import KERNEL, fixed_gp, surface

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


@pytest.mark.slow
@pytest.mark.parametrize("buffer_bytes", ["", "65536"])
@pytest.mark.parametrize(
    ("solver", "dtype", "message"),
    [
        ("cg", "float64", "refined on the host"),
        ("sparse", "float64", "built on the GPU in float32"),
        ("cholesky", "float32", "built on the GPU and factorised"),
    ],
)
def test_a_composed_kernel_on_a_mixed_table(
    device, solver, dtype, message, buffer_bytes, monkeypatch
):
    monkeypatch.setenv("TABMILL_GPU_BUFFER_BYTES", buffer_bytes)
    X, new = customers(300), customers(40, seed=1)
    y, options = X.pop("age"), {"noise": 100, "normalize": True, "n_inducing": 60}
    cpu = fixed_gp(COMPOSED, solver=solver, **options).fit(X, y)
    launches = REAL or count("launches on 0")
    gpu = fixed_gp(COMPOSED, solver=solver, dtype=dtype, device=device, **options).fit(X, y)
    assert gpu.model_.plan[0]["device"].startswith(device)
    assert message in gpu.model_.plan[0]["reason"]
    assert REAL or not device.startswith("cuda") or count("launches on 0") > launches
    gpu.model_.to(device)
    assert_allclose(gpu.predict(new, return_std=True), cpu.predict(new, return_std=True), rtol=2e-3)
    assert gpu.log_marginal_likelihood_ == pytest.approx(cpu.log_marginal_likelihood_, abs=0.05)


@pytest.mark.slow
def test_refinement_makes_single_precision_products_exact(device):
    X, y, new = surface(400)
    model = fixed_gp(solver="cg", preconditioner_rank=15, n_probes=2, device=device).fit(X, y)
    assert_allclose(model.predict(new), fixed_gp().fit(X, y).predict(new), atol=2e-4)


def test_means_are_left_to_the_host_where_single_precision_would_spoil_them(device):
    X, y, new = surface(300)
    for noise, is_same in [(0.1, False), (1e-7, True)]:
        model = fixed_gp(noise=noise).fit(X, y).model_
        on_cpu, on_gpu = model.predict(new), model.to(device).predict(new)
        assert (on_gpu == on_cpu).all() == is_same
        assert_allclose(on_gpu, on_cpu, atol=1e-3 * abs(on_cpu).max())


def test_classes_are_learned_there(device):
    X, y, new = surface(200, noise=0.5)
    options = {"solver": "sparse", "n_inducing": 20, "optimize": False}
    cpu, gpu = (tabmill.GPClassifier(KERNEL, device=on, **options) for on in ("cpu", device))
    found = [model.fit(X, y > 0).predict_proba(new) for model in (cpu, gpu)]
    assert_allclose(*found, atol=2e-3)


def test_auto_sends_only_large_products_to_a_gpu(device):
    X, y, _ = surface(100)
    assert fixed_gp(solver="cg", device="auto").fit(X, y).model_.plan[0]["device"] == "cpu"


# The folder and the number in the file's name, as the packages of CUDA 13 and 12 have them.
LIBRARY_FILES = {
    "pip, CUDA 13": "nvidia/cu13/lib/lib{name}.so.12",
    "pip, CUDA 12": "nvidia/{name}/lib/lib{name}.so.11",
    "toolkit": "lib{name}.so.12",
}
# tabmill notes Python's path when it is imported. This hides PyTorch's real libraries.
SITECUSTOMIZE = """
import os, sys, numpy
path = sys.path[:]
sys.path[1:] = [folder for folder in path[1:] if not os.path.isdir(f"{folder}/nvidia")]
import tabmill
sys.path[:] = path
"""


@pytest.mark.slow
@pytest.mark.skipif(not CUDA, reason="the libraries are for CUDA")
@pytest.mark.parametrize(
    ("place", "faults", "message"),
    [
        ("pip, CUDA 13", {}, "by {}"),
        ("pip, CUDA 12", {"VERSION": "12040"}, "by {}"),
        ("toolkit", {}, "by {}"),
        ("pip, CUDA 13", {"VERSION": "12040"}, "{} was not found"),
        ("toolkit", {"WRONG_LIBRARIES": "1"}, "{} failed its self-test"),
    ],
    ids=str,
)
def test_nvidias_libraries_are_used_if_they_pass(place, faults, message, monkeypatch, tmp_path):
    if REAL and (place, faults) != ("pip, CUDA 13", {}):
        pytest.skip("only the stand-in can simulate this")
    if not REAL:
        for name in ("cusolver", "cufft"):
            link = tmp_path / LIBRARY_FILES[place].format(name=name)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(stand_in_folder() / "libcuda.so")
        monkeypatch.setenv("LD_LIBRARY_PATH", f"{stand_in_folder()}{os.pathsep}{tmp_path}")
        (tmp_path / "sitecustomize.py").write_text(SITECUSTOMIZE)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
        for name, value in faults.items():
            monkeypatch.setenv(f"STAND_IN_{name}", value)
    script = f"""
        sys.path[:0] = [{str(ROOT / "tests")!r}, {str(ROOT / "tests/gpu")!r}]
        from gpus import REAL, count
        from surfaces import fixed_gp, surface
        X, y, new = surface(300)
        devices = ("cpu", "cuda")
        for solver, calls in [("cholesky", "factorisations"), ("ski", "transforms")]:
            options = dict(solver=solver, grid_size=22, n_probes=2, noise=0.3)
            cpu, gpu = (fixed_gp(device=on, **options).fit(X * [0.5, 1], y) for on in devices)
            print(abs(cpu.predict(new) - gpu.predict(new)).max())
            print(gpu.model_.plan[0]["reason"].replace(" ", "_"), bool(REAL) or count(calls) > 1)
    """
    words = np.reshape(run(script), (2, 3))
    for (error, reason, is_used), name in zip(words, ["cuSOLVER", "cuFFT"], strict=True):
        assert message.format(name) in reason.replace("_", " ")
        assert float(error) < 1e-7
        assert is_used == str(message == "by {}")


@pytest.mark.skipif(not (REAL and CUDA), reason="needs a real CUDA device")
def test_a_matrix_of_more_values_than_32_bits_count():
    [gpu] = [found for found in tabmill.devices() if found["name"].startswith(CUDA[0])][:1]
    host_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if min(gpu["memory"], host_bytes) < 30e9:
        pytest.skip("needs 30 GB on the GPU and on the host")
    X, y, new = surface(46_500)
    fitted = fixed_gp(solver="cholesky", device=gpu["name"]).fit(X, y)
    assert "by cuSOLVER" in fitted.model_.plan[0]["reason"]
    assert abs(fitted.predict(new) - np.sin(new).sum(axis=1)).max() < 0.03
