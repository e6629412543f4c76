"""TabICL (Qu et al. 2025). Its model is the training rows and the name of pretrained weights."""

import hashlib
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import tabicl
from huggingface_hub import hf_hub_download, try_to_load_from_cache

from .._errors import ModelFileError, ParameterError
from .common import (
    Floats,
    Job,
    Opened,
    Rows,
    Trained,
    packed,
    refuse_unknown,
    require_count,
    unpacked,
)
from .pytorch import TorchGuest, moved, on_threads
from .sampled import Sampled, as_scores, background

_REPOSITORY = "jingang/TabICL"
_WEIGHTS = ("model_path", "checkpoint_version")
# A model file may set no others, since some of them write files.
_HARMLESS = (
    "n_estimators",
    "batch_size",
    "norm_methods",
    "feat_shuffle_method",
    "outlier_threshold",
    "use_amp",
)


def _kind(job: Job) -> Any:
    return tabicl.TabICLClassifier if job.classes else tabicl.TabICLRegressor


def _source(job: Job) -> dict[str, str]:
    if "model_path" in job.settings:
        return {"model_path": str(Path(job.settings["model_path"]).expanduser().absolute())}
    usual = _kind(job)().checkpoint_version
    return {"checkpoint_version": job.settings.get("checkpoint_version", usual)}


def _weights(source: dict[str, str]) -> Path:
    ((key, name),) = source.items()
    if found := moved(name):
        return found
    if key == "model_path":
        if not Path(name).is_file():
            raise ParameterError(
                f"the weights of tabicl are not at {name}. Put them there, or in a folder that "
                "TABMILL_WEIGHTS names"
            )
        return Path(name)
    try:
        cached = try_to_load_from_cache(_REPOSITORY, name)
        return Path(cached if isinstance(cached, str) else hf_hub_download(_REPOSITORY, name))
    except Exception as error:
        raise ParameterError(
            f"the weights of tabicl cannot be downloaded ({type(error).__name__}). Where the hub "
            f"can be reached, run: hf download {_REPOSITORY} {name} --local-dir FOLDER. Then set "
            "TABMILL_WEIGHTS to that folder"
        ) from error


@lru_cache(4)
def _hashed(path: Path, changed: int) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _digest(path: Path) -> str:
    return _hashed(path, path.stat().st_mtime_ns)


class _TabICL(TorchGuest):
    package = "tabicl"
    cells_for_gpu = 1000

    def check(self, job: Job) -> None:
        refuse_unknown(job, job.settings, _HARMLESS + _WEIGHTS)
        for name in {"n_estimators", "batch_size"}.intersection(job.settings):
            require_count(job, name, job.settings[name])
        if job.is_weighted:
            raise ParameterError("tabicl cannot take weights. Leave them out, or leave tabicl out")
        # Classes and values have different weights.
        if job.task:
            _weights(_source(job))

    def fit(self, job: Job, device: str, learned: Rows, stop_on: Rows | None) -> Trained:
        source, settings = _source(job), {**job.settings, "seed": job.seed}
        facts = {"source": source, "digest": _digest(_weights(source)), "settings": settings}
        content = packed(facts, X=learned.X, y=learned.y)
        return Trained(content, None, job.settings | source, stores_rows=True)

    def open(self, job: Job, content: bytes) -> Opened:
        return _Model(job, content)


class _Model(Sampled):
    def __init__(self, job: Job, content: bytes) -> None:
        facts, arrays = unpacked(content)
        self._job, self._X, self._y = job, arrays["X"], arrays["y"]
        self.background, path = background(job, self._X, None), _weights(facts["source"])
        if _digest(path) != facts["digest"]:
            raise ModelFileError(
                f"the weights at {path} are not those that the model was made with. Put those in a "
                "folder that TABMILL_WEIGHTS names, or fit again"
            )
        given = {name: own for name, own in facts["settings"].items() if name in _HARMLESS}
        self._settings = given | {"model_path": path, "allow_auto_download": False}
        self._settings["random_state"] = facts["settings"]["seed"]
        self._estimators: dict[str, Any] = {}

    def _cells(self, X: Floats) -> Floats:
        """A missing level is one of its own, and not the mean of the others' positions."""
        X, coded = X.copy(), self._job.coded
        X[:, coded] = np.nan_to_num(X[:, coded], nan=-1)
        return X

    def predict(self, X: Floats, device: str, threads: int) -> Any:
        with on_threads(threads):
            if device not in self._estimators:
                estimator = _kind(self._job)(device=device, **self._settings)
                self._estimators[device] = estimator.fit(self._cells(self._X), self._y)
            estimator = self._estimators[device]
            if not self._job.classes:
                return estimator.predict(self._cells(X))
            chances = estimator.predict_proba(self._cells(X))
        return as_scores(self._job, chances, estimator.classes_, len(self._y))


GUEST = _TabICL()
