"""Gaussian processes under a given kernel: the fit, and the means at 1,000 points."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import report
import workloads
from sklearn.metrics import root_mean_squared_error

from tabmill import GPRegressor
from tabmill.kernels import RBF

from .timing import figure, open_devices, peer_devices, timed

NOISE = 0.01


@dataclass
class Workload:
    solver: str
    rows: int
    columns: int
    inducing_points: int = 512
    grid_size: int = 100


WORKLOADS = [
    Workload("cholesky", 12_000, 4),
    Workload("cg", 30_000, 4),
    Workload("sparse", 1_000_000, 4),
    Workload("ski", 1_000_000, 2),
]
SMALL_WORKLOADS = [
    Workload(workload.solver, 200, workload.columns, inducing_points=20, grid_size=30)
    for workload in WORKLOADS
]


def _tabmill(workload: Workload, device: str, X: Any, y: Any, X_test: Any) -> Any:
    model = GPRegressor(
        RBF(1.0),
        noise=NOISE,
        optimize=False,
        normalize=False,
        solver=workload.solver,
        n_inducing=workload.inducing_points,
        grid_size=workload.grid_size,
        device=device,
    )
    model.fit(X, y).model_.to(device)
    return model.predict(X_test)


def _gpytorch(workload: Workload, device: str, X: Any, y: Any, X_test: Any) -> Any:
    """By the same method, in double precision. Unlike tabmill, it takes no log likelihood."""
    import gpytorch
    import torch

    X, y, X_test = (torch.from_numpy(array).to(device) for array in (X, y, X_test))
    likelihood = gpytorch.likelihoods.GaussianLikelihood()
    kernel = gpytorch.kernels.RBFKernel()
    kernel.lengthscale = 1.0
    likelihood.noise = NOISE
    if workload.solver == "sparse":
        inducing = X[: workload.inducing_points].clone()
        kernel = gpytorch.kernels.InducingPointKernel(kernel, inducing, likelihood)
    if workload.solver == "ski":
        kernel = gpytorch.kernels.GridInterpolationKernel(kernel, workload.grid_size, X.shape[1])

    class Process(gpytorch.models.ExactGP):
        def forward(self, rows: Any) -> Any:
            return gpytorch.distributions.MultivariateNormal(0 * rows[:, 0], self.kernel(rows))

    model = Process(X, y, likelihood)
    model.kernel = kernel
    model.double().to(device).eval()
    is_direct = workload.solver in ("cholesky", "sparse")
    with (
        torch.no_grad(),
        gpytorch.settings.max_cholesky_size(len(y) if is_direct else 0),
        gpytorch.settings.skip_posterior_variances(),
    ):
        return model(X_test).mean.cpu().numpy()


def run(devices: list[str], is_small: bool) -> None:
    _kept_open = open_devices(devices)
    entries = [("tabmill", device, _tabmill) for device in ("cpu", *devices)]
    entries += [
        ("GPyTorch", device, _gpytorch) for device in peer_devices("gpytorch", devices, is_small)
    ]
    columns = ["Solver", "Table", "Library", "Device", "Seconds", "Test RMSE"]
    report.heading("Gaussian processes", columns)
    failures = 0
    for warm_up, workload in zip(
        SMALL_WORKLOADS, SMALL_WORKLOADS if is_small else WORKLOADS, strict=True
    ):
        *data, y_test = workloads.smooth(workload.rows, workload.columns)
        for library, device, solve in entries:
            start = [workload.solver, f"{workload.rows:,} x {workload.columns}", library, device]
            try:
                solve(warm_up, device, *workloads.smooth(warm_up.rows, warm_up.columns)[:3])
                seconds, means = timed(partial(solve, workload, device, *data))
            except Exception as error:
                failures += 1
                report.row([*start, "failed", f"{error!r:.300}"])
                continue
            report.row([*start, figure(seconds), f"{root_mean_squared_error(y_test, means):.4f}"])
    if failures:
        raise SystemExit(f"{failures} of the entries failed")
