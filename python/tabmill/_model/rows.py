"""One row, in any of the forms that a model takes."""

from typing import Any

import numpy as np

from .._data.interop import is_sparse, library
from .._data.parts import is_cell
from .._data.tables import is_frame


def as_table(X: Any, features: list[str]) -> Any:
    """Gives a bare row the shape of a table."""
    width = len(features)
    if type(X) is np.ndarray:
        return X[None, :] if X.shape == (width,) and not X.dtype.names else X
    if is_frame(X):
        return X
    if hasattr(X, "_asdict"):
        return X._asdict()
    if isinstance(X, list | tuple):
        return [X] if len(X) == width and all(map(is_cell, X)) else X
    is_series = library(X) == "pandas" and getattr(X, "ndim", 2) == 1 and hasattr(X, "index")
    if is_series and X.index.is_unique:
        has_names = X.index.inferred_type == "string" or X.index.nlevels > 1
        if has_names or len(X) == width:
            return X.to_dict()
    return X.reshape(1, -1) if is_sparse(X) and X.ndim == 1 else X


def single_row(X: Any, features: list[str]) -> Any:
    """Returns the cells of `X` if it may be one row, for the fast path that builds no table."""
    if is_frame(X):
        return (
            _frame_row(X, len(features)) if len(X) == 1 and X.columns.tolist() == features else None
        )
    if is_sparse(X) and library(X) == "scipy" and X.shape == (1, len(features)):
        X = X.toarray()
    if type(X) is np.ndarray and X.ndim == 2 and len(X) == 1 and X.dtype.kind in "biufO":
        return X[0].astype(np.float64) if X.dtype.kind == "f" else X[0].tolist()
    if type(X) is dict and all(name in X for name in features):
        return [X[name] for name in features]
    return None


def _frame_row(frame: Any, width: int) -> list[Any]:
    """The cells of a frame of one row. Each public way takes longer than the prediction."""
    cells: list[Any] = [None] * width
    for block in frame._mgr.blocks:
        values = block.values
        if isinstance(values, np.ndarray):
            values = values.ravel().tolist()
        else:
            values = [values[0]] if values.ndim == 1 else values[:, 0]
        for position, value in zip(block.mgr_locs.as_array.tolist(), values, strict=True):
            cells[position] = value
    return cells
