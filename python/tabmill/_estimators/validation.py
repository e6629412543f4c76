"""Checks the inputs of the estimators as scikit-learn does, and leaves frames as they are."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array

from .._data.interop import is_sparse, library
from .._data.parts import has_array_protocol
from .._data.tables import is_frame, labels_of
from .._dataset import Dataset
from .._errors import DataError, DataTypeError


def string_labels(X: Any) -> list[object] | None:
    """The column names of a frame of any library, unless some are numbers."""
    labels = labels_of(X) if is_frame(X) or (_is_foreign(X) and hasattr(X, "shape")) else None
    return labels if labels and are_strings(labels) else None


def are_strings(labels: Iterable[object]) -> bool:
    return all(isinstance(label, str) for label in labels)


def validate_table(X: Any) -> Any:
    """Leaves tables as they are, and gives anything else scikit-learn's own checks."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind != "c":
        return X
    if is_frame(X) or isinstance(X, Dataset) or _is_foreign(X) or labels_of(X) is not None:
        return X
    if (isinstance(X, np.ma.MaskedArray) or is_sparse(X)) and X.ndim == 2:
        return X
    with as_data_errors():
        dtype = object if isinstance(X, list | tuple) else None
        return check_array(X, accept_sparse=True, dtype=dtype, ensure_all_finite=False)


def _is_foreign(data: object) -> bool:
    """Whether `data` is of a library that `Dataset` can read but NumPy may not."""
    is_known = library(data) in ("cudf", "cupy", "cupyx", "polars", "pyarrow")
    return (has_array_protocol(data) or is_known) and not isinstance(data, np.ndarray)


def as_column(values: Any) -> Any:
    if hasattr(values, "dtype") or (_is_foreign(values) and not is_frame(values)):
        return values
    array = np.asarray(values) if not isinstance(values, list | tuple) else None
    if array is None:
        # Text goes as objects, or a NaN among it would become the word "nan".
        has_text = any(isinstance(value, str) for value in values)
        with as_data_errors():
            array = np.asarray(values, dtype=object if has_text else None)
    return array


@contextmanager
def as_data_errors() -> Iterator[None]:
    try:
        yield
    except TypeError as error:
        raise DataTypeError(str(error)) from error
    except ValueError as error:
        raise DataError(str(error)) from error
