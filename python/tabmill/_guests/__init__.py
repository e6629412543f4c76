"""Learners of other libraries. The engine calls these functions; each imports only what it needs.

A guest is one module with a `GUEST`, which `common.Guest` describes.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import DataError, ModelFileError, ParameterError, TabmillError
from . import sizes
from .common import Floats, Guest, Job, Rows
from .placement import berth

_Arrays = tuple[Floats, Floats, Floats | None]
_EXTRAS = {"estimator": "sklearn", "ft_transformer": "ft-transformer", "embedding": "embed"}


def _module(name: str) -> Any:
    try:
        return import_module(f".{name}", __name__)
    except (ImportError, OSError) as error:
        raise ParameterError(
            f"{name} needs a package that cannot be imported ({error}). "
            f"Run: pip install 'tabmill[{_EXTRAS.get(name, name)}]'"
        ) from error


def _guest(job: Job) -> Guest:
    guest: Guest = _module(job.guest).GUEST
    return guest


@contextmanager
def _blamed(name: str, kind: type[TabmillError] = DataError) -> Iterator[None]:
    """Says whose error it is."""
    try:
        yield
    except TabmillError:
        raise
    except Exception as error:
        cause = str(error).partition("Stack trace:")[0].strip()
        raise kind(f"{name} raised {type(error).__name__}: {cause}") from error


def place(described: str) -> str:
    job = Job.parse(described)
    guest = _guest(job)
    with _blamed(job.guest, ParameterError):
        guest.check(job)
        return json.dumps(berth(guest, job)._asdict())


def fit(
    described: str, learned: _Arrays, stop_on: _Arrays | None
) -> tuple[bytes, int | None, str, str, bool]:
    job = Job.parse(described)
    guest = _guest(job)

    def rows(arrays: _Arrays) -> Rows:
        cells, targets, weights = arrays
        return Rows(job.matrix(cells), targets.astype(int) if job.classes else targets, weights)

    with _blamed(guest.name(job)):
        device = berth(guest, job).device
        train = partial(sizes.fit, guest) if guest.needs_ordinary_sizes else guest.fit
        trained = train(job, device, rows(learned), stop_on and rows(stop_on))
    try:
        library = f"{guest.package} {version(guest.package)}"
    except PackageNotFoundError:
        library = f"{guest.package} {import_module(guest.package).__version__}"
    parameters = json.dumps(trained.parameters)
    return trained.content, trained.rounds, parameters, library, trained.stores_rows


class Lodger:
    """One saved model. Arrays cross flat."""

    def __init__(self, described: str, content: bytes) -> None:
        self._job = Job.parse(described)
        self._guest = _guest(self._job)
        with _blamed(f"on opening its model, {self._job.guest}", ModelFileError):
            is_resized = self._guest.needs_ordinary_sizes
            read = partial(sizes.Resized, self._guest) if is_resized else self._guest.open
            self._model = read(self._job, content)

    def predict(self, cells: Floats, request: str, threads: int) -> Floats:
        with _blamed(self._job.guest):
            device = self._guest.to_predict(request)
            return _flat(self._model.predict(self._job.matrix(cells), device, threads))

    def importance(self, cells: Floats, request: str, threads: int) -> Floats:
        with _blamed(self._job.guest):
            device = self._guest.to_predict(request)
            return _flat(self._model.importance(self._job.matrix(cells), device, threads))

    def contributions(self, cells: Floats, threads: int) -> tuple[Floats, Floats]:
        with _blamed(self._job.guest):
            base, values = self._model.contributions(self._job.matrix(cells), threads)
            return _flat(base), _flat(values)


def _flat(numbers: Any) -> Floats:
    return np.asarray(numbers, np.float64).ravel()


def find_embedding(name: str, request: str) -> str:
    module = _module("embedding")
    with _blamed("sentence-transformers", ParameterError):
        model, found = module.find(name, request)
        return json.dumps([model, found._asdict()])


def embed(model: str, texts: list[str], request: str, threads: int) -> NDArray[np.float32]:
    module = _module("embedding")
    with _blamed("sentence-transformers"):
        vectors = module.embed(json.loads(model), texts, request, threads)
        return np.asarray(vectors, np.float32).ravel()
