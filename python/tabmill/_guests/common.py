"""What every guest is given, and what it must give."""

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

Floats = NDArray[np.float64]


@dataclass
class Job:
    """Before the table is read it has no task and no columns; in a saved model, no settings."""

    guest: str
    settings: dict[str, Any]
    request: str
    is_monotone: bool
    is_weighted: bool
    task: str | None
    classes: int
    labels: list[Any]
    columns: list[dict[str, Any]]
    withheld: list[str]
    rows: int
    seed: int
    threads: int

    @classmethod
    def parse(cls, described: str) -> Job:
        job = cls(**json.loads(described))
        job.seed %= 2**31 - 1
        return job

    @property
    def outputs(self) -> int:
        return self.classes if self.task == "multiclass" else 1

    @property
    def coded(self) -> list[int]:
        """The positions of the columns that have levels."""
        return [place for place, own in enumerate(self.columns) if own["levels"]]

    @property
    def signs(self) -> list[int]:
        return [{"up": 1, "down": -1, None: 0}[own["direction"]] for own in self.columns]

    def matrix(self, cells: Floats) -> Floats:
        """Rows by columns. Most libraries refuse what is beyond single precision."""
        return np.clip(cells.reshape(len(self.columns), -1).T, -1e38, 1e38)


class Rows(NamedTuple):
    # A level is its position, and a gap is NaN.
    X: Floats
    y: NDArray[Any]
    weights: Floats | None


class Trained(NamedTuple):
    content: bytes
    rounds: int | None
    parameters: dict[str, Any]
    stores_rows: bool = False


class Probe(NamedTuple):
    """A GPU as the plan names it, or else what is wrong and the cure."""

    device: str | None
    problem: str = ""


class Opened(ABC):
    """One model. Scores are on the link scale, rows by outputs."""

    @abstractmethod
    def predict(self, X: Floats, device: str, threads: int) -> Any: ...

    @abstractmethod
    def importance(self, X: Floats, device: str, threads: int) -> Any: ...

    @abstractmethod
    def contributions(self, X: Floats, threads: int) -> tuple[Any, Any]:
        """The base of each output, and rows by columns by outputs."""


class Guest(ABC):
    # The distribution that runs it.
    package: str
    # Under `auto`, a table of fewer cells stays on the CPU. It is an estimate.
    cells_for_gpu = 5_000_000

    # Whether its sums are in single precision, or its limits take the data to be of ordinary size.
    needs_ordinary_sizes = True

    def name(self, job: Job) -> str:
        return job.guest

    @abstractmethod
    def check(self, job: Job) -> None:
        """Fails for what is known to be wrong."""

    def own_berth(self, job: Job) -> tuple[str, str] | None:
        """The device and the reason, if they are not for the policy to choose."""
        return None

    def cpu_only(self, job: Job) -> str | None:
        """What the job has that no GPU can do."""
        return None

    @abstractmethod
    def probe(self, request: str) -> Probe:
        """For any request but `cpu`."""

    def is_repeatable(self, device: str) -> bool:
        return device == "cpu"

    def to_predict(self, request: str) -> str:
        return "cpu"

    @abstractmethod
    def fit(self, job: Job, device: str, learned: Rows, stop_on: Rows | None) -> Trained: ...

    @abstractmethod
    def open(self, job: Job, content: bytes) -> Opened: ...


class Course:
    """Counts rounds, and decides when to stop.

    A round can be the best only once the rounds have grown by the share `spacing` since the last
    best, which bounds the work of a caller that copies its model at each.
    """

    def __init__(self, limit: int, patience: int, spacing: float = 0.0) -> None:
        self._spacing = spacing
        self.limit, self._patience, self._least = limit, patience, math.inf
        self.done = self.best = 0

    def is_over(self, loss: float | None) -> bool:
        """After a round, with its loss on the rows to stop on."""
        self.done += 1
        is_due = self.done >= self.best + min(self._spacing * self.best, self._patience)
        if loss is None or (is_due and loss < self._least) or self.done == 1:
            self.best, self._least = self.done, math.inf if loss is None else loss
        has_enough = _native.pulse(self.done, self.limit)
        return has_enough or self.done >= min(self.limit, self.best + self._patience)


def refuse_unknown(job: Job, names: Collection[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, 1)
            cure = f'Did you mean "{nearest[0]}"?' if nearest else "See the manual's page on guests"
            raise ParameterError(f'{job.guest} has no parameter "{name}". {cure}')


def refuse_owned(job: Job, names: Collection[str], owned: Mapping[str, str]) -> None:
    """`owned` has, for the option of tabmill's that sets some parameters, their names."""
    for option, spellings in owned.items():
        for name in set(spellings.split()).intersection(names):
            raise ParameterError(
                f"{job.guest}.{name} is set by tabmill. Leave it out, and give {option}"
            )


def require_count(job: Job, name: str, value: object) -> None:
    if type(value) is not int or value < 1:
        raise ParameterError(f"{job.guest}.{name} is {value!r}. Give a whole number above 0")


def packed(facts: object, **arrays: Any) -> bytes:
    """JSON and arrays, in a form that holds no code."""
    buffer = io.BytesIO()
    np.savez(buffer, facts=np.frombuffer(json.dumps(facts).encode(), np.uint8), **arrays)
    return buffer.getvalue()


def unpacked(content: bytes) -> tuple[Any, dict[str, NDArray[Any]]]:
    arrays = dict(np.load(io.BytesIO(content), allow_pickle=False))
    return json.loads(arrays.pop("facts").tobytes()), arrays


def gpu_number(request: str) -> int:
    return int(request.partition(":")[2] or 0)


def allows(request: str, back_end: str) -> bool:
    return request.partition(":")[0] in ("auto", "gpu", back_end)


def only_cuda(library: str) -> Probe:
    return Probe(None, f"{library} reaches a GPU only through CUDA. Choose cuda, auto or cpu")
