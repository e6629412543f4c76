"""The GPUs that the tests run on: software Vulkan, a stand-in for CUDA's driver, or real ones."""

import ctypes
import functools
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import stand_in

import tabmill

ROOT = Path(__file__).parents[2]
# scripts/gpu-check names the devices, and says if they are emulated.
NAMED = os.environ.get("TABMILL_TEST_DEVICES", "").split()
REAL = [] if os.environ.get("TABMILL_TEST_EMULATED") else NAMED
DEVICES = NAMED or ["vulkan", "cuda"]
CUDA = [name for name in DEVICES if name.startswith("cuda")]


def unavailable(reason):
    (pytest.fail if os.environ.get("TABMILL_TEST_NO_SKIPS") else pytest.skip)(reason)


def stand_in_folder():
    if sys.platform != "linux" or not shutil.which("g++"):
        unavailable("the stand-in for CUDA's driver needs Linux and g++")
    return stand_in.build()


@functools.cache
def driver():
    """Loads CUDA's driver. Once the stand-in is loaded, tabmill finds it under the same name."""
    return ctypes.CDLL("libcuda.so.1" if REAL else str(stand_in_folder() / "libcuda.so"))


def ready(name):
    """Makes the device `name` available to tabmill, and returns the name."""
    if not REAL:
        driver()
        os.environ["TABMILL_SOFTWARE_GPU"] = "1"
        found = [d for d in tabmill.devices() if d["name"].startswith(name)]
        if all(d["hardware"] is None for d in found):
            unavailable(f"there is no {name} device; on Debian, install mesa-vulkan-drivers")
    return name


def count(name):
    """Reads one of the stand-in's counters of launches, bytes and allocations."""
    return driver().stand_in_count(name.encode())


def call(function, *arguments, device=0):
    """Calls the driver in the device's primary context, as other libraries do."""
    cuda, context = driver(), ctypes.c_void_p()
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device) == 0
    cuda.cuCtxPushCurrent_v2(context)
    wide = (ctypes.c_uint64(value) if isinstance(value, int) else value for value in arguments)
    status = getattr(cuda, function)(*wide)
    cuda.cuCtxPopCurrent_v2(ctypes.byref(context))
    assert status == 0 or function.startswith("stand_in"), f"{function} gave {status}"


def create(function, *arguments, device=0):
    """Calls a driver function whose first parameter is an output, and returns that."""
    value = ctypes.c_uint64()
    call(function, ctypes.byref(value), *arguments, device=device)
    return value.value


class CudaArray:
    """A NumPy array's copy on a device. Its producer has not waited for the copy to end."""

    def __init__(self, array, device="cuda", **overrides):
        self.device = int(device.partition(":")[2] or 0)
        self.address = create("cuMemAlloc_v2", array.nbytes, device=self.device)
        self.stream = create("cuStreamCreate", 1, device=self.device)
        self.write(array)
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": array.shape,
            "typestr": array.dtype.str,
            "strides": None if array.flags.c_contiguous else array.strides,
            "data": (self.address, False),
            "stream": self.stream,
        } | overrides

    def write(self, array):
        pinned = create("cuMemHostAlloc", array.nbytes, 0, device=self.device)
        ctypes.memmove(pinned, np.asarray(array).tobytes("A"), array.nbytes)
        copy = (self.address, pinned, array.nbytes, self.stream)
        call("cuMemcpyHtoDAsync_v2", *copy, device=self.device)


class StandardArray(CudaArray):
    """The array API that prediction uses. It is its own namespace, and indexes on the host."""

    float64, int64 = np.float64, np.int64
    downloaded = 0

    def __init__(self, array, device="cuda"):
        super().__init__(array, device if isinstance(device, str) else f"cuda:{device}")
        self.shape, self.dtype = array.shape, array.dtype

    def __dlpack_device__(self):
        return 2, self.device

    def __array_namespace__(self):
        return self

    def asarray(self, values, device):
        return StandardArray(np.ascontiguousarray(values), device)

    def empty(self, shape, dtype, device):
        return StandardArray(np.full(shape, -7, dtype), device)

    def get(self):
        values = np.empty(self.shape, self.dtype)
        pinned = create("cuMemHostAlloc", values.nbytes, 0, device=self.device)
        copy = (pinned, self.address, values.nbytes, self.stream)
        call("cuMemcpyDtoHAsync_v2", *copy, device=self.device)
        call("cuStreamSynchronize", self.stream, device=self.device)
        ctypes.memmove(values.ctypes.data, pinned, values.nbytes)
        StandardArray.downloaded += values.nbytes
        return values

    def __getitem__(self, index):
        index = index.get() if isinstance(index, StandardArray) else index
        return self.asarray(self.get()[index], self.device)

    @classmethod
    def take_downloaded(cls):
        """The bytes that these arrays have themselves copied to the host since the last call."""
        downloaded, cls.downloaded = cls.downloaded, 0
        return downloaded
