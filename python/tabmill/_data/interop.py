"""Converts objects of other libraries to the few types that the rest of the package handles."""

import sys
from collections.abc import Callable, Mapping
from operator import methodcaller
from typing import Any

import numpy as np

from .. import _native
from .._errors import DataTypeError
from .dlpack import CUDA_MEMORY

# DLPack's numbers for memory that the processor can read: its own, and that pinned by CUDA or ROCm.
_HOST_MEMORY = (1, 3, 11)


def library(data: object) -> str:
    """Names the top-level package that defines the type of `data`."""
    return type(data).__module__.partition(".")[0]


def is_sparse(data: object) -> bool:
    return hasattr(data, "tocsr")


def to_host_data(data: Any, copied: set[str]) -> Any:
    """A NumPy array, SciPy matrix or `_native.Arrow` in place of another library's object.

    Anything else is returned as it is. If data is copied from a GPU, its library is added to
    `copied`.
    """
    owner = library(data)
    if isinstance(data, Mapping) and not is_sparse(data):
        return {label: to_host_data(column, copied) for label, column in data.items()}
    if type(data) is list and data and (as_dict := _row_converter(data[0])):
        return [as_dict(row) if _row_converter(row) else row for row in data]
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
        return to_host_data(sys.modules["pyarrow"].chunked_array([data]), copied)
    if hasattr(data, "__dlpack__"):
        return _from_dlpack(data, copied)
    if hasattr(data, "__cuda_array_interface__"):
        raise DataTypeError(
            f"this {type(data).__name__} is on a CUDA device. Copy it to the host, or if it holds "
            "bins give it to Dataset.from_cuda_bins"
        )
    return data


def _row_converter(row: object) -> Callable[[Any], Any] | None:
    """Returns a function that turns a named tuple or pandas row into a dict, if `row` is one."""
    if isinstance(row, tuple) and hasattr(row, "_asdict"):
        return methodcaller("_asdict")
    return (
        dict if _is_pandas(row) and getattr(row, "ndim", 2) == 1 and hasattr(row, "index") else None
    )


def _plain_polars(data: Any) -> Any:
    """Casts the types that Polars exports in forms that Arrow does not define."""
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


def is_on_cuda(data: Any) -> bool:
    return hasattr(type(data), "__dlpack_device__") and data.__dlpack_device__()[0] in CUDA_MEMORY


def _create_beside(template: Any, create: Callable[..., Any]) -> Any:
    """Calls `create` with the library and device of a CUDA array. None for an unknown library."""
    if library(template) == "cupy":
        with template.device:
            return create(sys.modules["cupy"])
    if library(template) == "torch":
        return create(sys.modules["torch"], device=template.device)
    if hasattr(template, "__array_namespace__"):
        return create(template.__array_namespace__(), device=template.device)
    return None


def on_device_of(template: Any, values: Any) -> Any:
    """Gives numbers the library and the CUDA device of `template`, if it is an array on one."""
    if not is_on_cuda(template) or values.dtype.kind not in "biuf":
        return values
    moved = _create_beside(template, lambda xp, **device: xp.asarray(values, **device))
    return values if moved is None else moved


def empty_on_device_of(template: Any, shape: tuple[int, int], dtype: str) -> Any:
    """An array of the library and the CUDA device of `template`, or None if it cannot make one."""
    return _create_beside(
        template, lambda xp, **device: xp.empty(shape, dtype=getattr(xp, dtype), **device)
    )
