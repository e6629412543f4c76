"""TabICL, distilled into tabmill's own learners, so that the model holds no training rows.

TabICL and PyTorch are imported only for training.
"""

import os
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from .. import _native, _options
from .._fit import fit
from .._model import Model
from .._types import Floats
from .common import Adapter, ExternalJob, FitOutput, LoadedModel, Probe, Rows, pack, unpack
from .sampled import SampledExplanations, background

_SYNTHETIC_ROWS_PER_ROW = 4
_MIN_SYNTHETIC_ROWS = 4000
_TEACHER_ESTIMATORS = 2
_CHANGED_FRACTION = 0.3
# A number with more distinct values is never copied exactly.
_MAX_DISCRETE_VALUES = 16
# The noise that is added to such a number, as a fraction of the distance to another row's.
_JITTER = 0.05


def is_installed() -> bool:
    """Whether the package and some of its weights are on this machine."""
    if find_spec("tabicl") is None:
        return False
    from huggingface_hub.constants import HF_HUB_CACHE

    folders = [*Path(HF_HUB_CACHE).glob("models--jingang--TabICL/snapshots/*")]
    folders += [Path(folder)] if (folder := os.environ.get("TABMILL_WEIGHTS")) else []
    return any(any(folder.glob("tabicl-*.ckpt")) for folder in folders)


def _teacher() -> Any:
    return import_module(".tabicl", __package__)


def synthetic_rows(job: ExternalJob, X: Floats) -> Floats:
    """Draws rows near those of `X`, by moving some cells towards those of other rows."""
    random = np.random.default_rng(job.seed)
    count = max(_SYNTHETIC_ROWS_PER_ROW * len(X), _MIN_SYNTHETIC_ROWS)
    rows = X[np.arange(count) % len(X)]
    for index, column in enumerate(job.columns):
        values = np.unique(X[:, index])
        others = random.choice(X[:, index], count)
        is_changed = random.random(count) < _CHANGED_FRACTION
        if column["levels"] or len(values) <= _MAX_DISCRETE_VALUES:
            rows[is_changed, index] = others[is_changed]
        else:
            steps = random.random(count) * np.where(is_changed, 1, _JITTER)
            others = np.where(np.isnan(others), np.nanmean(values), others)
            rows[:, index] += steps * (others - rows[:, index])
    return rows


def _roles(job: ExternalJob) -> dict[str, str]:
    return {
        f"x{index}": "categorical" if column["levels"] else "numeric"
        for index, column in enumerate(job.columns)
    }


class _DistilledTabICL(Adapter):
    package = "tabicl"
    cells_for_gpu = 1000

    def check(self, job: ExternalJob) -> None:
        _teacher().ADAPTER.check(job, may_download=False)

    def probe(self, request: str) -> Probe:
        found: Probe = _teacher().ADAPTER.probe(request)
        return found

    def fit(self, job: ExternalJob, device: str, train: Rows, valid: Rows | None) -> FitOutput:
        job = replace(job, settings={"n_estimators": _TEACHER_ESTIMATORS} | job.settings)
        adapter = _teacher().ADAPTER
        taught = adapter.fit(job, device, train, None)
        rows = synthetic_rows(job, train.X)
        scores = adapter.open(job, taught.content).predict(rows, device, job.threads)
        student = fit(
            rows,
            np.asarray(scores, np.float64),
            task="regression",
            roles=_roles(job),
            models=["boost", "mlp"],
            effort="fast",
            independent_rows=True,
            device="cpu",
            verbose=False,
            n_jobs=job.threads,
            random_state=job.seed,
        )
        content = np.frombuffer(student._native.to_bytes(), np.uint8)
        packed = pack({}, student=content, background=background(job, train.X, None))
        return FitOutput(packed, None, taught.parameters)

    def open(self, job: ExternalJob, content: bytes) -> LoadedModel:
        return _Student(content)


class _Student(SampledExplanations):
    def __init__(self, content: bytes) -> None:
        _, arrays = unpack(content)
        self._model = Model(_native.Model.from_bytes(arrays["student"].tobytes(), trust=False))
        self.background = arrays["background"]

    def predict(self, X: Floats, device: str, threads: int) -> Any:
        options = _options.predict_options(False, threads, None)
        # Its notes would be about the synthetic rows.
        scores, _ = self._model._native.predict(self._model._as_source(X), False, None, options)
        return scores.reshape(len(X), -1)


ADAPTER = _DistilledTabICL()
