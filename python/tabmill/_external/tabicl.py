"""TabICL (Qu et al. 2025). Its model is the training rows and the name of pretrained weights."""

import hashlib
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import tabicl
from huggingface_hub import hf_hub_download, try_to_load_from_cache

from .._errors import ModelFileError, ParameterError
from .._types import Floats
from .common import (
    ExternalJob,
    FitOutput,
    LoadedModel,
    Rows,
    pack,
    refuse_unknown,
    require_count,
    unpack,
)
from .pytorch import TorchAdapter, local_weights, on_threads
from .sampled import SampledExplanations, as_scores, background

_REPOSITORY = "jingang/TabICL"
_WEIGHT_PARAMETERS = ("model_path", "checkpoint_version")
# A model file may set no others, since some of them write files.
_SAFE_PARAMETERS = (
    "n_estimators",
    "batch_size",
    "norm_methods",
    "feat_shuffle_method",
    "outlier_threshold",
    "use_amp",
)


def _estimator_class(job: ExternalJob) -> Any:
    return tabicl.TabICLClassifier if job.classes else tabicl.TabICLRegressor


def _source(job: ExternalJob) -> dict[str, str]:
    if "model_path" in job.settings:
        return {"model_path": str(Path(job.settings["model_path"]).expanduser().absolute())}
    default = _estimator_class(job)().checkpoint_version
    return {"checkpoint_version": job.settings.get("checkpoint_version", default)}


def _weights(source: dict[str, str], may_download: bool = True) -> Path:
    ((key, name),) = source.items()
    if local := local_weights(name):
        return local
    if key == "model_path":
        if not Path(name).is_file():
            raise ParameterError(
                f"the weights of tabicl are not at {name}. Put them there, or in a folder that "
                "TABMILL_WEIGHTS names"
            )
        return Path(name)
    try:
        cached = try_to_load_from_cache(_REPOSITORY, name)
        if isinstance(cached, str):
            return Path(cached)
        return Path(hf_hub_download(_REPOSITORY, name, local_files_only=not may_download))
    except Exception as error:
        problem = f"cannot be downloaded ({type(error).__name__})" if may_download else "are absent"
        raise ParameterError(
            f"the weights of tabicl {problem}. Where the hub "
            f"can be reached, run: hf download {_REPOSITORY} {name} --local-dir FOLDER. Then set "
            "TABMILL_WEIGHTS to that folder"
        ) from error


@lru_cache(4)
def _hashed(path: Path, changed: int) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _digest(path: Path) -> str:
    return _hashed(path, path.stat().st_mtime_ns)


class _TabICL(TorchAdapter):
    package = "tabicl"
    cells_for_gpu = 1000

    def check(self, job: ExternalJob, may_download: bool = True) -> None:
        refuse_unknown(job, job.settings, _SAFE_PARAMETERS + _WEIGHT_PARAMETERS)
        for name in {"n_estimators", "batch_size"}.intersection(job.settings):
            require_count(job, name, job.settings[name])
        if job.is_weighted:
            raise ParameterError("tabicl cannot take weights. Leave them out, or leave tabicl out")
        # Classes and values have different weights.
        if job.task:
            _weights(_source(job), may_download)

    def fit(self, job: ExternalJob, device: str, train: Rows, valid: Rows | None) -> FitOutput:
        source = _source(job)
        settings = {**job.settings, "seed": job.seed}
        facts = {"source": source, "digest": _digest(_weights(source)), "settings": settings}
        content = pack(facts, X=train.X, y=train.y)
        return FitOutput(content, None, job.settings | source, stores_rows=True)

    def open(self, job: ExternalJob, content: bytes) -> LoadedModel:
        return _Model(job, content)


class _Model(SampledExplanations):
    def __init__(self, job: ExternalJob, content: bytes) -> None:
        facts, arrays = unpack(content)
        self._job = job
        self._X = arrays["X"]
        self._y = arrays["y"]
        self.background = background(job, self._X, None)
        path = _weights(facts["source"])
        if _digest(path) != facts["digest"]:
            raise ModelFileError(
                f"the weights at {path} are not those that the model was made with. Put those in a "
                "folder that TABMILL_WEIGHTS names, or fit again"
            )
        allowed = {
            name: value for name, value in facts["settings"].items() if name in _SAFE_PARAMETERS
        }
        self._settings = allowed | {"model_path": path, "allow_auto_download": False}
        self._settings["random_state"] = facts["settings"]["seed"]
        self._estimators: dict[str, Any] = {}

    def _cells(self, X: Floats) -> Floats:
        """Codes a missing category as -1, since TabICL would impute the mean of the codes."""
        X = X.copy()
        categorical_columns = self._job.categorical_columns
        X[:, categorical_columns] = np.nan_to_num(X[:, categorical_columns], nan=-1)
        return X

    def predict(self, X: Floats, device: str, threads: int) -> Any:
        with on_threads(threads):
            if device not in self._estimators:
                estimator = _estimator_class(self._job)(device=device, **self._settings)
                self._estimators[device] = estimator.fit(self._cells(self._X), self._y)
            estimator = self._estimators[device]
            if not self._job.classes:
                return estimator.predict(self._cells(X))
            probabilities = estimator.predict_proba(self._cells(X))
        return as_scores(self._job, probabilities, estimator.classes_, len(self._y))


ADAPTER = _TabICL()
