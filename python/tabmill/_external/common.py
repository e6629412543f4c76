"""The interface that each external library implements, and the helpers that they share."""

from __future__ import annotations

import difflib
import io
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._errors import ParameterError
from .._types import Floats


@dataclass
class ExternalJob:
    """One external fit, as the engine describes it. The field names are the engine's JSON keys.

    Before the table is read it has no task and no columns. In a saved model it has no settings.
    """

    # The name of the external family, such as "lightgbm".
    family: str
    settings: dict[str, Any]
    # The device that the user asked for, such as "auto" or "cuda:0".
    request: str
    is_monotone: bool
    is_weighted: bool
    task: str | None
    # The number of classes, which is 0 for regression.
    classes: int
    labels: list[Any]
    columns: list[dict[str, Any]]
    # The columns that the model does not receive: text, identifiers and dropped ones.
    withheld: list[str]
    rows: int
    seed: int
    threads: int

    @classmethod
    def parse(cls, job_json: str) -> ExternalJob:
        job = cls(**json.loads(job_json))
        job.seed %= 2**31 - 1
        return job

    @property
    def outputs(self) -> int:
        return self.classes if self.task == "multiclass" else 1

    @property
    def categorical_columns(self) -> list[int]:
        """The indices of the categorical columns."""
        return [index for index, column in enumerate(self.columns) if column["levels"]]

    @property
    def monotone_signs(self) -> list[int]:
        """Each column's monotone constraint, as 1, -1 or 0."""
        return [{"up": 1, "down": -1, None: 0}[column["direction"]] for column in self.columns]

    def matrix(self, cells: Floats) -> Floats:
        """Reshapes column-major cells to a matrix, clipped to float32 as most libraries need."""
        return np.clip(cells.reshape(len(self.columns), -1).T, -1e38, 1e38)


class Rows(NamedTuple):
    # A category is its index among the levels, and a missing value is NaN.
    X: Floats
    y: NDArray[Any]
    weights: Floats | None


class FitOutput(NamedTuple):
    """A serialised model, with the rounds and the parameters that it was trained with."""

    content: bytes
    rounds: int | None
    parameters: dict[str, Any]
    stores_rows: bool = False


class Probe(NamedTuple):
    """The name of a usable GPU, or else the problem and a hint to fix it."""

    device: str | None
    problem: str = ""


class Placement(NamedTuple):
    """The device that a model runs on, the reason for it, and any notes for the user."""

    device: str
    reason: str
    notes: list[dict[str, str]]


class LoadedModel(ABC):
    """A trained model. Scores are on the link scale, with a column for each output."""

    @abstractmethod
    def predict(self, X: Floats, device: str, threads: int) -> Any: ...

    @abstractmethod
    def importance(self, X: Floats, device: str, threads: int) -> Any: ...

    @abstractmethod
    def contributions(self, X: Floats, threads: int) -> tuple[Any, Any]:
        """Returns each output's base, and contributions of the shape (rows, columns, outputs)."""


class Adapter(ABC):
    """The adapter for one external library."""

    # The name of the library's distribution package.
    package: str
    # Under `auto`, a table of fewer cells stays on the CPU. It is an estimate.
    cells_for_gpu = 5_000_000

    # Whether the data must be rescaled first, because the library sums in single precision or has
    # thresholds that assume values of ordinary magnitude.
    needs_rescaling = True

    def name(self, job: ExternalJob) -> str:
        return job.family

    @abstractmethod
    def check(self, job: ExternalJob) -> None:
        """Raises an error for settings or tasks that the library cannot take."""

    def fixed_placement(self, job: ExternalJob) -> Placement | None:
        """Returns the device if the model chooses it, instead of the device policy."""
        return None

    def cpu_only(self, job: ExternalJob) -> str | None:
        """Names a feature of the job that the library does not support on a GPU."""
        return None

    @abstractmethod
    def probe(self, request: str) -> Probe:
        """Looks for a usable GPU. It is called for any requested device but `cpu`."""

    def is_repeatable(self, device: str) -> bool:
        return device == "cpu"

    def prediction_device(self, request: str) -> str:
        return "cpu"

    @abstractmethod
    def fit(self, job: ExternalJob, device: str, train: Rows, valid: Rows | None) -> FitOutput: ...

    @abstractmethod
    def open(self, job: ExternalJob, content: bytes) -> LoadedModel: ...


class EarlyStopping:
    """Counts rounds, and decides when to stop.

    A round can become the best only once the number of rounds has grown by the fraction `spacing`
    since the last best. This bounds the work of a caller that copies its model at each best round.
    """

    def __init__(self, limit: int, patience: int, spacing: float = 0.0) -> None:
        self._spacing = spacing
        self._patience = patience
        self._best_loss = math.inf
        self.limit = limit
        self.done = 0
        self.best = 0

    def should_stop(self, loss: float | None) -> bool:
        """Records a round and its validation loss, and says whether training should stop."""
        self.done += 1
        is_due = self.done >= self.best + min(self._spacing * self.best, self._patience)
        if loss is None or (is_due and loss < self._best_loss) or self.done == 1:
            self.best = self.done
            self._best_loss = math.inf if loss is None else loss
        stop_requested = _native.report_round(self.done, self.limit)
        return stop_requested or self.done >= min(self.limit, self.best + self._patience)


def refuse_unknown(job: ExternalJob, names: Collection[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, 1)
            hint = (
                f'Did you mean "{nearest[0]}"?'
                if nearest
                else "See the manual's page on external models"
            )
            raise ParameterError(f'{job.family} has no parameter "{name}". {hint}')


def refuse_reserved(job: ExternalJob, names: Collection[str], reserved: Mapping[str, str]) -> None:
    """Refuses parameters that tabmill sets. `reserved` maps an option to their names."""
    for option, aliases in reserved.items():
        for name in set(aliases.split()).intersection(names):
            raise ParameterError(
                f"{job.family}.{name} is set by tabmill. Leave it out, and give {option}"
            )


def require_count(job: ExternalJob, name: str, value: object) -> None:
    if type(value) is not int or value < 1:
        raise ParameterError(f"{job.family}.{name} is {value!r}. Give a whole number above 0")


def pack(facts: object, **arrays: Any) -> bytes:
    """Serialises JSON and arrays as an `.npz` file, which holds no code."""
    buffer = io.BytesIO()
    np.savez(buffer, facts=np.frombuffer(json.dumps(facts).encode(), np.uint8), **arrays)
    return buffer.getvalue()


def unpack(content: bytes) -> tuple[Any, dict[str, NDArray[Any]]]:
    arrays = dict(np.load(io.BytesIO(content), allow_pickle=False))
    return json.loads(arrays.pop("facts").tobytes()), arrays


def gpu_number(request: str) -> int:
    return int(request.partition(":")[2] or 0)


def allows_backend(request: str, backend: str) -> bool:
    return request.partition(":")[0] in ("auto", "gpu", backend)


def only_cuda(library: str) -> Probe:
    return Probe(None, f"{library} reaches a GPU only through CUDA. Choose cuda, auto or cpu")
