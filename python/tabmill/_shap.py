"""Converts a table to what the plots of shap need: numbers to draw, and cells to print."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ._data.base import BaseDataset
from ._data.columns import column_name, name_matcher
from ._data.interop import is_sparse, library
from ._data.parts import is_cell
from ._errors import DataError

_MISSING = "(missing)"
_LONGEST_LABEL = 40


class _Date(float):
    """A year with a fraction, which prints as its date.

    A scatter plot would give each string a tick, and a bar plot takes only strings and numbers.
    """

    text: str

    def __str__(self) -> str:
        return self.text


def as_frame(X: Any, columns: list[dict[str, Any]]) -> pd.DataFrame | None:
    """The table with string names, or None if only the engine can read it."""
    features = [column["name"] for column in columns if column["role"] not in ("id", "dropped")]
    names = X._names if isinstance(X, BaseDataset) else None
    if isinstance(X, BaseDataset):
        X = X._X if X._frame is None else X._frame
    if library(X) == "polars":
        X = (X.collect() if hasattr(X, "collect") else X).to_dict(as_series=False)
    elif hasattr(X, "to_pandas"):
        X = X.to_pandas()
    elif is_sparse(X):
        X = X.toarray()
    if not isinstance(X, pd.DataFrame | pd.Series | dict | list | tuple | np.ndarray):
        return None
    if _is_one_row(X):
        X = [X]
    elif isinstance(X, np.ndarray) and X.ndim > 2:
        X = X.reshape(len(X), -1)
    frame = pd.DataFrame(X)
    if (
        names is None
        and not isinstance(X, pd.DataFrame)
        and isinstance(frame.columns, pd.RangeIndex)
    ):
        by_position = (features, [column["name"] for column in columns])
        names = next((names for names in by_position if len(names) == frame.shape[1]), None)
    return frame.set_axis(names or list(map(column_name, frame.columns)), axis="columns")


def _is_one_row(X: Any) -> bool:
    if isinstance(X, pd.DataFrame) or getattr(getattr(X, "dtype", None), "names", None):
        return False
    return all(map(is_cell, X.values() if isinstance(X, dict) else X))


def plot_data(
    frame: pd.DataFrame, features: list[dict[str, Any]]
) -> tuple[NDArray[np.float64], NDArray[np.object_]]:
    """shap's `data` and `display_data`, for the `features` of a schema."""
    data = np.empty((len(frame), len(features)))
    display = np.empty(data.shape, object)
    for index, feature in enumerate(features):
        cells = _find_column(frame, feature["name"])
        numbers, shown = (
            _as_dates(cells, feature) or _as_numbers(cells, feature) or _as_levels(cells, feature)
        )
        data[:, index] = numbers
        display[:, index] = list(shown)
    return data, display


def _find_column(frame: pd.DataFrame, name: str) -> pd.Series:
    found = [name] if name in frame else list(filter(name_matcher([name]), frame.columns))
    if len(found) != 1:
        raise DataError(f'the table lacks the column "{name}". Give the table that was explained')
    return frame[found[0]]


def _as_dates(cells: pd.Series, feature: dict[str, Any]) -> tuple[Any, Any] | None:
    if feature["role"] != "datetime":
        return None
    try:
        times = pd.to_datetime(cells.astype(object), format="ISO8601", utc=True)
    except (TypeError, ValueError):
        return None
    days = times.dt.day_of_year - 1 + (times - times.dt.normalize()) / pd.Timedelta(days=1)
    years = times.dt.year + days / (365 + times.dt.is_leap_year)
    given = [None if pd.isna(cell) else pd.Timestamp(cell) for cell in cells]
    has_hours = any(time is not None and time != time.normalize() for time in given)
    shown = list(map(_Date, years))
    for date, time in zip(shown, given, strict=True):
        date.text = _MISSING if time is None else str(time if has_hours else time.date())
    return years, shown


def _as_numbers(cells: pd.Series, feature: dict[str, Any]) -> tuple[Any, Any] | None:
    if feature["role"] != "numeric" or feature.get("order"):
        return None
    try:
        cells = cells.dt.total_seconds() if cells.dtype.kind == "m" else pd.to_numeric(cells)
        numbers = cells.to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError):
        return None
    return numbers, numbers


def _as_levels(cells: pd.Series, feature: dict[str, Any]) -> tuple[Any, Any]:
    """Numbers the levels in the order of the model. Text that pandas cannot parse is levels too."""
    labels = [_MISSING if pd.isna(cell) else _label(cell) for cell in cells]
    known = feature.get("order") or feature.get("levels", [])
    ranks = {level: rank for rank, level in enumerate(known)}
    levels = sorted(set(labels), key=lambda x: (x == _MISSING, ranks.get(x, len(ranks)), x))
    codes = {level: code for code, level in enumerate(levels)}
    return [codes[label] for label in labels], map(_shortened, labels)


def _label(cell: object) -> str:
    """pandas turns integers into floats when some are missing."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _shortened(label: str) -> str:
    return label if len(label) <= _LONGEST_LABEL else f"{label[: _LONGEST_LABEL - 1]}…"
