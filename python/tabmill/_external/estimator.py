"""The adapter for any scikit-learn estimator, which is stored as a pickle."""

import inspect
import pickle
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.pipeline import Pipeline
from threadpoolctl import ThreadpoolController

from .._errors import ModelFileError, ParameterError
from .._types import Floats
from .common import Adapter, ExternalJob, FitOutput, LoadedModel, Placement, Probe, Rows
from .frames import as_frame, category_dtype, check_selectors, encode_matrix, fit_encoding
from .registry import RegisteredEstimator, find_estimator
from .sampled import SampledExplanations, as_scores, background
from .stored_rows import holds_rows

_DEVICES = {"device": "cpu", "device_type": "cpu", "task_type": "CPU"}
_THREADS = ("n_jobs", "nthread", "num_threads", "thread_count")
# By default these libraries use all cores, where scikit-learn uses one.
_ALL_CORES_BY_DEFAULT = {
    "lightgbm": "n_jobs",
    "xgboost": "n_jobs",
    "tabmill": "n_jobs",
    "tabicl": "n_jobs",
}
_ALL_CORES_BY_DEFAULT["catboost"] = "thread_count"


def _nested_estimators(estimator: Any) -> Iterator[Any]:
    """Yields the estimator, and then the estimators nested in it."""
    yield estimator
    for value in estimator.get_params(deep=True).values():
        if hasattr(value, "get_params") and hasattr(value, "fit") and not isinstance(value, type):
            yield value


def _library(estimator: Any) -> str:
    return str(type(estimator).__module__.partition(".")[0])


def _configure(estimator: Any, job: ExternalJob) -> None:
    """Sets the fit's seed if the estimator has none, and limits it to the threads and device."""
    threads = job.threads
    for part in _nested_estimators(estimator):
        params = part.get_params(deep=False)
        changes: dict[str, Any] = {}
        if params.get("random_state", 0) is None:
            changes["random_state"] = job.seed
        # One-vs-one margins are not class scores. This setting does not change the fitted model.
        if params.get("decision_function_shape") == "ovo":
            changes["decision_function_shape"] = "ovr"
        if job.request == "cpu":
            has_device = (name for name in _DEVICES if params.get(name) or _is_device(params, name))
            changes |= {name: _DEVICES[name] for name in has_device}
        named = [name for name in _THREADS if params.get(name) is not None]
        for name in named or filter(None, [_ALL_CORES_BY_DEFAULT.get(_library(part))]):
            asked = params.get(name) or -1
            changes[name] = threads if asked < 0 else min(asked, threads)
            threads = 1
        if _library(part) == "catboost":
            changes.setdefault("allow_writing_files", params.get("allow_writing_files", False))
        part.set_params(**changes)


def _is_device(params: dict[str, Any], name: str) -> bool:
    """Where `device` is left at None, several libraries take a GPU if they see one."""
    return name == "device" and name in params


def _weight_argument(estimator: Any) -> str | None:
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        inner = _weight_argument(last)
        return inner and f"{name}__{inner}"
    arguments = inspect.signature(estimator.fit).parameters
    # A meta-estimator passes its keyword arguments on.
    passes_on = any(argument.kind is argument.VAR_KEYWORD for argument in arguments.values())
    return "sample_weight" if passes_on or "sample_weight" in arguments else None


def _kind(estimator: Any) -> str | None:
    try:
        tests = {"classifier": is_classifier, "regressor": is_regressor}
        return next((kind for kind, test in tests.items() if test(estimator)), None)
    except AttributeError:
        return "classifier" if hasattr(estimator, "predict_proba") else None


class _Estimator(Adapter):
    package = "scikit-learn"
    needs_rescaling = False

    def _registered(self, job: ExternalJob) -> RegisteredEstimator:
        return find_estimator(job.settings.get("digest"))

    def name(self, job: ExternalJob) -> str:
        return self._registered(job).name

    def check(self, job: ExternalJob) -> None:
        name = self.name(job)
        estimator = self._registered(job).estimator()
        for setting in set(job.settings) - {"digest", "estimator"}:
            raise ParameterError(f"params has {name}.{setting}. Set that on the estimator itself")
        kind = _kind(estimator)
        if job.task and kind == ("regressor" if job.classes else "classifier"):
            raise ParameterError(
                f"{name} is a {kind}, and the task is {job.task}. Give another estimator, or task="
            )
        check_selectors(job, name, list(_nested_estimators(estimator)))
        if job.is_weighted and not _weight_argument(estimator):
            raise ParameterError(
                f"the fit of {name} takes no sample_weight. Leave out the weights or the estimator"
            )

    def fixed_placement(self, job: ExternalJob) -> Placement:
        parts = _nested_estimators(self._registered(job).estimator())
        asked = [part.get_params(deep=False).get(name) for part in parts for name in _DEVICES]
        gpus = [
            name for name in (str(device).lower() for device in asked if device) if name != "cpu"
        ]
        if job.request == "cpu":
            reason = "as requested" + (f", in place of its own {gpus[0]}" if gpus else "")
            return Placement("cpu", reason, [])
        if gpus:
            return Placement(gpus[0], "as its own parameters say", [])
        return Placement("cpu", "it names no GPU", [])

    def probe(self, request: str) -> Probe:
        return Probe(None, "an estimator chooses its own device")

    def is_repeatable(self, device: str) -> bool:
        return False

    def fit(self, job: ExternalJob, device: str, train: Rows, valid: Rows | None) -> FitOutput:
        estimator = self._registered(job).estimator()
        _configure(estimator, job)
        form = category_dtype(list(_nested_estimators(estimator)))
        # Model files store these keys.
        state = {
            "estimator": estimator,
            "frame": form,
            "numbering": None if form else fit_encoding(job, train.X, estimator),
            "background": background(job, train.X, train.weights),
            "rows": len(train.y),
            "labels": _labels(job, estimator),
        }
        weights = {str(_weight_argument(estimator)): train.weights} if job.is_weighted else {}
        table = _table(job, state, train.X)
        with ThreadpoolController().limit(limits=job.threads):
            y = np.array(state["labels"])[train.y] if job.classes else train.y
            estimator.fit(table, y, **weights)
        shown = " ".join(repr(self._registered(job).estimator()).split())
        parameters = {**job.settings, "estimator": shown}
        return FitOutput(pickle.dumps(state, 5), None, parameters, holds_rows(estimator, table))

    def open(self, job: ExternalJob, content: bytes) -> LoadedModel:
        try:
            return _Model(job, pickle.loads(content))
        except (AttributeError, ImportError) as error:
            raise ModelFileError(
                f"the estimator's code is not here ({error}). Install its package; a class of your "
                "own must be in a module that can be imported, and not in the script that trained"
            ) from error


def _labels(job: ExternalJob, estimator: Any) -> list[Any]:
    """Returns the labels to train on: the user's, which `class_weight` names, or else indices.

    Classifiers refuse fractional labels, and XGBoost takes only indices.
    """
    has_fractions = any(isinstance(label, float) and label % 1 for label in job.labels)
    is_numbered = has_fractions or any(
        _library(part) == "xgboost" for part in _nested_estimators(estimator)
    )
    return list(range(job.classes)) if is_numbered else job.labels


def _table(job: ExternalJob, state: dict[str, Any], X: Floats) -> Any:
    form = state["frame"]
    return as_frame(job, X, form) if form else encode_matrix(X, state["numbering"])


class _Model(SampledExplanations):
    def __init__(self, job: ExternalJob, state: dict[str, Any]) -> None:
        self._job = job
        self._state = state
        self.background = state["background"]
        self._pools = ThreadpoolController()
        self._lock = threading.Lock()
        parts = _nested_estimators(state["estimator"])
        self._parallel = [part for part in parts if (getattr(part, "n_jobs", None) or 1) > 1]

    def predict(self, X: Floats, device: str, threads: int) -> Any:
        job = self._job
        estimator = self._state["estimator"]
        table = _table(job, self._state, X)
        options = {"thread_count": threads} if _library(estimator) == "catboost" else {}
        with self._lock, self._pools.limit(limits=threads):
            for part in self._parallel:
                part.n_jobs = threads
            if not job.classes:
                return estimator.predict(table, **options)
            labels = self._state["labels"]
            classes = np.asarray(getattr(estimator, "classes_", labels))
            if hasattr(estimator, "predict_proba"):
                probabilities = estimator.predict_proba(table, **options)
            elif hasattr(estimator, "decision_function"):
                probabilities = _softmax(estimator.decision_function(table))
            else:
                probabilities = np.reshape(estimator.predict(table), (-1, 1)) == classes
        indices = {key: index for index, label in enumerate(labels) for key in (label, str(label))}
        return as_scores(
            job, probabilities, [indices[label] for label in classes.tolist()], self._state["rows"]
        )


def _softmax(margins: Any) -> Any:
    """Turns margins into probabilities. Calibration corrects their scale afterwards."""
    margins = np.column_stack([0 * margins, margins]) if margins.ndim == 1 else margins
    odds = np.exp(margins - margins.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


ADAPTER = _Estimator()
