"""What the CUDA Array Interface declares of a matrix of bins. The engine checks the rest."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

from ._errors import DataError, DataTypeError

_ITEM_BYTES = {"|u1": 1, "<u1": 1, "<u2": 2}


class BinArray(NamedTuple):
    address: int
    shape: tuple[int, int]
    item_bytes: int
    is_fortran: bool
    stream: int | None


def declared(array: object) -> BinArray:
    interface: Any = getattr(array, "__cuda_array_interface__", None)
    if not isinstance(interface, Mapping):
        raise DataTypeError(
            f"a {type(array).__name__} has no __cuda_array_interface__. Give an array on a CUDA "
            "device, such as CuPy's; for data on the host, use Dataset"
        )

    def refuse(key: str, wanted: str) -> DataError:
        return DataError(f"the array's {key} is {interface.get(key)!r}. Give {wanted}")

    if interface.get("version") != 3:
        raise refuse("version", "version 3 of the CUDA Array Interface, as cupy.asarray does")
    shape: Any = interface.get("shape")
    if not _are_whole(shape, 2):
        raise refuse("shape", "two dimensions: rows and columns")
    if (item_bytes := _ITEM_BYTES.get(str(interface.get("typestr")))) is None:
        raise refuse("typestr", "little-endian uint8 or uint16")
    if interface.get("mask") is not None:
        raise refuse("mask", "no mask, and bin 0 for a gap")
    data = interface.get("data")
    if not isinstance(data, tuple | list) or not _are_whole(data[:1], 1) or data[0] % item_bytes:
        raise refuse("data", "an address that is aligned to its items, and a read-only flag")
    if (stream := interface.get("stream")) is not None and not (_are_whole([stream], 1) and stream):
        raise refuse("stream", "None, 1, 2 or the handle of a stream")

    rows, columns = map(int, shape)
    orders = [(columns * item_bytes, item_bytes), (item_bytes, rows * item_bytes)]
    strides = orders[0] if interface.get("strides") is None else interface["strides"]
    # The stride of an axis of length 1 is never taken.
    fits = [
        isinstance(strides, tuple | list)
        and len(strides) == 2
        and all(
            length < 2 or own == step
            for length, own, step in zip(shape, strides, order, strict=True)
        )
        for order in orders
    ]
    if not any(fits):
        raise refuse("strides", "a contiguous array, in C or Fortran order")
    return BinArray(int(data[0]), (rows, columns), item_bytes, not fits[0], stream and int(stream))


def _are_whole(values: object, count: int) -> bool:
    if not isinstance(values, tuple | list) or len(values) != count:
        return False
    return all(isinstance(value, Integral) and 0 <= int(value) < 2**64 for value in values)
