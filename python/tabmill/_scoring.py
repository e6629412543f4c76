"""Predictions as named columns, for the libraries that pass tables around."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import ParameterError
from ._model import Model

PREDICTION = "prediction"


def as_model(model: Any) -> Model:
    """Returns a model, or that of a fitted estimator."""
    if not isinstance(found := getattr(model, "model_", model), Model):
        raise ParameterError(
            f"model is a {type(model).__name__}. Give a tabmill.Model, or a fitted estimator"
        )
    return found


class Scorer:
    """Turns a table into result columns, which are named as in `tabmill predict`. It pickles.

    Attributes
    ----------
    inputs : the names of the columns that the model reads
    types : the type of each result column: bool, int, float or str
    """

    def __init__(
        self,
        model: Any,
        *,
        threshold: float | None = None,
        interval: float | None = None,
        strict: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.model = as_model(model)
        self._threshold = threshold
        self._interval = interval
        self._strict = strict
        self._n_jobs = n_jobs
        offsets = [name for names in self.model._offsets.values() for name in names]
        self.inputs: list[str] = list(dict.fromkeys([*self.model._features, *offsets]))
        # With no rows, this refuses a wrong option now, and not later inside a query.
        no_rows = {name: np.empty(0) for name in self.inputs}
        if threshold is not None:
            self.model.predict(no_rows, threshold=threshold)
        kinds = {"b": bool, "i": int, "f": float, "U": str}
        self.types = {name: kinds[cells.dtype.kind] for name, cells in self(no_rows).items()}

    def __call__(self, table: Any) -> dict[str, NDArray[Any]]:
        model = self.model
        responses = model._predict(table, False, None, self._strict, None, self._n_jobs)
        columns = self._decisions(responses)
        columns |= zip(model._facts["response_names"], responses.T, strict=True)
        if self._interval is not None:
            bounds = model.predict_interval(table, self._interval, n_jobs=self._n_jobs)
            names = model._facts["interval_names"]
            columns |= zip(names, bounds.reshape(-1, len(names)).T, strict=True)
        return {name: np.ascontiguousarray(cells) for name, cells in columns.items()}

    def _decisions(self, responses: NDArray[np.float64]) -> dict[str, NDArray[Any]]:
        """The class, the labels or the central quantile. Other responses are the prediction."""
        model = self.model
        if (classes := model.classes) is not None:
            labels = classes.astype(str) if classes.dtype == object else classes
            return {PREDICTION: labels[model._class_indices(responses, self._threshold)]}
        if model.task == "multilabel":
            names = [f"{PREDICTION}_{label}" for label in model.outputs]
            return dict(zip(names, model._decide(responses).T, strict=True))
        if levels := model._facts["quantiles"]:
            distances = [round(abs(level - 0.5), 12) for level in levels]
            return {PREDICTION: responses[:, np.argmin(distances)]}
        return {}
