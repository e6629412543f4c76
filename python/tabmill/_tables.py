"""Frames, arrays and dicts as parts that the extension can borrow."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._errors import DataError, DataTypeError

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class Part(NamedTuple):
    """One column, or with `numbers` a matrix of several.

    `extra` is a mask of gaps for numbers, the ticks in a second for times and durations,
    and the labels that the codes stand for in categories and strings.
    """

    kind: Literal["numbers", "times", "durations", "categories", "strings", "objects"]
    names: Sequence[str]
    values: object
    extra: object = None


class Parts(NamedTuple):
    """A table in memory. Its first `unnamed` columns are matched by position."""

    parts: list[Part]
    unnamed: int | None = None


Source = str | Parts


def column_name(label: object) -> str:
    """Columns that only have a number are called x0, x1 and so on."""
    is_number = isinstance(label, int | np.integer) and not isinstance(label, bool)
    return f"x{label}" if is_number else str(label)


def is_frame(data: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(data, pandas.DataFrame)


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def is_records(data: object) -> bool:
    return isinstance(data, list | tuple) and len(data) > 0 and isinstance(data[0], Mapping)


def is_cell(value: object) -> bool:
    """Whether a dict's value is one cell rather than a column of them."""
    is_sized = hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0
    return isinstance(value, str | bytes) or not is_sized


def labels_of(data: Any) -> list[object] | None:
    """The column labels of a table in memory, or None for an array."""
    # SciPy's dictionary-of-keys matrix is a dict too.
    if isinstance(data, Mapping) and not hasattr(data, "tocsr"):
        return list(data)
    if is_records(data):
        return list(dict.fromkeys(label for record in data for label in record))
    if isinstance(data, np.ndarray):
        return list(data.dtype.names) if data.dtype.names else None
    labels = getattr(data, "column_names", getattr(data, "columns", None))
    return None if labels is None else list(labels)


def to_source(
    data: Any, wanted: Collection[str] | None = None, skip: Collection[str] = ()
) -> Source:
    """Converts a table. Only `wanted` columns are looked at, and of `skip` only the names."""
    if is_path(data):
        return str(os.fspath(data))
    if is_records(data) and not all(isinstance(record, Mapping) for record in data):
        raise DataTypeError("the list mixes dicts with other things. Give a dict for every row")
    labels = labels_of(data)
    if labels is None:
        return _from_array(data)
    if is_frame(data):
        columns: Any = (series for _, series in data.items())
    elif is_records(data):
        columns = ([record.get(label) for record in data] for label in labels)
    elif isinstance(data, Mapping) and all(map(is_cell, data.values())):
        columns = ([cell] for cell in data.values())
    else:
        columns = (data[label] for label in labels)
    parts = []
    for name, column in zip(map(column_name, labels), columns, strict=True):
        if name in skip and not is_cell(column):
            parts.append(Part("numbers", [name], np.broadcast_to(np.nan, len(column))))
        elif wanted is None or name in wanted:
            parts.append(to_part(name, column))
    return Parts(parts)


def with_columns(source: Source, columns: Mapping[str, object]) -> Source:
    """The table with further columns, which replace any of the same name."""
    if not columns:
        return source
    if isinstance(source, str):
        raise DataError("the table is a file, so name its columns rather than giving their values")
    kept = [p for p in source.parts if source.unnamed is not None or p.names[0] not in columns]
    return source._replace(parts=kept + [to_part(name, values) for name, values in columns.items()])


def to_part(name: str, column: Any) -> Part:
    pandas = sys.modules.get("pandas")
    if is_cell(column) or isinstance(column, Mapping | set | frozenset):
        raise DataTypeError(
            f'column "{name}" is one {type(column).__name__}. Give a value for each row'
        )
    if isinstance(column, list | tuple):
        return Part("objects", [name], column)
    if pandas and isinstance(getattr(column, "dtype", None), pandas.api.extensions.ExtensionDtype):
        return _from_pandas(name, pandas.Series(column, copy=False))
    array = column if isinstance(column, np.ndarray) else np.asarray(column)
    if array.ndim != 1:
        raise DataError(f'column "{name}" has the shape {array.shape}. Give one value for each row')
    return _from_vector(name, array)


def _from_array(data: Any) -> Parts:
    if hasattr(data, "tocsr"):
        raise DataTypeError("sparse matrices are not supported. Convert with .toarray()")
    if isinstance(data, list | tuple):
        # As objects, or one string would turn every number into text.
        data = np.array(data, dtype=object)
    array = data if isinstance(data, np.ma.MaskedArray) else np.asarray(data)
    if array.ndim != 2:
        raise DataError(
            f"a table has rows and columns, but this {type(data).__name__} has the shape "
            f"{array.shape}. Give a frame, a two-dimensional array, a dict or a path"
        )
    names = [f"x{index}" for index in range(array.shape[1])]
    if array.dtype.kind in "biuf" and not np.ma.is_masked(array):
        return Parts([Part("numbers", names, _native_numbers(array))], len(names))
    return Parts([_from_vector(name, array[:, i]) for i, name in enumerate(names)], len(names))


def _from_vector(name: str, array: NDArray[Any]) -> Part:
    kind = array.dtype.kind
    if kind in "biuf":
        missing = np.ma.getmaskarray(array) if isinstance(array, np.ma.MaskedArray) else None
        return Part("numbers", [name], _native_numbers(array), missing)
    if kind in "mM":
        unit, step = np.datetime_data(array.dtype)
        unit = unit if unit in _TICKS_PER_SECOND and step == 1 else "s"
        ticks = np.ma.filled(array.astype(f"{kind}8[{unit}]").view(np.int64), -(2**63))
        return Part("times" if kind == "M" else "durations", [name], ticks, _TICKS_PER_SECOND[unit])
    return Part("objects", [name], array.tolist())


def _native_numbers(array: NDArray[Any]) -> NDArray[Any]:
    """The array itself wherever the engine can read it in place."""
    dtype = array.dtype.newbyteorder("=")
    if dtype.kind == "f" and dtype.itemsize not in (4, 8):
        dtype = np.dtype(np.float32 if dtype.itemsize < 4 else np.float64)
    array = np.require(array, dtype, ["ALIGNED", "ENSUREARRAY"])
    return array.copy() if any(stride % dtype.itemsize for stride in array.strides) else array


def _from_pandas(name: str, series: Any) -> Part:
    import pandas

    dtype = series.dtype
    is_categorical = isinstance(dtype, pandas.CategoricalDtype)
    if is_categorical or isinstance(dtype, pandas.StringDtype):
        # This also leaves out categories that no row has.
        codes, labels = series.factorize()
        kind: Any = "categories" if is_categorical else "strings"
        return Part(kind, [name], codes.astype(np.int64, copy=False), list(labels))
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return _from_vector(name, series.dt.tz_convert(None).to_numpy())
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):
        values = series.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return Part("numbers", [name], _native_numbers(values), series.isna().to_numpy())
    return Part("objects", [name], series.tolist())
