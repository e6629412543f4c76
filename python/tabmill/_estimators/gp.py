"""Gaussian processes as scikit-learn estimators."""

import numbers
from collections.abc import Sequence
from typing import Any

from .. import _options, kernels
from .._dataset import Dataset
from .._errors import ParameterError
from .._notes import warn
from .._types import Floats
from .base import Classifier, Estimator, Regressor, Self
from .validation import as_column

# The notes that become warnings, since the result is not quite the one that was asked for.
_WARNING_CODES = ("jitter", "not_converged", "coarse_grid", "float64_used", "round_limit")


class _GaussianProcess(Estimator):
    _family = "gp"

    @classmethod
    def _declared_parameters(cls) -> list[dict[str, Any]]:
        return [
            parameter
            for parameter in super()._declared_parameters()
            if parameter["name"] in cls._parameter_names()
        ]

    def _arguments(self) -> dict[str, Any]:
        arguments = self._parameter_values()
        if not isinstance(arguments["kernel"], kernels.Kernel | str | None):
            kind = type(arguments["kernel"])
            raise ParameterError(
                f"kernel is a {kind.__module__}.{kind.__name__}. Give one from tabmill.kernels"
            )
        return {**arguments, "params": {"gp.validation_fraction": 0}}

    def _set_fitted_attributes(self, y: Any) -> None:
        super()._set_fitted_attributes(y)
        facts = self.model_._facts["process"]
        self.kernel_ = kernels._parse(facts["kernel"])
        self.log_marginal_likelihood_: float = facts["log_marginal_likelihood"]
        self.noise_: float | None = facts["noise"]
        self.solver_: str = facts["solver"]
        self.n_iter_: int = facts["steps"]
        warn([note for note in self.model_.notes if note["code"] in _WARNING_CODES], stacklevel=5)


class GPRegressor(_GaussianProcess, Regressor):
    def __init__(
        self,
        kernel: kernels.Kernel | str | None = None,
        *,
        mean: str = "zero",
        noise: float | None = None,
        solver: str = "auto",
        n_inducing: int = 512,
        optimize: bool = True,
        normalize: bool = True,
        dtype: str = "float64",
        max_iter: int = 200,
        search_rows: int = 20_000,
        grid_size: int | None = None,
        preconditioner_rank: int | None = None,
        n_probes: int = 15,
        max_cg_iter: int = 1000,
        memory: str | int | None = None,
        device: str | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.mean = mean
        self.noise = noise
        self.solver = solver
        self.n_inducing = n_inducing
        self.optimize = optimize
        self.normalize = normalize
        self.dtype = dtype
        self.max_iter = max_iter
        self.search_rows = search_rows
        self.grid_size = grid_size
        self.preconditioner_rank = preconditioner_rank
        self.n_probes = n_probes
        self.max_cg_iter = max_cg_iter
        self.memory = memory
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self: Self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        eval_set: Sequence[Any] | None = None,
        *,
        noise: Any = None,
        **running: Any,
    ) -> Self:
        """Fits to `X`. `noise` is each row's noise variance, in place of one shared by all rows.

        A row of weight 2 has half the noise. `eval_set` is scored, and never learned from.
        """
        return self._fit(X, y, sample_weight, eval_set, running, noise)

    def _dataset(self, X: Any, y: Any, noise: Any, weight: Any) -> Dataset:
        if isinstance(noise, numbers.Real) and y is not None:
            noise = [noise] * len(y)
        if noise is not None and not isinstance(noise, str):
            noise = as_column(noise)
        return Dataset(super()._dataset(X, y, None, weight), noise=noise)

    def predict(self, X: Any, return_std: bool = False, return_cov: bool = False) -> Any:
        """The posterior mean at each row, and if asked its standard deviation or covariance.

        Those leave the noise out; `predict_interval` has it.
        """
        if return_std and return_cov:
            raise ParameterError("both return_std and return_cov are set. Choose one")
        X = self._check_predict_input(X)
        if not (return_std or return_cov):
            return self.model_.predict(X, n_jobs=self.n_jobs)
        means, spread = self.model_.predict_latent(X, joint=return_cov, n_jobs=self.n_jobs)
        return means, spread if return_cov else spread**0.5

    def predict_interval(self, X: Any, level: float = 0.9) -> Floats:
        """For each row, the bounds of a prediction interval with coverage `level`."""
        X = self._check_predict_input(X)
        return self.model_.predict_interval(X, level, n_jobs=self.n_jobs)

    def sample_y(self, X: Any, n_samples: int = 1, random_state: Any = 0) -> Floats:
        """For each row, the values of functions drawn from the posterior, without noise."""
        X = self._check_predict_input(X)
        count = _options.check_count("n_samples", n_samples, 1)
        return self.model_.sample(X, count, random_state=random_state, n_jobs=self.n_jobs)


class GPClassifier(_GaussianProcess, Classifier):
    def __init__(
        self,
        kernel: kernels.Kernel | str | None = None,
        *,
        mean: str = "zero",
        noise: None = None,
        solver: str = "auto",
        n_inducing: int = 512,
        optimize: bool = True,
        normalize: bool = True,
        dtype: str = "float64",
        max_iter: int = 200,
        search_rows: int = 20_000,
        memory: str | int | None = None,
        device: str | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.mean = mean
        self.noise = noise
        self.solver = solver
        self.n_inducing = n_inducing
        self.optimize = optimize
        self.normalize = normalize
        self.dtype = dtype
        self.max_iter = max_iter
        self.search_rows = search_rows
        self.memory = memory
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state


GPRegressor.__doc__ = GPRegressor._docstring(
    "A Gaussian process for regression, with one target or several."
)
GPClassifier.__doc__ = GPClassifier._docstring(
    "A Gaussian process for binary, multiclass or multilabel classification."
)
