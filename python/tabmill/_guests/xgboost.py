"""XGBoost."""

import json
import threading
import warnings
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import xgboost

from .boosters import ROUNDS, Booster, parted
from .common import (
    Floats,
    Job,
    Opened,
    Probe,
    Rows,
    Trained,
    allows,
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
# Arguments of its scikit-learn class that the booster itself would pass over.
_OF_THE_CLASS = {"callbacks", "feature_weights", "importance_type", "missing"}
_OF_DART = {"normalize_type", "one_drop", "rate_drop", "sample_type", "skip_drop"}


def _matrix(job: Job, X: Floats, threads: int, **answers: Any) -> Any:
    kinds = ["c" if own["levels"] else "q" for own in job.columns]
    return xgboost.DMatrix(
        X, feature_types=kinds, enable_categorical=True, nthread=threads, **answers
    )


@cache
def device_that_serves(device: str) -> str:
    """Without a GPU it goes on on the CPU and only warns, so its own record is read."""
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
    owned: Mapping[str, str] = {
        "the task": "objective num_class eval_metric scale_pos_weight",
        "the device": "device",
        "the threads (--threads, or n_jobs=)": "nthread n_jobs",
        "monotone": "monotone_constraints",
        "roles": "enable_categorical feature_types",
        "n_estimators as a limit": "early_stopping_rounds",
    }

    def spelled(self, name: str) -> str:
        return _ALIASES.get(name, name)

    def check(self, job: Job) -> None:
        super().check(job)
        known = set(xgboost.XGBModel().get_params()) - _OF_THE_CLASS
        refuse_unknown(job, self.settings(job), known | _OF_DART)

    def rescales_trees(self, job: Job) -> bool:
        return job.settings.get("booster") == "dart" or not _OF_DART.isdisjoint(job.settings)

    def cpu_only(self, job: Job) -> str | None:
        return "tree_method exact" if job.settings.get("tree_method") == "exact" else None

    def probe(self, request: str) -> Probe:
        device = f"cuda:{gpu_number(request)}"
        if not allows(request, "cuda"):
            return only_cuda("XGBoost")
        if not xgboost.build_info().get("USE_CUDA"):
            cure = "Run: pip uninstall xgboost-cpu xgboost, and then pip install xgboost"
            return Probe(None, f"this build of XGBoost has no CUDA. {cure}")
        if device_that_serves(device) != device:
            cure = "Check the driver and CUDA_VISIBLE_DEVICES"
            return Probe(None, f"XGBoost sees no usable {device}. {cure}")
        return Probe(device)

    def fit(self, job: Job, device: str, learned: Rows, stop_on: Rows | None) -> Trained:
        used = self.settings(job)
        params = {"random_state": job.seed, **used, "device": device, "nthread": job.threads}
        params |= {"objective": _LOSSES[str(job.task)]}
        params |= {"num_class": job.classes} if job.outputs > 1 else {}
        params |= {"monotone_constraints": tuple(job.signs)} if job.is_monotone else {}
        del params[ROUNDS]
        data = [
            _matrix(job, rows.X, job.threads, label=rows.y, weight=rows.weights)
            for rows in (learned, stop_on)
            if rows
        ]
        booster = xgboost.Booster(params, data)

        def advance(number: int) -> float | None:
            booster.update(data[0], number)
            return float(booster.eval(data[1]).rpartition(":")[2]) if stop_on else None

        def save(rounds: int) -> bytes:
            is_whole = rounds == booster.num_boosted_rounds()
            return bytes((booster if is_whole else booster[:rounds]).save_raw("ubj"))

        return Trained(*self.boost(job, stop_on, advance, save), used)

    def open(self, job: Job, content: bytes) -> Opened:
        return _Model(job, content)


class _Model(Opened):
    def __init__(self, job: Job, content: bytes) -> None:
        self._job, self._booster = job, xgboost.Booster(model_file=bytearray(content))
        self._lock = threading.Lock()

    def _run(self, X: Floats, threads: int, **what: Any) -> Any:
        with self._lock:
            self._booster.set_param({"nthread": threads})
            return self._booster.predict(_matrix(self._job, X, threads), **what)

    def predict(self, X: Floats, device: str, threads: int) -> Any:
        return self._run(X, threads, output_margin=True)

    def importance(self, X: Floats, device: str, threads: int) -> Any:
        gains = self._booster.get_score(importance_type="total_gain")
        return [gains.get(f"f{place}", 0.0) for place in range(len(self._job.columns))]

    def contributions(self, X: Floats, threads: int) -> tuple[Any, Any]:
        return parted(self._run(X, threads, pred_contribs=True), self._job)


GUEST = _XGBoost()
