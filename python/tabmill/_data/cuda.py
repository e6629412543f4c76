"""Reads the layout of a matrix on a CUDA device. The engine checks its contents."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._errors import DataError, DataTypeError
from . import dlpack

_BINS = {"|u1": 1, "<u1": 1, "<u2": 2}
_VALUES = {"<f4": 4, "<f8": 8, "|u1": 1, "<u1": 1, "|b1": 1, "<b1": 1}
_ANSWERS = {"<f8": 8, "<i8": 8}


class BinArray(NamedTuple):
    address: int
    shape: tuple[int, int]
    item_bytes: int
    is_fortran: bool
    stream: int | None
    # If the producer's stream is unknown, the engine waits for all work on the device.
    is_stream_known: bool
    # The object that keeps the device memory alive.
    owner: object


class DeviceMatrix:
    """Floats or bytes on a CUDA device, which are copied only if the host needs their values."""

    def __init__(self, array: Any, layout: BinArray) -> None:
        self.array = array
        self.shape = layout.shape
        self.has_floats = layout.item_bytes > 1

    @classmethod
    def of(cls, array: Any) -> "DeviceMatrix | None":
        """None unless `array` is a contiguous matrix of those there, with some rows."""
        protocols = ("__dlpack_device__", "__cuda_array_interface__")
        if isinstance(array, np.ndarray) or not any(hasattr(array, name) for name in protocols):
            return None
        array = array.detach() if getattr(array, "requires_grad", False) else array
        try:
            layout = describe_cuda_array(array, _VALUES)
        except (DataError, DataTypeError):
            return None
        return cls(array, layout) if all(layout.shape) else None

    def describe(self) -> BinArray:
        return describe_cuda_array(self.array, _VALUES)

    def to_bins(self, device: str, binning: _native.Binning | None) -> _native.CudaBins | None:
        """None unless these are floats on `device`, in the numeric columns of a `binning`."""
        if binning is None or not self.has_floats:
            return None
        return binning.transform_on_device(self.describe(), device)

    def to_bits(self, device: str, names: list[str]) -> _native.CudaBins | None:
        """None unless these are bytes of 0 and 1 on `device`, with a column for each name."""
        if self.has_floats or len(names) != self.shape[1]:
            return None
        return _native.Binning.import_bits(self.describe(), device, names)


def describe_output(array: Any) -> BinArray:
    """Describes a new matrix that the engine is to fill with predictions."""
    return describe_cuda_array(array, _ANSWERS)


def describe_cuda_array(array: Any, item_sizes: Mapping[str, int] = _BINS) -> BinArray:
    """Reads an array's CUDA Array Interface, or else its DLPack tensor."""
    interface = getattr(array, "__cuda_array_interface__", None)
    if isinstance(interface, Mapping):
        return _parse_interface(interface, array, item_sizes)
    if hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in dlpack.CUDA_MEMORY:
        capsule = dlpack.export(array)
        return _parse_interface(dlpack.interface(capsule), capsule, item_sizes)
    raise DataTypeError(
        f"this {type(array).__name__} has no __cuda_array_interface__, and no DLPack tensor on a "
        "CUDA device. Give a CuPy array or a PyTorch tensor on one; for data on the host, use "
        "Dataset"
    )


def _parse_interface(
    interface: Mapping[str, Any], owner: object, item_sizes: Mapping[str, int]
) -> BinArray:
    def refuse(key: str, wanted: str) -> DataError:
        return DataError(f"the array's {key} is {interface.get(key)!r}. Give {wanted}")

    if interface.get("version") not in (2, 3):
        raise refuse("version", "version 2 or 3 of the CUDA Array Interface, as CuPy or PyTorch do")
    shape: Any = interface.get("shape")
    if not _are_unsigned_integers(shape, 2):
        raise refuse("shape", "two dimensions: rows and columns")
    if (item_bytes := item_sizes.get(str(interface.get("typestr")))) is None:
        raise refuse("typestr", "little-endian uint8 or uint16")
    if interface.get("mask") is not None:
        raise refuse("mask", "no mask, and bin 0 for a missing value")
    data = interface.get("data")
    if (
        not isinstance(data, tuple | list)
        or not _are_unsigned_integers(data[:1], 1)
        or data[0] % item_bytes
    ):
        raise refuse("data", "an address that is aligned to its items, and a read-only flag")
    if (stream := interface.get("stream")) is not None and not (
        _are_unsigned_integers([stream], 1) and stream
    ):
        raise refuse("stream", "None, 1, 2 or the handle of a stream")

    rows, columns = map(int, shape)
    orders = [(columns * item_bytes, item_bytes), (item_bytes, rows * item_bytes)]
    strides = orders[0] if interface.get("strides") is None else interface["strides"]
    # An axis of length 1 may have any stride, since it is never used.
    fits = [
        isinstance(strides, tuple | list)
        and len(strides) == 2
        and all(
            length < 2 or stride == expected
            for length, stride, expected in zip(shape, strides, order, strict=True)
        )
        for order in orders
    ]
    if not any(fits):
        raise refuse("strides", "a contiguous array, in C or Fortran order")
    return BinArray(
        address=int(data[0]),
        shape=(rows, columns),
        item_bytes=item_bytes,
        is_fortran=not fits[0],
        stream=stream and int(stream),
        is_stream_known=interface["version"] == 3,
        owner=owner,
    )


def _are_unsigned_integers(values: object, count: int) -> bool:
    if not isinstance(values, tuple | list) or len(values) != count:
        return False
    return all(isinstance(value, Integral) and 0 <= int(value) < 2**64 for value in values)
