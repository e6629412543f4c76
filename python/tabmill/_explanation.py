"""What a model has learned, and why it gives each row its score."""

import json
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native


class _Shares(dict[str, float]):
    """Importances by feature. Other columns of the model, such as an identifier, look up as 0.

    Pickles name this class and its attribute.
    """

    def __init__(self, importances: dict[str, float], columns: list[str]) -> None:
        super().__init__(importances)
        self._unused = set(columns) - set(importances)

    def __missing__(self, name: str) -> float:
        if name not in self._unused:
            raise KeyError(name)
        return 0.0


class Explanation:
    """From `Model.explain`.

    Attributes
    ----------
    importance : each feature's fraction of what the model has learned, the greatest first. That of
        an identifier or a dropped column is 0, and is not listed.
    scale : what raw scores are: "value", "log", "log_odds", "softmax" or "probability"
    start : the raw score of each output that the terms add to
    feature_names : the features, in the order of `values`
    values : for given rows, what each feature adds to the raw score: `(n, features)`, or with
        several outputs `(n, features, outputs)`
    base : each row's raw score before any feature is known. With `values` it sums to the raw score.
    exact : whether `values` are exact Shapley values rather than estimates
    interactions : if asked for, the SHAP interaction values: `(n, features, features)`, and then
        any outputs. Summed over one axis of features, they are `values`.
    """

    interactions: NDArray[np.float64] | None = None

    def __init__(self, native: _native.Model) -> None:
        summary = json.loads(native.summary())
        self._native = native
        self.importance: dict[str, float] = _Shares(summary["importance"], native.names(False))
        self.scale: str = summary["scale"]
        self.start: list[float] = summary["start"]
        self.feature_names = native.names(True)
        self.values: NDArray[np.float64] | None = None
        self.base: NDArray[np.float64] | None = None
        self.exact: bool | None = None

    @cached_property
    def terms(self) -> list[dict[str, Any]]:
        """The whole model as rows of a table. A row is a node, rule, coefficient or bin."""
        return list(json.loads(self._native.terms()))

    def __getstate__(self) -> dict[str, object]:
        state = vars(self) | {"terms": self.terms}
        return {name: value for name, value in state.items() if name != "_native"}

    def __repr__(self) -> str:
        top = list(self.importance.items())[:5]
        listed = ", ".join(f"{name} {importance:.0%}" for name, importance in top)
        return f"<tabmill.Explanation: {listed}>"
