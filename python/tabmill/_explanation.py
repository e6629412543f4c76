"""What a model has learned, and why it gives each row its score."""

import json
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._errors import DataError, ParameterError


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
    # The table that was explained, for `to_shap`. It is not pickled.
    _table: Any = None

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

    @cached_property
    def _columns(self) -> list[dict[str, Any]]:
        keys = ("name", "role", "levels", "order")
        columns = json.loads(self._native.schema())["columns"]
        return [{key: column[key] for key in keys if key in column} for column in columns]

    @cached_property
    def _outputs(self) -> list[str]:
        return list(json.loads(self._native.describe())["outputs"])

    def to_shap(self, X: Any = None) -> Any:
        """The contributions as a `shap.Explanation`, which shap's plots take.

        `X` is the table that was explained, in memory. It gives the plots the features' values.
        With several outputs choose one, as in `[:, :, 0]`.
        """
        if self.values is None:
            raise ParameterError("this explanation has no rows. Give a table: model.explain(X)")
        try:
            import shap
        except ImportError as error:
            raise ImportError("to_shap needs shap: pip install shap") from error
        from ._shap import as_frame, plot_data

        data = display_data = None
        if (frame := as_frame(self._table if X is None else X, self._columns)) is not None:
            if len(frame) != len(self.values):
                raise DataError(
                    f"the table has {len(frame):,} rows, but {len(self.values):,} were explained. "
                    "Give the same table"
                )
            by_name = {column["name"]: column for column in self._columns}
            data, display_data = plot_data(frame, [by_name[name] for name in self.feature_names])
        elif X is not None:
            raise DataError(f"X is a {type(X).__name__}. Give a frame, an array or a dict")
        return shap.Explanation(
            self.values,
            self.base,
            data,
            display_data,
            feature_names=self.feature_names,
            output_names=self._outputs if self.values.ndim == 3 else None,
        )

    def __getstate__(self) -> dict[str, object]:
        cached = {"terms": self.terms, "_columns": self._columns, "_outputs": self._outputs}
        state = vars(self) | cached
        return {name: value for name, value in state.items() if name not in ("_native", "_table")}

    def __repr__(self) -> str:
        top = list(self.importance.items())[:5]
        listed = ", ".join(f"{name} {importance:.0%}" for name, importance in top)
        return f"<tabmill.Explanation: {listed}>"
