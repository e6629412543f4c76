"""CatBoost."""

import inspect
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import catboost
import numpy as np
import pandas as pd
from catboost.utils import get_gpu_device_count

from .. import _native
from .boosters import PATIENCE, ROUNDS, Booster, parted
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

_LOSSES = {"binary": "Logloss", "multiclass": "MultiClass", "regression": "RMSE"}
_ALIASES = {
    **dict.fromkeys(["iterations", "num_boost_round", "num_trees"], ROUNDS),
    "colsample_bylevel": "rsm",
    "eta": "learning_rate",
    "max_bin": "border_count",
    "max_depth": "depth",
    "min_child_samples": "min_data_in_leaf",
    "num_leaves": "max_leaves",
    "random_state": "random_seed",
    "reg_lambda": "l2_leaf_reg",
}
# A GPU refuses these, or passes over them.
_CPU_ONLY = [
    "approx_on_full_history",
    "ctr_leaf_count_limit",
    "diffusion_temperature",
    "first_feature_use_penalties",
    "langevin",
    "model_shrink_mode",
    "model_shrink_rate",
    "mvs_reg",
    "penalties_coefficient",
    "per_object_feature_penalties",
    "posterior_sampling",
    "rsm",
    "sampling_frequency",
    "sparse_features_conflict_fraction",
    "store_all_simple_ctr",
]
_MOST_GPU_BORDERS = 255

gpu_count = cache(get_gpu_device_count)


def _pool(job: Job, X: Floats, threads: int, **answers: Any) -> Any:
    frame = pd.DataFrame(X)
    for place in job.coded:
        frame[place] = np.nan_to_num(X[:, place], nan=-1).astype(int)
    return catboost.Pool(frame, cat_features=job.coded, thread_count=threads, **answers)


def _with_every_class(job: Job, rows: Rows) -> Rows:
    """It has outputs only for the classes that it sees, so each other gets a weightless row."""
    absent = np.setdiff1d(np.arange(job.classes), rows.y)
    if not len(absent):
        return rows
    weights = np.ones(len(rows.y)) if rows.weights is None else rows.weights
    weights = np.concatenate([weights, np.full(len(absent), 1e-6 * weights.min())])
    X = np.vstack([rows.X, np.repeat(rows.X[:1], len(absent), axis=0)])
    return Rows(X, np.concatenate([rows.y, absent]), weights)


class _Pulse:
    def __init__(self, limit: int) -> None:
        self._limit = limit

    def after_iteration(self, info: Any) -> bool:
        return not _native.pulse(info.iteration, self._limit)


class _CatBoost(Booster):
    package = "catboost"
    # It chooses its rate for these rounds.
    defaults: Mapping[str, Any] = {ROUNDS: 1000}
    owned: Mapping[str, str] = {
        "the task": "loss_function objective eval_metric class_weights auto_class_weights "
        "scale_pos_weight classes_count class_names",
        "the device": "task_type devices",
        "the threads (--threads, or n_jobs=)": "thread_count",
        "monotone": "monotone_constraints",
        "roles": "cat_features text_features embedding_features",
        "n_estimators as a limit": "early_stopping_rounds od_wait od_type od_pval use_best_model",
        "verbose": "verbose silent logging_level",
    }

    def spelled(self, name: str) -> str:
        return _ALIASES.get(name, name)

    def check(self, job: Job) -> None:
        known = inspect.signature(catboost.CatBoostClassifier).parameters
        refuse_unknown(job, job.settings, known)
        super().check(job)

    def cpu_only(self, job: Job) -> str | None:
        settings = self.settings(job)
        found = {
            "monotone constraints": job.is_monotone,
            **{name: name in settings for name in _CPU_ONLY},
            "subsample without a bootstrap_type": "subsample" in settings
            and "bootstrap_type" not in settings,
            "bootstrap_type MVS": settings.get("bootstrap_type") == "MVS",
            f"over {_MOST_GPU_BORDERS} borders": settings.get("border_count", 0)
            > _MOST_GPU_BORDERS,
        }
        return next((name for name, is_there in found.items() if is_there), None)

    def probe(self, request: str) -> Probe:
        if not allows(request, "cuda"):
            return only_cuda("CatBoost")
        if gpu_count() <= gpu_number(request):
            cure = (
                "Check the driver and CUDA_VISIBLE_DEVICES. The builds for Linux and Windows from "
                "pip install catboost have CUDA"
            )
            return Probe(None, f"CatBoost sees {gpu_count()} GPUs. {cure}")
        return Probe(f"cuda:{gpu_number(request)}")

    def fit(self, job: Job, device: str, learned: Rows, stop_on: Rows | None) -> Trained:
        used, limit = self.settings(job), self.course(job, stop_on).limit
        params = {"random_seed": job.seed, **used, ROUNDS: limit, "thread_count": job.threads}
        params |= {"loss_function": _LOSSES[str(job.task)], "allow_const_label": True}
        params |= {"allow_writing_files": False, "logging_level": "Silent"}
        params |= {"monotone_constraints": job.signs} if job.is_monotone else {}
        # On a GPU it takes no callbacks.
        how: dict[str, Any] = {"callbacks": [_Pulse(limit)]} if device == "cpu" else {}
        params |= {} if how else {"task_type": "GPU", "devices": str(gpu_number(device))}

        def pool(rows: Rows) -> Any:
            return _pool(job, rows.X, job.threads, label=rows.y, weight=rows.weights)

        if stop_on:
            how |= {"eval_set": pool(stop_on), "early_stopping_rounds": PATIENCE}
        model = catboost.CatBoost(params).fit(pool(_with_every_class(job, learned)), **how)
        # So that the same fit gives the same bytes.
        for name in {"model_guid", "train_finish_time", "training"} & set(model.get_metadata()):
            del model.get_metadata()[name]
        with tempfile.TemporaryDirectory() as folder:
            model.save_model(path := Path(folder, "model"))
            used["learning_rate"] = model.learning_rate_
            return Trained(path.read_bytes(), model.tree_count_, used)

    def open(self, job: Job, content: bytes) -> Opened:
        return _Model(job, content)


class _Model(Opened):
    def __init__(self, job: Job, content: bytes) -> None:
        self._job, self._model = job, catboost.CatBoost().load_model(blob=content)

    def predict(self, X: Floats, device: str, threads: int) -> Any:
        pool = _pool(self._job, X, threads)
        return self._model.predict(pool, prediction_type="RawFormulaVal", thread_count=threads)

    def importance(self, X: Floats, device: str, threads: int) -> Any:
        shares = self._model.get_feature_importance(
            type="PredictionValuesChange", thread_count=threads
        )
        return np.nan_to_num(shares)

    def contributions(self, X: Floats, threads: int) -> tuple[Any, Any]:
        pool = _pool(self._job, X, threads)
        values = self._model.get_feature_importance(pool, type="ShapValues", thread_count=threads)
        return parted(values, self._job)


GUEST = _CatBoost()
