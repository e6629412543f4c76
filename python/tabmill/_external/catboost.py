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
from .._types import Floats
from .boosters import PATIENCE, ROUNDS, Booster, split_base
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
# On a GPU, CatBoost refuses or ignores these parameters.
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
_MAX_GPU_BORDERS = 255

gpu_count = cache(get_gpu_device_count)


def _pool(job: ExternalJob, X: Floats, threads: int, **labels: Any) -> Any:
    frame = pd.DataFrame(X)
    for index in job.categorical_columns:
        frame[index] = np.nan_to_num(X[:, index], nan=-1).astype(int)
    return catboost.Pool(
        frame, cat_features=job.categorical_columns, thread_count=threads, **labels
    )


def _with_every_class(job: ExternalJob, rows: Rows) -> Rows:
    """Adds a nearly weightless row for each absent class, which would otherwise get no output."""
    absent = np.setdiff1d(np.arange(job.classes), rows.y)
    if not len(absent):
        return rows
    weights = np.ones(len(rows.y)) if rows.weights is None else rows.weights
    weights = np.concatenate([weights, np.full(len(absent), 1e-6 * weights.min())])
    X = np.vstack([rows.X, np.repeat(rows.X[:1], len(absent), axis=0)])
    return Rows(X, np.concatenate([rows.y, absent]), weights)


class _RoundCallback:
    def __init__(self, limit: int) -> None:
        self._limit = limit

    def after_iteration(self, info: Any) -> bool:
        return not _native.report_round(info.iteration, self._limit)


class _CatBoost(Booster):
    package = "catboost"
    # CatBoost chooses its learning rate to suit the number of rounds.
    defaults: Mapping[str, Any] = {ROUNDS: 1000}
    reserved: Mapping[str, str] = {
        "the task": "loss_function objective eval_metric class_weights auto_class_weights "
        "scale_pos_weight classes_count class_names",
        "the device": "task_type devices",
        "the threads (--threads, or n_jobs=)": "thread_count",
        "monotone": "monotone_constraints",
        "roles": "cat_features text_features embedding_features",
        "n_estimators as a limit": "early_stopping_rounds od_wait od_type od_pval use_best_model",
        "verbose": "verbose silent logging_level",
    }

    def canonical_name(self, name: str) -> str:
        return _ALIASES.get(name, name)

    def check(self, job: ExternalJob) -> None:
        known = inspect.signature(catboost.CatBoostClassifier).parameters
        refuse_unknown(job, job.settings, known)
        super().check(job)

    def cpu_only(self, job: ExternalJob) -> str | None:
        settings = self.settings(job)
        features = {
            "monotone constraints": job.is_monotone,
            **{name: name in settings for name in _CPU_ONLY},
            "subsample without a bootstrap_type": "subsample" in settings
            and "bootstrap_type" not in settings,
            "bootstrap_type MVS": settings.get("bootstrap_type") == "MVS",
            f"over {_MAX_GPU_BORDERS} borders": settings.get("border_count", 0) > _MAX_GPU_BORDERS,
        }
        return next((name for name, is_used in features.items() if is_used), None)

    def probe(self, request: str) -> Probe:
        if not allows_backend(request, "cuda"):
            return only_cuda("CatBoost")
        if gpu_count() <= gpu_number(request):
            hint = (
                "Check the driver and CUDA_VISIBLE_DEVICES. The builds for Linux and Windows from "
                "pip install catboost have CUDA"
            )
            return Probe(None, f"CatBoost sees {gpu_count()} GPUs. {hint}")
        return Probe(f"cuda:{gpu_number(request)}")

    def fit(self, job: ExternalJob, device: str, train: Rows, valid: Rows | None) -> FitOutput:
        used = self.settings(job)
        limit = self.early_stopping(job, valid).limit
        params = {"random_seed": job.seed, **used, ROUNDS: limit, "thread_count": job.threads}
        params |= {"loss_function": _LOSSES[str(job.task)], "allow_const_label": True}
        params |= {"allow_writing_files": False, "logging_level": "Silent"}
        params |= {"monotone_constraints": job.monotone_signs} if job.is_monotone else {}
        # On a GPU, CatBoost takes no callbacks.
        fit_options: dict[str, Any] = (
            {"callbacks": [_RoundCallback(limit)]} if device == "cpu" else {}
        )
        params |= {} if fit_options else {"task_type": "GPU", "devices": str(gpu_number(device))}

        def pool(rows: Rows) -> Any:
            return _pool(job, rows.X, job.threads, label=rows.y, weight=rows.weights)

        if valid:
            fit_options |= {"eval_set": pool(valid), "early_stopping_rounds": PATIENCE}
        model = catboost.CatBoost(params).fit(pool(_with_every_class(job, train)), **fit_options)
        # This metadata differs between runs, and the same fit must give the same bytes.
        for name in {"model_guid", "train_finish_time", "training"} & set(model.get_metadata()):
            del model.get_metadata()[name]
        with tempfile.TemporaryDirectory() as folder:
            model.save_model(path := Path(folder, "model"))
            used["learning_rate"] = model.learning_rate_
            return FitOutput(path.read_bytes(), model.tree_count_, used)

    def open(self, job: ExternalJob, content: bytes) -> LoadedModel:
        return _Model(job, content)


class _Model(LoadedModel):
    def __init__(self, job: ExternalJob, content: bytes) -> None:
        self._job = job
        self._model = catboost.CatBoost().load_model(blob=content)

    def predict(self, X: Floats, device: str, threads: int) -> Any:
        pool = _pool(self._job, X, threads)
        return self._model.predict(pool, prediction_type="RawFormulaVal", thread_count=threads)

    def importance(self, X: Floats, device: str, threads: int) -> Any:
        importances = self._model.get_feature_importance(
            type="PredictionValuesChange", thread_count=threads
        )
        return np.nan_to_num(importances)

    def contributions(self, X: Floats, threads: int) -> tuple[Any, Any]:
        pool = _pool(self._job, X, threads)
        values = self._model.get_feature_importance(pool, type="ShapValues", thread_count=threads)
        return split_base(values, self._job)


ADAPTER = _CatBoost()
