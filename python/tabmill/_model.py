"""A trained model."""

from __future__ import annotations

import copy
import json
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native, _options
from ._binning import Binning
from ._dataset import Dataset
from ._errors import DataError, ParameterError
from ._explanation import Explanation
from ._foreign import is_sparse, library
from ._notes import warn
from ._options import Read
from ._parts import is_cell
from ._tables import Source, is_frame

Floats = NDArray[np.float64]


def load(path: str | os.PathLike[str]) -> Model:
    """Reads a model file. No code in it is run."""
    return Model(_native.Model.load(path))


def _from_bytes(content: bytes) -> Model:
    """Pickles name this function, so it must stay here."""
    return Model(_native.Model.from_bytes(content))


class Model:
    """The whole path from raw columns to predictions, from `tabmill.fit` or `tabmill.load`.

    Methods take any table that `tabmill.fit` takes, or one row, and may be called from many
    threads at once. Columns are matched by name, or for an array by position. A level that training
    did not have counts as missing and gives a `TabmillWarning`; with `strict` it is an error.
    `read` is as for `tabmill.fit`.
    """

    def __init__(self, native: _native.Model) -> None:
        self._native = native
        self._facts = json.loads(native.describe())
        self._features = native.names(True)
        exposure = _options.names(self._facts["exposure"])
        self._is_wanted = _options.resembles([*self._features, *exposure])
        classes = self._facts["classes"]
        has_words = any(isinstance(label, str) for label in classes)
        self._classes = np.array(classes, dtype=object if has_words else None)

    def predict(
        self, X: Any, *, strict: bool = False, read: Read = None, n_jobs: int | None = None
    ) -> NDArray[Any]:
        """For each row the most probable class, or the value of a regression."""
        responses = self._numbers(X, False, strict, read, n_jobs)
        return self._classes[responses.argmax(axis=1)] if len(self._classes) else responses[:, 0]

    def predict_proba(
        self, X: Any, *, strict: bool = False, read: Read = None, n_jobs: int | None = None
    ) -> Floats:
        """For each row the probability of each of `classes`."""
        if not len(self._classes):
            raise ParameterError("a regression model has no probabilities. Use predict")
        return self._numbers(X, False, strict, read, n_jobs)

    def predict_raw(
        self, X: Any, *, strict: bool = False, read: Read = None, n_jobs: int | None = None
    ) -> Floats:
        """Scores on the link scale: one a row, or with over two classes one for each class."""
        scores = self._numbers(X, True, strict, read, n_jobs)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def evaluate(
        self,
        X: Any,
        y: Any = None,
        *,
        weight: Any = None,
        metric: str | Sequence[str] | None = None,
        strict: bool = False,
        read: Read = None,
        n_jobs: int | None = None,
    ) -> dict[str, float | None]:
        """Metrics by name, None where one is undefined. Without `y`, `X` must hold the target."""
        dataset, uses = Dataset(X, y, weight=weight), {"y": [self.target]}
        [given] = dataset._uses.get("weight", [None])
        if (weighting := given or self._facts["weight"]) is not None:
            uses["weight"] = [weighting]
        source, metrics = self._source(dataset, uses, stacklevel=4), _options.names(metric)
        text = self._native.evaluate(source, metrics, given, _options.scoring(strict, n_jobs, read))
        evaluation = json.loads(text)
        warn(evaluation["notes"], stacklevel=3)
        return dict(evaluation["scores"])

    def explain(
        self, X: Any = None, *, strict: bool = False, read: Read = None, n_jobs: int | None = None
    ) -> Explanation:
        """Which columns matter and the model's terms; with `X`, what each adds to each row."""
        why = Explanation(self._native)
        if X is not None:
            source = self._source(Dataset(self._as_table(X)), {}, stacklevel=4)
            scoring = _options.scoring(strict, n_jobs, read)
            base, values, why.exact, notes = self._native.explain(source, scoring)
            warn(notes, stacklevel=3)
            outputs = (len(self._classes),) if len(self._classes) > 2 else ()
            why.base = base.reshape(-1, *outputs)
            why.values = values.reshape(-1, len(self._features), *outputs)
        return why

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model file. An existing file is replaced only once the new one is complete."""
        self._native.save(path)

    def to(self, device: str) -> Model:
        """Predicts tables on `device` from now on, and returns this model.

        A model that was just trained, loaded or unpickled is on the CPU, and one row is always
        predicted there. The predictions are the same on every device.
        """
        self._native = self._native.to(str(device))
        return self

    def _numbers(self, X: Any, raw: bool, strict: bool, read: Read, n_jobs: int | None) -> Floats:
        X = self._as_table(X)
        if not raw and not read and (row := self._single_row(X)) is not None:
            responses = self._native.predict_row(row)
            if responses is not None:
                return responses[None, :]
        source = self._source(Dataset(X), {}, stacklevel=5)
        numbers, notes = self._native.predict(source, raw, _options.scoring(strict, n_jobs, read))
        warn(notes, stacklevel=4)
        classes = len(self._classes)
        return numbers.reshape(-1, classes if classes > (2 if raw else 0) else 1)

    def _source(self, dataset: Dataset, uses: dict[str, list[str]], stacklevel: int) -> Source:
        warn(dataset._notes(), stacklevel)
        if self._facts["baseline"]:
            if "baseline" not in dataset._uses and isinstance(dataset._X, np.ndarray):
                raise DataError("the model adds to a baseline. Give Dataset(X, baseline=...)")
            uses = uses | {"baseline": self._facts["baseline"]}
        elif "baseline" in dataset._uses:
            raise DataError("the table has a baseline, but the model had none. Leave it out")
        return dataset._source(self._is_wanted, uses)

    def _as_table(self, X: Any) -> Any:
        """Gives a bare row the shape of a table."""
        width = len(self._features)
        if type(X) is np.ndarray:
            return X[None, :] if X.shape == (width,) and not X.dtype.names else X
        if hasattr(X, "_asdict"):
            return X._asdict()
        if isinstance(X, list | tuple):
            return [X] if len(X) == width and all(map(is_cell, X)) else X
        is_series = library(X) == "pandas" and getattr(X, "ndim", 2) == 1 and hasattr(X, "index")
        if (
            is_series
            and X.index.is_unique
            and (len(X) == width or X.index.inferred_type == "string")
        ):
            return X.to_dict()
        return X.reshape(1, -1) if is_sparse(X) and X.ndim == 1 else X

    def _single_row(self, X: Any) -> Any:
        """The cells of what may be one row, for the path that builds no table."""
        if self._facts["baseline"] or self._facts["exposure"] is not None:
            return None
        if is_sparse(X) and library(X) == "scipy" and X.shape == (1, len(self._features)):
            X = X.toarray()
        if type(X) is np.ndarray and X.ndim == 2 and len(X) == 1 and X.dtype.kind in "biufO":
            return X[0].astype(np.float64) if X.dtype.kind == "f" else X[0].tolist()
        if type(X) is dict and all(name in X for name in self._features):
            return [X[name] for name in self._features]
        if is_frame(X) and len(X) == 1 and X.columns.tolist() == self._features:
            # As objects, or a float beside it would round a long integer.
            return X.to_numpy(object)[0].tolist()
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
    def device(self) -> str:
        """Where it predicts tables: "cpu", "auto", or a GPU such as "cuda:0"."""
        return self._native.device()

    @property
    def binning(self) -> Binning | None:
        """The rule by which it bins its features, if it is a model that does."""
        native = self._native.binning()
        return None if native is None else Binning(native)

    @property
    def schema(self) -> dict[str, Any]:
        """Under "columns", the name, role, levels and summary of each."""
        return dict(json.loads(self._native.schema()))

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
