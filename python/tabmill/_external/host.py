"""The functions through which the engine trains and runs models of other libraries.

Each library is imported only when it is needed.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._errors import DataError, ModelFileError, ParameterError, TabmillError
from .._types import Floats
from .common import Adapter, ExternalJob, Rows
from .placement import choose_placement
from .rescaling import RescaledModel, fit_rescaled

# A batch's cells in column-major order, its targets and its weights.
_Arrays = tuple[Floats, Floats, Floats | None]
_EXTRAS = {
    "estimator": "sklearn",
    "ft_transformer": "ft-transformer",
    "embedding": "embed",
    "distilled_tabicl": "tabicl",
}


class FitReport(NamedTuple):
    """What the engine stores of a fit."""

    content: bytes
    rounds: int | None
    # As JSON.
    parameters: str
    # Its name and version.
    library: str
    stores_rows: bool


def _import_adapter(name: str) -> Any:
    try:
        return import_module(f".{name}", __package__)
    except (ImportError, OSError) as error:
        raise ParameterError(
            f"{name} needs a package that cannot be imported ({error}). "
            f"Run: pip install 'tabmill[{_EXTRAS.get(name, name)}]'"
        ) from error


def _adapter(job: ExternalJob) -> Adapter:
    adapter: Adapter = _import_adapter(job.family).ADAPTER
    return adapter


@contextmanager
def _reraised(name: str, error_type: type[TabmillError] = DataError) -> Iterator[None]:
    """Re-raises a library's exception as a tabmill error that names the library."""
    try:
        yield
    except TabmillError:
        raise
    except Exception as error:
        cause = str(error).partition("Stack trace:")[0].strip()
        raise error_type(f"{name} raised {type(error).__name__}: {cause}") from error


def is_installed(family: str) -> bool:
    return bool(_import_adapter(family).is_installed())


def choose_device(job_json: str) -> str:
    """Checks a job, and returns its placement as JSON."""
    job = ExternalJob.parse(job_json)
    adapter = _adapter(job)
    with _reraised(job.family, ParameterError):
        adapter.check(job)
        return json.dumps(choose_placement(adapter, job)._asdict())


def fit(job_json: str, train: _Arrays, valid: _Arrays | None) -> FitReport:
    """Trains one fold. `valid` holds the rows for early stopping."""
    job = ExternalJob.parse(job_json)
    adapter = _adapter(job)

    def rows(arrays: _Arrays) -> Rows:
        cells, targets, weights = arrays
        return Rows(job.matrix(cells), targets.astype(int) if job.classes else targets, weights)

    with _reraised(adapter.name(job)):
        device = choose_placement(adapter, job).device
        fit_model = partial(fit_rescaled, adapter) if adapter.needs_rescaling else adapter.fit
        trained = fit_model(job, device, rows(train), valid and rows(valid))
    try:
        library = f"{adapter.package} {version(adapter.package)}"
    except PackageNotFoundError:
        library = f"{adapter.package} {import_module(adapter.package).__version__}"
    parameters = json.dumps(trained.parameters)
    return FitReport(trained.content, trained.rounds, parameters, library, trained.stores_rows)


class ExternalModel:
    """A saved external model, opened for prediction. Arrays are passed and returned flat."""

    def __init__(self, job_json: str, content: bytes) -> None:
        self._job = ExternalJob.parse(job_json)
        self._adapter = _adapter(self._job)
        with _reraised(f"on opening its model, {self._job.family}", ModelFileError):
            is_rescaled = self._adapter.needs_rescaling
            read = partial(RescaledModel, self._adapter) if is_rescaled else self._adapter.open
            self._model = read(self._job, content)

    def predict(self, cells: Floats, request: str, threads: int) -> Floats:
        with _reraised(self._job.family):
            device = self._adapter.prediction_device(request)
            return _flat(self._model.predict(self._job.matrix(cells), device, threads))

    def importance(self, cells: Floats, request: str, threads: int) -> Floats:
        with _reraised(self._job.family):
            device = self._adapter.prediction_device(request)
            return _flat(self._model.importance(self._job.matrix(cells), device, threads))

    def contributions(self, cells: Floats, threads: int) -> tuple[Floats, Floats]:
        with _reraised(self._job.family):
            base, values = self._model.contributions(self._job.matrix(cells), threads)
            return _flat(base), _flat(values)


def _flat(numbers: Any) -> Floats:
    return np.asarray(numbers, np.float64).ravel()


def find_embedding(name: str, request: str) -> str:
    module = _import_adapter("embedding")
    with _reraised("sentence-transformers", ParameterError):
        model, placement = module.find(name, request)
        return json.dumps([model, placement._asdict()])


def embed(model: str, texts: list[str], request: str, threads: int) -> NDArray[np.float32]:
    module = _import_adapter("embedding")
    with _reraised("sentence-transformers"):
        vectors = module.embed(json.loads(model), texts, request, threads)
        return np.asarray(vectors, np.float32).ravel()
