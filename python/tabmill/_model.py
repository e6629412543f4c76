"""A trained model."""

from __future__ import annotations

import copy
import json
import os
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native, _options
from ._errors import ParameterError, TabmillWarning
from ._tables import is_frame, to_source, with_columns

Floats = NDArray[np.float64]


def load(path: str | os.PathLike[str]) -> Model:
    """Reads a model file. No code in it is run."""
    return Model(_native.Model.load(path))


def _from_bytes(content: bytes) -> Model:
    """Pickles name this function, so it must stay here."""
    return Model(_native.Model.from_bytes(content))


class Model:
    """The whole path from raw columns to predictions, from `tabmill.fit` or `tabmill.load`.

    Methods take a frame, an array, a path, a dict or a list of dicts, and may be called from many
    threads at once. Columns are matched by name, or for an array by position. A level that training
    did not have counts as missing and gives a `TabmillWarning`; with `strict` it is an error.
    """

    def __init__(self, native: _native.Model) -> None:
        self._native = native
        self._facts = json.loads(native.describe())
        columns = self._facts["schema"]["columns"]
        self._features = [c["name"] for c in columns if c["role"] not in ("id", "dropped")]
        classes = self._facts["classes"]
        has_words = any(isinstance(label, str) for label in classes)
        self._classes = np.array(classes, dtype=object if has_words else None)

    def predict(self, X: Any, *, strict: bool = False, n_jobs: int | None = None) -> NDArray[Any]:
        """For each row the most probable class, or the value of a regression."""
        responses = self._numbers(X, False, strict, n_jobs)
        return self._classes[responses.argmax(axis=1)] if len(self._classes) else responses[:, 0]

    def predict_proba(self, X: Any, *, strict: bool = False, n_jobs: int | None = None) -> Floats:
        """For each row the probability of each of `classes`."""
        if not len(self._classes):
            raise ParameterError("a regression model has no probabilities. Use predict")
        return self._numbers(X, False, strict, n_jobs)

    def predict_raw(self, X: Any, *, strict: bool = False, n_jobs: int | None = None) -> Floats:
        """Scores on the link scale: one a row, or with over two classes one for each class."""
        scores = self._numbers(X, True, strict, n_jobs)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def evaluate(
        self,
        X: Any,
        y: Any = None,
        *,
        metric: str | Sequence[str] | None = None,
        strict: bool = False,
        n_jobs: int | None = None,
    ) -> dict[str, float | None]:
        """Metrics by name, None where one is undefined. Without `y`, `X` must hold the target."""
        source = to_source(X, {*self._features, self.target, self._facts["weight"]})
        source = with_columns(source, {} if y is None else {self.target: y})
        text = self._native.evaluate(
            source, _options.names(metric), strict, _options.threads(n_jobs)
        )
        evaluation = json.loads(text)
        _warn(evaluation["notes"], stacklevel=3)
        return dict(evaluation["scores"])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model file. An existing file is replaced only once the new one is complete."""
        self._native.save(path)

    def _numbers(self, X: Any, raw: bool, strict: bool, n_jobs: int | None) -> Floats:
        if type(X) is np.ndarray and X.shape == (len(self._features),) and not X.dtype.names:
            X = X[None, :]
        if not raw and (row := self._single_row(X)) is not None:
            responses = self._native.predict_row(row)
            if responses is not None:
                return responses[None, :]
        source = to_source(X, set(self._features))
        numbers, notes = self._native.predict(source, raw, strict, _options.threads(n_jobs))
        _warn(json.loads(notes), stacklevel=4)
        classes = len(self._classes)
        return numbers.reshape(-1, classes if classes > (2 if raw else 0) else 1)

    def _single_row(self, X: Any) -> list[object] | None:
        """The cells of what may be one row, for the path that builds no table."""
        if type(X) is np.ndarray and X.ndim == 2 and len(X) == 1 and X.dtype.kind in "biufO":
            return X[0].tolist()  # type: ignore[no-any-return]
        if type(X) is dict and all(name in X for name in self._features):
            return [X[name] for name in self._features]
        if is_frame(X) and len(X) == 1 and X.columns.tolist() == self._features:
            return X.iloc[0].tolist()  # type: ignore[no-any-return]
        return None

    @property
    def task(self) -> str:
        """One of "binary", "multiclass" and "regression"."""
        return str(self._facts["task"])

    @property
    def target(self) -> str:
        """The name of the column that the model predicts."""
        return str(self._facts["target"])

    @property
    def classes(self) -> NDArray[Any] | None:
        """The classes in sorted order; None for a regression."""
        return self._classes.copy() if len(self._classes) else None

    @property
    def fingerprint(self) -> str:
        """A hash of what was learned. Timings, threads, devices and containers do not enter it."""
        return str(self._facts["fingerprint"])

    @property
    def schema(self) -> dict[str, Any]:
        """Under "columns", the name, role, levels and summary of each."""
        return copy.deepcopy(dict(self._facts["schema"]))

    @property
    def leaderboard(self) -> list[dict[str, Any]]:
        """Each learner's name, held-out score, times and parameters."""
        return copy.deepcopy(list(self._facts["leaderboard"]))

    @property
    def notes(self) -> list[dict[str, Any]]:
        """What training found worth telling. Each note has a stable `code`."""
        return copy.deepcopy(list(self._facts["notes"]))

    @property
    def plan(self) -> list[dict[str, Any]]:
        """Where each learner ran, and why."""
        return copy.deepcopy(list(self._facts["plan"]))

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_bytes, (self._native.to_bytes(),)

    def __repr__(self) -> str:
        scored = [entry for entry in self._facts["leaderboard"] if entry["score"] is not None]
        score = "".join(f", held-out {e['metric']} {e['score']:.5g}" for e in scored[:1])
        notes = "".join(f"\n  note: {note['message']}" for note in self._facts["notes"])
        return f"<tabmill.Model: {self.task} of {self.target!r}{score}{notes}>"


def _warn(notes: list[dict[str, object]], stacklevel: int) -> None:
    for note in notes:
        warning = TabmillWarning(note["message"])
        warning.note = note
        warnings.warn(warning, stacklevel=stacklevel)
