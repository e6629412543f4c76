"""Any scikit-learn estimator. It can only be pickled."""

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
from .._invitations import Invitation, invitation
from .common import Floats, Guest, Job, Opened, Probe, Rows, Trained
from .frames import as_frame, as_numbers, check_selectors, numbering, takes_frame
from .sampled import Sampled, as_scores, background
from .stored_rows import holds_rows

_DEVICES = {"device": "cpu", "device_type": "cpu", "task_type": "CPU"}
_THREADS = ("n_jobs", "nthread", "num_threads", "thread_count")
# With no number of threads these take all cores, where scikit-learn takes one.
_GREEDY = {"lightgbm": "n_jobs", "xgboost": "n_jobs", "tabmill": "n_jobs", "tabicl": "n_jobs"}
_GREEDY["catboost"] = "thread_count"


def _parts(estimator: Any) -> Iterator[Any]:
    """It, and then the estimators within it."""
    yield estimator
    for own in estimator.get_params(deep=True).values():
        if hasattr(own, "get_params") and hasattr(own, "fit") and not isinstance(own, type):
            yield own


def _library(estimator: Any) -> str:
    return str(type(estimator).__module__.partition(".")[0])


def _pin(estimator: Any, job: Job) -> None:
    """Gives it the run's seed if it has none, and keeps it to the run's threads and device."""
    threads = job.threads
    for part in _parts(estimator):
        params, changes = part.get_params(deep=False), dict[str, Any]()
        if params.get("random_state", 0) is None:
            changes["random_state"] = job.seed
        # Margins of pairs of classes are no scores of the classes, and the model is the same.
        if params.get("decision_function_shape") == "ovo":
            changes["decision_function_shape"] = "ovr"
        if job.request == "cpu":
            has_device = (name for name in _DEVICES if params.get(name) or _is_device(params, name))
            changes |= {name: _DEVICES[name] for name in has_device}
        named = [name for name in _THREADS if params.get(name) is not None]
        for name in named or filter(None, [_GREEDY.get(_library(part))]):
            asked = params.get(name) or -1
            changes[name], threads = (threads if asked < 0 else min(asked, threads)), 1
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
    # One that wraps others passes on what it is given.
    passes_on = any(own.kind is own.VAR_KEYWORD for own in arguments.values())
    return "sample_weight" if passes_on or "sample_weight" in arguments else None


def _kind(estimator: Any) -> str | None:
    try:
        tests = {"classifier": is_classifier, "regressor": is_regressor}
        return next((kind for kind, test in tests.items() if test(estimator)), None)
    except AttributeError:
        return "classifier" if hasattr(estimator, "predict_proba") else None


class _Estimator(Guest):
    package = "scikit-learn"
    needs_ordinary_sizes = False

    def _invitation(self, job: Job) -> Invitation:
        return invitation(job.settings.get("digest"))

    def name(self, job: Job) -> str:
        return self._invitation(job).name

    def check(self, job: Job) -> None:
        name, estimator = self.name(job), self._invitation(job).estimator()
        for own in set(job.settings) - {"digest", "estimator"}:
            raise ParameterError(f"params has {name}.{own}. Set that on the estimator itself")
        kind = _kind(estimator)
        if job.task and kind == ("regressor" if job.classes else "classifier"):
            raise ParameterError(
                f"{name} is a {kind}, and the task is {job.task}. Give another estimator, or task="
            )
        check_selectors(job, name, list(_parts(estimator)))
        if job.is_weighted and not _weight_argument(estimator):
            raise ParameterError(
                f"the fit of {name} takes no sample_weight. Leave the weights out, or leave it out"
            )

    def own_berth(self, job: Job) -> tuple[str, str]:
        parts = _parts(self._invitation(job).estimator())
        asked = [part.get_params(deep=False).get(name) for part in parts for name in _DEVICES]
        gpus = [own for own in (str(own).lower() for own in asked if own) if own != "cpu"]
        if job.request == "cpu":
            return "cpu", "as requested" + (f", in place of its own {gpus[0]}" if gpus else "")
        return (gpus[0], "as its own parameters say") if gpus else ("cpu", "it names no GPU")

    def probe(self, request: str) -> Probe:
        return Probe(None, "an estimator chooses its own device")

    def is_repeatable(self, device: str) -> bool:
        return False

    def fit(self, job: Job, device: str, learned: Rows, stop_on: Rows | None) -> Trained:
        estimator = self._invitation(job).estimator()
        _pin(estimator, job)
        form = takes_frame(list(_parts(estimator)))
        state = {
            "estimator": estimator,
            "frame": form,
            "numbering": None if form else numbering(job, learned.X, estimator),
            "background": background(job, learned.X, learned.weights),
            "rows": len(learned.y),
            "labels": _labels(job, estimator),
        }
        weights = {str(_weight_argument(estimator)): learned.weights} if job.is_weighted else {}
        table = _table(job, state, learned.X)
        with ThreadpoolController().limit(limits=job.threads):
            y = np.array(state["labels"])[learned.y] if job.classes else learned.y
            estimator.fit(table, y, **weights)
        shown = " ".join(repr(self._invitation(job).estimator()).split())
        parameters = {**job.settings, "estimator": shown}
        return Trained(pickle.dumps(state, 5), None, parameters, holds_rows(estimator, table))

    def open(self, job: Job, content: bytes) -> Opened:
        try:
            return _Model(job, pickle.loads(content))
        except (AttributeError, ImportError) as error:
            raise ModelFileError(
                f"the estimator's code is not here ({error}). Install its package; a class of your "
                "own must be in a module that can be imported, and not in the script that trained"
            ) from error


def _labels(job: Job, estimator: Any) -> list[Any]:
    """The classes as they are, which `class_weight` and the like name, unless it would refuse."""
    has_fractions = any(isinstance(own, float) and own % 1 for own in job.labels)
    is_numbered = has_fractions or any(_library(own) == "xgboost" for own in _parts(estimator))
    return list(range(job.classes)) if is_numbered else job.labels


def _table(job: Job, state: dict[str, Any], X: Floats) -> Any:
    form = state["frame"]
    return as_frame(job, X, form) if form else as_numbers(X, state["numbering"])


class _Model(Sampled):
    def __init__(self, job: Job, state: dict[str, Any]) -> None:
        self._job, self._state, self.background = job, state, state["background"]
        self._pools, self._lock = ThreadpoolController(), threading.Lock()
        parts = _parts(state["estimator"])
        self._parallel = [own for own in parts if (getattr(own, "n_jobs", None) or 1) > 1]

    def predict(self, X: Floats, device: str, threads: int) -> Any:
        job, estimator = self._job, self._state["estimator"]
        table = _table(job, self._state, X)
        how = {"thread_count": threads} if _library(estimator) == "catboost" else {}
        with self._lock, self._pools.limit(limits=threads):
            for part in self._parallel:
                part.n_jobs = threads
            if not job.classes:
                return estimator.predict(table, **how)
            labels = self._state["labels"]
            classes = np.asarray(getattr(estimator, "classes_", labels))
            if hasattr(estimator, "predict_proba"):
                chances = estimator.predict_proba(table, **how)
            elif hasattr(estimator, "decision_function"):
                chances = _softmax(estimator.decision_function(table))
            else:
                chances = np.reshape(estimator.predict(table), (-1, 1)) == classes
        places = {key: place for place, own in enumerate(labels) for key in (own, str(own))}
        return as_scores(
            job, chances, [places[own] for own in classes.tolist()], self._state["rows"]
        )


def _softmax(margins: Any) -> Any:
    """Calibration finds their scale afterwards."""
    margins = np.column_stack([0 * margins, margins]) if margins.ndim == 1 else margins
    odds = np.exp(margins - margins.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


GUEST = _Estimator()
