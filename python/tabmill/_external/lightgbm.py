"""LightGBM."""

import json
import re
import subprocess
import sys
from collections.abc import Mapping
from functools import cache
from typing import Any

import lightgbm
import numpy as np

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
    refuse_unknown,
)

_LOSSES = {"binary": "binary", "multiclass": "multiclass", "regression": "regression"}
_HINT = (
    "For CUDA, run: pip install --force-reinstall --no-deps --no-binary lightgbm lightgbm "
    "--config-settings=cmake.define.USE_CUDA=ON. For OpenCL, install the GPU's driver for it, and "
    "choose the device gpu"
)
_TINY_FIT = """
import json, sys, lightgbm, numpy
X = numpy.random.default_rng(0).random((200, 2))
model = lightgbm.train(json.loads(sys.argv[1]), lightgbm.Dataset(X, X[:, 0]), 2)
assert numpy.corrcoef(model.predict(X), X[:, 0])[0, 1] > 0.5, "its result is wrong"
"""
_MAX_OPENCL_BINS = 255
# Weights are scaled to this total when stored as row counts, which have 32 bits.
_TOTAL_COUNT = 2**30
_LEAVES_AT_ONCE = 1 << 24


@cache
def _main_names() -> dict[str, str]:
    # LightGBM has no public list of its parameters, and ignores a name that it does not know.
    aliases = lightgbm.basic._ConfigAliases._get_all_param_aliases()
    names = {alias: name for name, all_names in aliases.items() for alias in all_names}
    return {alias: ROUNDS if name == "num_iterations" else name for alias, name in names.items()}


def _device_params(device: str) -> dict[str, Any]:
    if device.startswith("cuda"):
        return {"device_type": "cuda", "gpu_device_id": gpu_number(device)}
    return {"device_type": "gpu"} if device == "opencl" else {"deterministic": True}


@cache
def problem_of(device: str) -> str | None:
    """Tries a tiny fit on the device, and returns the problem if it fails.

    It runs in a subprocess, since a failing build prints and a driver may crash.
    """
    command = [
        sys.executable,
        "-c",
        _TINY_FIT,
        json.dumps({"verbosity": -1, **_device_params(device)}),
    ]
    try:
        process = subprocess.run(command, capture_output=True, text=True, timeout=120)
    except subprocess.TimeoutExpired:
        return "it did not answer"
    fatal = [
        line.partition("[Fatal] ")[2] for line in process.stderr.splitlines() if "[Fatal]" in line
    ]
    lines = fatal or process.stderr.strip().splitlines()[-1:] or ["it crashed"]
    return lines[0].rstrip(".") if process.returncode else None


def _with_weighted_counts(model: str, rows: Rows, threads: int) -> str:
    """Replaces each node's row count by its weight, since LightGBM's SHAP values use the counts."""
    assert rows.weights is not None
    booster = lightgbm.Booster(model_str=model)
    weights = rows.weights * (_TOTAL_COUNT / rows.weights.sum())
    sizes = [int(size) for size in re.findall(r"(?m)^num_leaves=(\d+)$", model)]
    totals = [np.zeros(size) for size in sizes]
    step = max(1, _LEAVES_AT_ONCE // len(sizes))
    for start in range(0, len(weights), step):
        chunk = slice(start, start + step)
        leaves = booster.predict(rows.X[chunk], pred_leaf=True, num_threads=threads)
        for total, of_tree in zip(totals, np.reshape(leaves, (-1, len(sizes))).T, strict=True):
            total += np.bincount(of_tree, weights[chunk], len(total))
    remaining = iter(totals)

    def recounted(tree: re.Match[str]) -> str:
        fields = dict(line.split("=", 1) for line in tree[0].splitlines())
        left, right = (fields[f"{side}_child"].split() for side in ("left", "right"))
        leaves = np.ceil(next(remaining)).clip(1).astype(int).tolist()
        # A child is a later split, or the complement of a leaf's number.
        counts = [0] * len(left) + leaves[::-1]
        for split in reversed(range(len(left))):
            counts[split] = counts[int(left[split])] + counts[int(right[split])]
        fields["leaf_count"] = " ".join(map(str, leaves))
        fields["internal_count"] = " ".join(map(str, counts[: len(left)]))
        return "".join(f"{name}={value}\n" for name, value in fields.items())

    # The trees' lengths change. Without that line, LightGBM reads the trees sequentially.
    model = re.sub(r"(?m)^tree_sizes=.*\n", "", model, count=1)
    return re.sub(r"(?m)^Tree=\d+\n(?:.+\n)+", recounted, model)


class _LightGBM(Booster):
    package = "lightgbm"
    reserved: Mapping[str, str] = {
        "the task": "objective num_class metric is_unbalance scale_pos_weight sigmoid",
        "the device": "device_type gpu_device_id",
        "the threads (--threads, or n_jobs=)": "num_threads",
        "monotone": "monotone_constraints",
        "roles": "categorical_feature",
        "n_estimators as a limit": "early_stopping_round",
    }

    def canonical_name(self, name: str) -> str:
        return _main_names().get(name, name)

    def check(self, job: ExternalJob) -> None:
        refuse_unknown(job, job.settings, _main_names())
        super().check(job)

    def rescales_trees(self, job: ExternalJob) -> bool:
        return str(self.settings(job).get("boosting")).lower() == "dart"

    def cpu_only(self, job: ExternalJob) -> str | None:
        settings = self.settings(job)
        if job.is_monotone or settings.get("linear_tree"):
            return "monotone constraints" if job.is_monotone else "linear_tree"
        bins = [
            settings.get("max_bin", 0),
            *(len(job.columns[index]["levels"]) + 1 for index in job.categorical_columns),
        ]
        has_too_many_bins = (
            max(bins) > _MAX_OPENCL_BINS and self.probe(job.request).device == "opencl"
        )
        return f"over {_MAX_OPENCL_BINS} bins or levels" if has_too_many_bins else None

    def probe(self, request: str) -> Probe:
        devices = [f"cuda:{gpu_number(request)}"] if allows_backend(request, "cuda") else []
        # OpenCL numbers its devices differently, so it is tried only if any GPU will do.
        devices += ["opencl"] if request in ("auto", "gpu") else []
        for device in devices:
            if problem_of(device) is None:
                return Probe(device)
        tried = "; ".join(f"{device}: {problem_of(device)}" for device in devices)
        return Probe(None, f"LightGBM cannot use it ({tried or 'it has CUDA and OpenCL'}). {_HINT}")

    def fit(self, job: ExternalJob, device: str, train: Rows, valid: Rows | None) -> FitOutput:
        used = self.settings(job)
        params = {"seed": job.seed, "verbosity": -1, **_device_params(device), **used}
        params |= {"objective": _LOSSES[str(job.task)], "num_class": job.outputs}
        params |= {"num_threads": job.threads}
        params |= {"monotone_constraints": job.monotone_signs} if job.is_monotone else {}
        # LightGBM would choose a histogram layout by timing, which changes the order of sums.
        params["force_col_wise"] = not params.get("force_row_wise")
        del params[ROUNDS]

        def dataset(rows: Rows, reference: Any = None) -> Any:
            categorical_columns: Any = job.categorical_columns
            return lightgbm.Dataset(
                rows.X,
                rows.y,
                reference,
                rows.weights,
                categorical_feature=categorical_columns,
                params=params,
            )

        data = dataset(train)
        booster = lightgbm.Booster(params, data)
        if valid:
            booster.add_valid(dataset(valid, data), "held_out")

        def advance(_: int) -> float | None:
            booster.update()
            return booster.eval_valid()[0][2] if valid else None

        content, rounds = self.boost(
            job, valid, advance, lambda rounds: booster.model_to_string(rounds).encode()
        )
        if train.weights is not None:
            content = _with_weighted_counts(content.decode(), train, job.threads).encode()
        return FitOutput(content, rounds, used)

    def open(self, job: ExternalJob, content: bytes) -> LoadedModel:
        return _Model(job, content)


class _Model(LoadedModel):
    def __init__(self, job: ExternalJob, content: bytes) -> None:
        self._job = job
        self._booster = lightgbm.Booster(model_str=content.decode())
        # In random forest mode the raw score is still the sum of the trees, so it is averaged here.
        is_mean = b"\naverage_output\n" in content
        self._tree_weight = 1 / self._booster.current_iteration() if is_mean else 1.0

    def predict(self, X: Floats, device: str, threads: int) -> Any:
        return self._tree_weight * self._booster.predict(X, raw_score=True, num_threads=threads)

    def importance(self, X: Floats, device: str, threads: int) -> Any:
        return self._booster.feature_importance("gain")

    def contributions(self, X: Floats, threads: int) -> tuple[Any, Any]:
        values = self._booster.predict(X, pred_contrib=True, num_threads=threads)
        return split_base(self._tree_weight * values, self._job)


ADAPTER = _LightGBM()
