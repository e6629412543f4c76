"""Gaussian processes on `smooth`: against LightGP, scikit-learn and GPyTorch, and at scale."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
import report
from processes import Cost, in_subprocess, measured
from threadpoolctl import threadpool_limits
from workloads import smooth

from tabmill import GPRegressor
from tabmill.kernels import RBF

NOISE = 0.01
REPEATS = 5
INDUCING = 200
LEARNING_ROWS = 2000


def fixed_regressor(threads: int, **options: Any) -> GPRegressor:
    """Returns a regressor with the fixed hyperparameters that every library is given."""
    fixed = {"noise": NOISE, "optimize": False, "normalize": False, "n_inducing": INDUCING}
    return GPRegressor(RBF(1.0), n_jobs=threads, **fixed | options)


def rmse(means: Any, y_test: Any) -> float:
    return float(np.sqrt(np.mean((np.ravel(means) - y_test) ** 2)))


def _ours(threads: int, solver: str, dtype: str, X: Any, y: Any, X_test: Any) -> Any:
    model = fixed_regressor(threads, solver=solver, dtype=dtype).fit(X, y)
    return model.predict(X_test, return_std=True)[0]


def _lightgp(solver: str, X: Any, y: Any, X_test: Any) -> Any:
    import lightgp

    if solver == "sparse":
        model = lightgp.GPSparse(1.0, 1.0, NOISE, lightgp.Backend.CPU)
        model.fit(X, y, INDUCING)
    else:
        model = lightgp.GPExact(lightgp.RBF(1.0), noise_var=NOISE, backend=lightgp.Backend.CPU)
        model.fit(X, y)
    return model.predict(X_test)["mean"]


def _time_in_turns(entries: dict[str, Callable[[], Any]]) -> dict[str, tuple[float, Any]]:
    """The median seconds of each, and its result. They take turns, to meet the same noise."""
    seconds: dict[str, list[float]] = {name: [] for name in entries}
    results = {name: entry() for name, entry in entries.items()}
    for name in [*entries] * REPEATS:
        # The threads of a BLAS spin for a while after their work.
        time.sleep(0.3)
        started = time.perf_counter()
        entries[name]()
        seconds[name].append(time.perf_counter() - started)
    return {name: (statistics.median(seconds[name]), results[name]) for name in entries}


def solving(threads: int) -> None:
    peer = f"LightGP {version('lightgp')}"
    columns = ["solver", "rows", f"{peer}, s", "its RMSE", "dtype", "s", "as fast", "RMSE"]
    report.heading("Gaussian processes: fit, and mean and variance at 1,000 points", columns)
    for solver, rows in [("cholesky", 2048), ("cholesky", 4096), ("sparse", 50_000)]:
        *table, y_test = smooth(rows)
        entries = {peer: partial(_lightgp, solver, *(array.astype(np.float32) for array in table))}
        for dtype in ("float64", "float32"):
            entries[dtype] = partial(_ours, threads, solver, dtype, *table)
        results = _time_in_turns(entries)
        theirs, their_means = results.pop(peer)
        for dtype, (seconds, means) in results.items():
            start = [
                solver,
                f"{rows:,}",
                f"{theirs:.3f}",
                f"{rmse(their_means, y_test):.4f}",
                dtype,
            ]
            report.row(
                [*start, f"{seconds:.3f}", f"{theirs / seconds:.1f}x", f"{rmse(means, y_test):.4f}"]
            )


def _learn_ours(threads: int, X: Any, y: Any) -> list[float]:
    kernel = 1.0 * RBF([1.0] * X.shape[1])
    model = GPRegressor(kernel, normalize=False, solver="cholesky", n_jobs=threads).fit(X, y)
    return [model.kernel_.variance, *model.kernel_.kernel.length_scale, model.noise_]


def _scikit_learn(X: Any, **options: Any) -> Any:
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    kernel = 1.0 * kernels.RBF([1.0] * X.shape[1]) + kernels.WhiteKernel(0.1)
    return GaussianProcessRegressor(kernel, **options)


def _learn_scikit_learn(X: Any, y: Any) -> list[float]:
    return list(np.exp(_scikit_learn(X).fit(X, y).kernel_.theta))


def _learn_gpytorch(threads: int, X: Any, y: Any) -> list[float]:
    """By Cholesky and L-BFGS in double precision, which is the work that the others do."""
    import gpytorch
    import torch

    class Process(gpytorch.models.ExactGP):
        def forward(self, rows: Any) -> Any:
            return gpytorch.distributions.MultivariateNormal(0 * rows[:, 0], self.kernel(rows))

    torch.set_num_threads(threads)
    X = torch.tensor(X)
    y = torch.tensor(y)
    noise = gpytorch.likelihoods.GaussianLikelihood()
    model = Process(X, y, noise)
    model.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel(ard_num_dims=X.shape[1]))
    model.double().train()
    model.kernel.outputscale = 1.0
    model.kernel.base_kernel.lengthscale = 1.0
    noise.noise = 0.1
    likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(noise, model)
    search = torch.optim.LBFGS(model.parameters(), max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> Any:
        search.zero_grad()
        value = -likelihood(model(X), y)
        value.backward()
        return value

    with gpytorch.settings.max_cholesky_size(len(y)):
        search.step(loss)
    lengths = model.kernel.base_kernel.lengthscale.ravel().tolist()
    return [model.kernel.outputscale.item(), *lengths, noise.noise.item()]


def learning(threads: int) -> None:
    X, y, _, _ = smooth(LEARNING_ROWS)
    entries: dict[str, Callable[..., list[float]]] = {
        "tabmill": partial(_learn_ours, threads),
        "scikit-learn": _learn_scikit_learn,
        "gpytorch": partial(_learn_gpytorch, threads),
    }
    title = f"Learning a variance, four length scales and the noise on {LEARNING_ROWS:,} rows"
    report.heading(title, ["library", "s", "times tabmill's", "log marginal likelihood"])
    judge = _scikit_learn(X, optimizer=None).fit(X, y)
    ours = 0.0
    for name, learn in entries.items():
        learn(X[:50], y[:50])
        cost, hyperparameters = measured(partial(learn, X, y))
        ours = ours or cost.seconds
        likelihood = judge.log_marginal_likelihood(np.log(hyperparameters))
        ratio = f"{cost.seconds / ours:.1f}x"
        report.row([f"{name} {version(name)}", f"{cost.seconds:.2f}", ratio, f"{likelihood:.4f}"])


def _large(
    threads: int, solver: str, rows: int, columns: int, variances: int
) -> tuple[Cost, float]:
    X, y, X_test, y_test = smooth(rows, columns)

    def work() -> float:
        model = fixed_regressor(threads, solver=solver, n_inducing=GPRegressor().n_inducing).fit(
            X, y
        )
        model.predict(X_test[:variances], return_std=True)
        return rmse(model.predict(X_test), y_test)

    return measured(work)


def scale(threads: int) -> None:
    columns = ["solver", "rows", "columns", "variances", "s", "peak MB", "RMSE"]
    report.heading("Large tables: fit, 1,000 means and some variances", columns)
    cases = [("cg", 50_000, 4, 20), ("sparse", 10**6, 4, 1000), ("ski", 10**6, 2, 1000)]
    for solver, *shape in cases:
        cost, error = in_subprocess(_large, threads, solver, *shape)
        figures = [f"{cost.seconds:.1f}", f"{cost.peak_megabytes:.0f}", f"{error:.4f}"]
        report.row([solver, *(f"{size:,}" for size in shape), *figures])


def run(threads: int) -> None:
    # A library is limited only once it is loaded.
    import lightgp  # noqa: F401

    with threadpool_limits(threads):
        solving(threads)
        learning(threads)
    scale(threads)
