"""Converts frames, arrays and dicts to tables of parts that the extension can borrow."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._errors import DataError, DataTypeError
from .columns import column_name
from .interop import is_sparse
from .parts import Part, column_part, is_cell, matrix_parts, sparse_part


class Parts(NamedTuple):
    """A table in memory. Its first `unnamed` columns are matched by position.

    Of columns that share a name, the last `replacing` ones take the place of the others. `aliases`
    gives further names to some columns.
    """

    parts: list[Part]
    unnamed: int | None = None
    replacing: int = 0
    aliases: Sequence[tuple[str, str]] = ()
    # Features that are already binned on a CUDA device, and so are not among the parts.
    bins: _native.CudaBins | None = None


Source = str | Parts


def is_frame(data: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(data, pandas.DataFrame)


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def is_records(data: object) -> bool:
    return isinstance(data, list | tuple) and len(data) > 0 and isinstance(data[0], Mapping)


def labels_of(data: Any) -> list[object] | None:
    """The column labels of a table in memory, or None for an array."""
    # SciPy's dictionary-of-keys matrix is a dict too.
    if isinstance(data, Mapping) and not is_sparse(data):
        return list(data)
    if is_records(data):
        return list(dict.fromkeys(label for record in data for label in record))
    if isinstance(data, np.ndarray):
        return list(data.dtype.names) if data.dtype.names else None
    labels = data.columns if is_frame(data) else getattr(data, "column_names", None)
    labels = getattr(data, "columns", None) if labels is None else labels
    return None if labels is None else list(labels)


def to_parts(data: Any, names: Sequence[str] | None, is_wanted: Callable[[str], bool]) -> Parts:
    """Converts a table, under `names` if there are any. Of unwanted columns only the names stay."""
    if is_records(data) and not all(isinstance(record, Mapping) for record in data):
        raise DataTypeError("the list mixes dicts with other things. Give a dict for every row")
    if isinstance(data, _native.CudaBins):
        return Parts([], bins=data)
    labels = labels_of(data)
    if labels is None:
        return _matrix_table(data, names)
    names = _check_names(names, len(labels)) or [column_name(label) for label in labels]
    if isinstance(data, _native.Spooled):
        return Parts([Part("spooled", names, data)])
    if isinstance(data, _native.Arrow):
        return Parts([Part("arrow", names, data, {name for name in names if not is_wanted(name)})])
    columns = list(zip(names, _columns(data, labels), strict=True))
    rows = next(
        (len(cells) for name, cells in columns if is_wanted(name) and not is_cell(cells)), 0
    )
    missing = np.broadcast_to(np.nan, rows)
    return Parts(
        [column_part(name, cells if is_wanted(name) else missing) for name, cells in columns]
    )


def _columns(data: Any, labels: list[object]) -> Iterable[Any]:
    if is_frame(data):
        # NumPy would take longer to find a series' array than a small batch takes to predict.
        return (
            series.values if isinstance(series.dtype, np.dtype) else series
            for _, series in data.items()
        )
    if is_records(data):
        return ([record.get(label) for record in data] for label in labels)
    if isinstance(data, Mapping) and all(map(is_cell, data.values())):
        return ([cell] for cell in data.values())
    return (data[label] for label in labels)


def _matrix_table(data: Any, names: Sequence[str] | None) -> Parts:
    matrix = data
    if isinstance(data, _native.Arrow):
        raise DataError("a table has rows and columns, but this is one column. Give a frame")
    if isinstance(data, list | tuple):
        # As objects, or one string would turn every number into text.
        matrix = np.array(data, dtype=object)
    elif not is_sparse(data) and not isinstance(data, np.ma.MaskedArray):
        matrix = np.asarray(data)
    if matrix.ndim != 2:
        raise DataError(
            f"a table has rows and columns, but this {type(data).__name__} has the shape "
            f"{matrix.shape}. Give a frame, a two-dimensional array, a dict or a path"
        )
    width = matrix.shape[1]
    if width > _native.MAX_COLUMNS:
        raise DataError(
            f"the table has {width:,} columns, and the limit is {_native.MAX_COLUMNS:,}. "
            "Select or hash them into fewer"
        )
    unnamed = width if names is None else None
    names = _check_names(names, width) or [f"x{index}" for index in range(width)]
    if is_sparse(matrix):
        return Parts([sparse_part(names, matrix)], unnamed)
    return Parts(matrix_parts(names, matrix), unnamed)


def _check_names(names: Sequence[str] | None, width: int) -> Sequence[str] | None:
    if names is not None and len(names) != width:
        raise DataError(
            f"feature_names has {len(names)} names, but the table has {width} columns. "
            "Give one name for each"
        )
    return names
