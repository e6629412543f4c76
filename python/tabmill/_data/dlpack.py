"""A DLPack tensor on a CUDA device, described in the terms of the CUDA Array Interface."""

import ctypes
from typing import Any

from .._errors import DataError, DataTypeError

# DLPack's numbers for a CUDA device's memory, and for managed memory.
CUDA_MEMORY = (2, 13)
_VERSION = (1, 0)
_DEFAULT_STREAM = 1
_TYPE_CODES = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def export(array: Any) -> object:
    """The array's capsule. Its producer makes the default stream wait for any pending writes.

    The capsule is never marked as consumed, so it frees the tensor when it is dropped.
    """
    try:
        try:
            return array.__dlpack__(stream=_DEFAULT_STREAM, max_version=_VERSION)
        except TypeError:
            # This is how producers from before DLPack 1.0 refuse max_version.
            return array.__dlpack__(stream=_DEFAULT_STREAM)
    except (BufferError, RuntimeError) as error:
        raise DataTypeError(
            f"this {type(array).__name__} cannot be exported by DLPack ({error}). "
            "Give a dense array of uint8"
        ) from error


def interface(capsule: object) -> dict[str, Any]:
    """Describes a capsule's tensor. The result is valid for as long as the capsule lives."""
    tensor = _tensor(capsule)
    item_bytes = tensor.bits // 8
    code = _TYPE_CODES.get(tensor.type_code, "V") if tensor.lanes == 1 else "V"
    strides = tensor.strides[: tensor.ndim] if tensor.strides else None
    return {
        "version": 3,
        "shape": tuple(tensor.shape[: tensor.ndim]),
        "typestr": f"<{code}{item_bytes}",
        "strides": strides and tuple(stride * item_bytes for stride in strides),
        "data": ((tensor.data or 0) + tensor.byte_offset, True),
        "stream": _DEFAULT_STREAM,
    }


def _tensor(capsule: object) -> Any:
    def call(function: str, returns: Any, name: bytes) -> Any:
        signature = ctypes.PYFUNCTYPE(returns, ctypes.py_object, ctypes.c_char_p)
        return signature((function, ctypes.pythonapi))(capsule, name)

    for name, layout in [(b"dltensor_versioned", _VersionedTensor), (b"dltensor", _Tensor)]:
        if call("PyCapsule_IsValid", ctypes.c_int, name):
            tensor = layout.from_address(call("PyCapsule_GetPointer", ctypes.c_void_p, name))
            if layout is _Tensor:
                return tensor
            if tensor.major == _VERSION[0]:
                return tensor.tensor
    raise DataError("the array's __dlpack__ gave no tensor of DLPack 0 or 1. Give another array")
