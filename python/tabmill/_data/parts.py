"""Converts columns and matrices to parts, whose memory the extension can borrow."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._errors import DataError, DataTypeError

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class Part(NamedTuple):
    """One column or several.

    | kind | values | extra |
    | numbers | a vector or matrix | a mask of missing values |
    | sparse | the stored values | `Compressed` |
    | times, durations | ticks | the ticks in a second |
    | zoned | a part of times, in UTC | a part of their offsets, and the zone's name |
    | categories, strings | codes | the labels that they stand for |
    | ordered | codes | all categories, from the lowest |
    | objects | a sequence of cells | |
    | arrow | `_native.Arrow` | the names of columns to leave unread |
    | spooled | `_native.Spooled` | |
    """

    kind: Literal[
        "numbers",
        "sparse",
        "times",
        "durations",
        "zoned",
        "categories",
        "ordered",
        "strings",
        "objects",
        "arrow",
        "spooled",
    ]
    names: Sequence[str]
    values: object
    extra: object = None


class Compressed(NamedTuple):
    """The sparsity structure of a CSR or CSC matrix."""

    by_row: bool
    rows: int
    offsets: NDArray[np.uintp]
    indices: NDArray[np.uint32]


def has_array_protocol(data: object) -> bool:
    """Whether it has one of the interfaces by which libraries exchange arrays."""
    protocols = ("__dlpack__", "__arrow_c_stream__", "__cuda_array_interface__")
    return any(hasattr(data, protocol) for protocol in protocols)


def is_cell(value: object) -> bool:
    """Whether a dict's value is one cell rather than a column of them."""
    has_cells = hasattr(value, "__len__") or has_array_protocol(value)
    return isinstance(value, str | bytes) or not has_cells or getattr(value, "ndim", 1) == 0


def column_part(name: str, column: Any) -> Part:
    pandas = sys.modules.get("pandas")
    if is_cell(column) or isinstance(column, Mapping | set | frozenset):
        raise DataTypeError(
            f'column "{name}" is one {type(column).__name__}. Give a value for each row'
        )
    if hasattr(column, "tocsr"):
        column = column.toarray()
    if isinstance(column, list | tuple):
        return Part("objects", [name], column)
    if isinstance(column, _native.Arrow) and len(column.column_names or [name]) == 1:
        return Part("arrow", [name], column, set())
    if pandas and isinstance(column, pandas.DataFrame) and column.shape[1] == 1:
        column = column.iloc[:, 0]
    if pandas and isinstance(getattr(column, "dtype", None), pandas.api.extensions.ExtensionDtype):
        return _pandas_part(name, pandas.Series(column, copy=False))
    array = column if isinstance(column, np.ndarray) else np.asarray(column)
    if array.shape not in ((len(column),), (len(column), 1)):
        raise DataError(f'column "{name}" is not a vector. Give one value for each row')
    return _vector_part(name, array if array.ndim == 1 else array[:, 0])


def matrix_parts(names: Sequence[str], array: NDArray[Any]) -> list[Part]:
    if _is_numeric(array) and not np.ma.is_masked(array):
        return [Part("numbers", names, _native_numbers(array))]
    return [_vector_part(name, array[:, index]) for index, name in enumerate(names)]


def sparse_part(names: Sequence[str], matrix: Any) -> Part:
    if matrix.dtype.kind not in "biuf":
        raise DataTypeError(f"the sparse matrix holds {matrix.dtype}. Give real numbers")
    if matrix.format not in ("csr", "csc"):
        matrix = matrix.tocsc()
    if not matrix.has_canonical_format:
        # Repeated entries add up, as everywhere in SciPy.
        matrix = matrix.copy()
        matrix.sum_duplicates()
    structure = Compressed(
        matrix.format == "csr",
        matrix.shape[0],
        matrix.indptr.astype(np.uintp),
        _indices(matrix.indices),
    )
    return Part("sparse", names, np.ascontiguousarray(_native_numbers(matrix.data)), structure)


def _indices(indices: NDArray[Any]) -> NDArray[np.uint32]:
    """A negative or huge index stays out of range, for the engine to refuse."""
    if indices.dtype == np.int32:
        return np.ascontiguousarray(indices).view(np.uint32)
    return np.asarray(np.clip(indices, -1, 2**32 - 1).astype(np.uint32))


def _vector_part(name: str, array: NDArray[Any]) -> Part:
    kind = array.dtype.kind
    if _is_numeric(array):
        missing = np.ma.getmaskarray(array) if isinstance(array, np.ma.MaskedArray) else None
        return Part("numbers", [name], _native_numbers(array), missing)
    if kind in "mM":
        unit, step = np.datetime_data(array.dtype)
        unit = unit if unit in _TICKS_PER_SECOND and step == 1 else "s"
        ticks = np.ma.filled(array.astype(f"{kind}8[{unit}]").view(np.int64), -(2**63))
        return Part("times" if kind == "M" else "durations", [name], ticks, _TICKS_PER_SECOND[unit])
    return Part("objects", [name], array.tolist())


def _is_numeric(array: NDArray[Any]) -> bool:
    """Whether it is numeric. As in a file, integers that overflow 63 bits are identifiers."""
    if array.dtype.kind == "u" and array.dtype.itemsize == 8:
        return bool(np.asarray(array).max(initial=0) < 2**63)
    return array.dtype.kind in "biuf"


def _native_numbers(array: NDArray[Any]) -> NDArray[Any]:
    """Returns an aligned array in native byte order, and copies only if it has to."""
    dtype = array.dtype.newbyteorder("=")
    if dtype.kind == "f" and dtype.itemsize > 8:
        dtype = np.dtype(np.float64)
    array = np.require(array, dtype, ["ALIGNED", "ENSUREARRAY"])
    return array.copy() if any(stride % dtype.itemsize for stride in array.strides) else array


def _pandas_part(name: str, series: Any) -> Part:
    import pandas

    dtype = series.dtype
    is_categorical = isinstance(dtype, pandas.CategoricalDtype)
    if is_categorical and dtype.ordered:
        return Part("ordered", [name], series.cat.codes.to_numpy(np.int64), list(dtype.categories))
    if is_categorical or isinstance(dtype, pandas.StringDtype):
        # This also leaves out categories that no row has.
        codes, labels = series.factorize()
        kind: Any = "categories" if is_categorical else "strings"
        return Part(kind, [name], codes.astype(np.int64, copy=False), list(labels))
    if isinstance(dtype, pandas.DatetimeTZDtype):
        instants = series.dt.tz_convert(None).to_numpy()
        offsets = series.dt.tz_localize(None).to_numpy() - instants
        # pytz, zoneinfo and the standard UTC all print as their IANA names.
        extra = (_vector_part(name, offsets), str(dtype.tz))
        return Part("zoned", [name], _vector_part(name, instants), extra)
    if isinstance(dtype, pandas.PeriodDtype):
        if re.fullmatch(r"[AQY]-(?!DEC)\w+", series.array.freqstr):
            # A CSV file has only the names of fiscal periods, so the model must learn their starts.
            codes, periods = series.factorize()
            labels = [f"{period} ({period.start_time:%Y-%m-%d})" for period in periods]
            return Part("strings", [name], codes.astype(np.int64, copy=False), labels)
        return _vector_part(name, series.dt.to_timestamp().to_numpy())
    if isinstance(dtype, pandas.SparseDtype):
        if dtype.kind not in "biuf" or dtype.fill_value is pandas.NA or dtype.fill_value != 0:
            return column_part(name, np.asarray(series))
        rows = _indices(series.array.sp_index.to_int_index().indices)
        structure = Compressed(False, len(series), np.array([0, len(rows)], np.uintp), rows)
        values = np.ascontiguousarray(_native_numbers(series.array.sp_values))
        return Part("sparse", [name], values, structure)
    if isinstance(dtype, pandas.ArrowDtype):
        stream = series.array.__arrow_array__().__arrow_c_stream__()
        return column_part(name, _native.Arrow(stream))
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):
        values = series.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return _vector_part(name, np.ma.array(values, mask=series.isna().to_numpy()))
    return Part("objects", [name], series.tolist())
