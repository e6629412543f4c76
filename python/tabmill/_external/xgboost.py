"""XGBoost."""

import json
import threading
import warnings
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import xgboost

from .._types import Floats
from .boosters import ROUNDS, Booster, split_base
from .common import (
    ExternalJob,
    FitOutput,
    LoadedModel,
    Probe,
    Rows,
    allows_backend,
    gpu_number,
    only_cuda,
    refuse_unknown,
)

_LOSSES = {
    "binary": "binary:logistic",
    "multiclass": "multi:softprob",
    "regression": "reg:squarederror",
}
_ALIASES = {
    "eta": "learning_rate",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "min_split_loss": "gamma",
    "seed": "random_state",
    "num_boost_round": ROUNDS,
}
# Arguments of XGBoost's scikit-learn class that the booster itself would ignore.
_WRAPPER_ONLY = {"callbacks", "feature_weights", "importance_type", "missing"}
_DART_PARAMETERS = {"normalize_type", "one_drop", "rate_drop", "sample_type", "skip_drop"}


def _matrix(job: ExternalJob, X: Floats, threads: int, **labels: Any) -> Any:
    kinds = ["c" if column["levels"] else "q" for column in job.columns]
    return xgboost.DMatrix(
        X, feature_types=kinds, enable_categorical=True, nthread=threads, **labels
    )


@cache
def device_that_serves(device: str) -> str:
    """Returns the device that XGBoost really uses. Without a GPU it falls back and only warns."""
    data = xgboost.DMatrix(np.arange(20.0)[:, None], np.arange(20.0), nthread=1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            booster = xgboost.train({"device": device, "nthread": 1}, data, 1)
        except xgboost.core.XGBoostError:
            return "cpu"
    return str(json.loads(booster.save_config())["learner"]["generic_param"]["device"])


class _XGBoost(Booster):
    package = "xgboost"
    reserved: Mapping[str, str] = {
        "the task": "objective num_class eval_metric scale_pos_weight",
        "the device": "device",
        "the threads (--threads, or n_jobs=)": "nthread n_jobs",
        "monotone": "monotone_constraints",
        "roles": "enable_categorical feature_types",
        "n_estimators as a limit": "early_stopping_rounds",
    }

    def canonical_name(self, name: str) -> str:
        return _ALIASES.get(name, name)

    def check(self, job: ExternalJob) -> None:
        super().check(job)
        known = set(xgboost.XGBModel().get_params()) - _WRAPPER_ONLY
        refuse_unknown(job, self.settings(job), known | _DART_PARAMETERS)

    def rescales_trees(self, job: ExternalJob) -> bool:
        return job.settings.get("booster") == "dart" or not _DART_PARAMETERS.isdisjoint(
            job.settings
        )

    def cpu_only(self, job: ExternalJob) -> str | None:
        return "tree_method exact" if job.settings.get("tree_method") == "exact" else None

    def probe(self, request: str) -> Probe:
        device = f"cuda:{gpu_number(request)}"
        if not allows_backend(request, "cuda"):
            return only_cuda("XGBoost")
        if not xgboost.build_info().get("USE_CUDA"):
            hint = "Run: pip uninstall xgboost-cpu xgboost, and then pip install xgboost"
            return Probe(None, f"this build of XGBoost has no CUDA. {hint}")
        if device_that_serves(device) != device:
            hint = "Check the driver and CUDA_VISIBLE_DEVICES"
            return Probe(None, f"XGBoost sees no usable {device}. {hint}")
        return Probe(device)

    def fit(self, job: ExternalJob, device: str, train: Rows, valid: Rows | None) -> FitOutput:
        used = self.settings(job)
        params = {"random_state": job.seed, **used, "device": device, "nthread": job.threads}
        params |= {"objective": _LOSSES[str(job.task)]}
        params |= {"num_class": job.classes} if job.outputs > 1 else {}
        params |= {"monotone_constraints": tuple(job.monotone_signs)} if job.is_monotone else {}
        del params[ROUNDS]
        data = [
            _matrix(job, rows.X, job.threads, label=rows.y, weight=rows.weights)
            for rows in (train, valid)
            if rows
        ]
        booster = xgboost.Booster(params, data)

        def advance(number: int) -> float | None:
            booster.update(data[0], number)
            return float(booster.eval(data[1]).rpartition(":")[2]) if valid else None

        def save(rounds: int) -> bytes:
            is_whole = rounds == booster.num_boosted_rounds()
            return bytes((booster if is_whole else booster[:rounds]).save_raw("ubj"))

        return FitOutput(*self.boost(job, valid, advance, save), used)

    def open(self, job: ExternalJob, content: bytes) -> LoadedModel:
        return _Model(job, content)


class _Model(LoadedModel):
    def __init__(self, job: ExternalJob, content: bytes) -> None:
        self._job = job
        self._booster = xgboost.Booster(model_file=bytearray(content))
        self._lock = threading.Lock()

    def _run(self, X: Floats, threads: int, **options: Any) -> Any:
        with self._lock:
            self._booster.set_param({"nthread": threads})
            return self._booster.predict(_matrix(self._job, X, threads), **options)

    def predict(self, X: Floats, device: str, threads: int) -> Any:
        return self._run(X, threads, output_margin=True)

    def importance(self, X: Floats, device: str, threads: int) -> Any:
        gains = self._booster.get_score(importance_type="total_gain")
        return [gains.get(f"f{index}", 0.0) for index in range(len(self._job.columns))]

    def contributions(self, X: Floats, threads: int) -> tuple[Any, Any]:
        return split_base(self._run(X, threads, pred_contribs=True), self._job)


ADAPTER = _XGBoost()
