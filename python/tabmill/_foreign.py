"""Objects of other libraries, as the few kinds that the rest of the package knows."""

import sys
from collections.abc import Callable, Mapping
from operator import methodcaller
from typing import Any

import numpy as np

from . import _native
from ._errors import DataTypeError

# DLPack's numbers for memory that the processor can read: its own, and that pinned by CUDA or ROCm.
_HOST_MEMORY = (1, 3, 11)


def library(data: object) -> str:
    return type(data).__module__.partition(".")[0]


def is_sparse(data: object) -> bool:
    return hasattr(data, "tocsr")


def adopt(data: Any, copied: set[str]) -> Any:
    """A NumPy array, SciPy matrix or `_native.Arrow` in place of another library's object.

    Anything else is returned as it is. A library whose data had to leave a GPU joins `copied`.
    """
    owner = library(data)
    if isinstance(data, Mapping) and not is_sparse(data):
        return {label: adopt(column, copied) for label, column in data.items()}
    if type(data) is list and data and (as_dict := _naming(data[0])):
        return [as_dict(row) if _naming(row) else row for row in data]
    if owner in ("builtins", "numpy", "scipy") or _is_pandas(data):
        return data
    if owner in ("cupy", "cupyx") and hasattr(data, "get"):
        copied.add("CuPy")
        return data.get()
    if owner == "cudf":
        copied.add("cuDF")
        is_frame = hasattr(data, "columns")
        data = data.to_arrow(preserve_index=False) if is_frame else data.to_arrow()
    elif owner == "polars":
        data = _plain_polars(data.collect() if hasattr(data, "collect") else data)
    if hasattr(data, "__arrow_c_stream__"):
        return _native.Arrow(data.__arrow_c_stream__())
    if library(data) == "pyarrow" and hasattr(data, "__arrow_c_array__"):
        return adopt(sys.modules["pyarrow"].chunked_array([data]), copied)
    if hasattr(data, "__dlpack__"):
        return _from_dlpack(data, copied)
    if hasattr(data, "__cuda_array_interface__"):
        raise DataTypeError(
            f"this {type(data).__name__} is on a CUDA device. Copy it to the host, or if it holds "
            "bins give it to Dataset.from_cuda_bins"
        )
    return data


def _naming(row: object) -> Callable[[Any], Any] | None:
    """How to make a dict of a row that carries its names."""
    if isinstance(row, tuple) and hasattr(row, "_asdict"):
        return methodcaller("_asdict")
    return (
        dict if _is_pandas(row) and getattr(row, "ndim", 2) == 1 and hasattr(row, "index") else None
    )


def _plain_polars(data: Any) -> Any:
    """Polars exports these types in forms that are not Arrow's."""
    polars = sys.modules["polars"]
    plain = {"Null": polars.Float32, "Int128": polars.String, "UInt128": polars.String}
    if isinstance(data, polars.Series):
        return data.cast(plain[str(data.dtype)]) if str(data.dtype) in plain else data
    schema = data.schema if isinstance(data, polars.DataFrame) else {}
    casts = {name: plain[str(kind)] for name, kind in schema.items() if str(kind) in plain}
    return data.cast(casts) if casts else data


def _is_pandas(data: object) -> bool:
    pandas = sys.modules.get("pandas")
    kinds = pandas and (pandas.DataFrame, pandas.Series, pandas.api.extensions.ExtensionArray)
    return isinstance(data, kinds or ())


def _from_dlpack(tensor: Any, copied: set[str]) -> Any:
    if getattr(tensor, "requires_grad", False):
        tensor = tensor.detach()
    try:
        if tensor.__dlpack_device__()[0] in _HOST_MEMORY:
            return np.from_dlpack(tensor)
        copied.add(library(tensor))
        if hasattr(tensor, "cpu"):
            return np.from_dlpack(tensor.cpu())
        return np.from_dlpack(tensor, device="cpu")
    except (BufferError, RuntimeError, TypeError) as error:
        raise DataTypeError(
            f"NumPy cannot read this {type(tensor).__name__} ({error}). "
            "Convert it to a dense array of float32 on the CPU"
        ) from error
