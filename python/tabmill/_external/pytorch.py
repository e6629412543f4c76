"""The code that the PyTorch models share: devices, threads and pretrained weights."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import torch

from .common import Adapter, Probe, allows_backend, gpu_number
from .placement import placement_from_probe

_HINT = "To install a build for this GPU, see https://pytorch.org/get-started/locally/"
# PyTorch's thread count and random generators are global to the process.
_ONE_AT_A_TIME = threading.RLock()


@cache
def probe(request: str) -> Probe:
    if allows_backend(request, "cuda") and gpu_number(request) < torch.cuda.device_count():
        device = f"cuda:{gpu_number(request)}"
    elif allows_backend(request, "metal") and torch.backends.mps.is_available():
        device = "mps"
    elif request.startswith("vulkan"):
        return Probe(None, "PyTorch has no Vulkan. Choose cuda, metal, auto or cpu")
    else:
        problem = "sees no such GPU" if torch.version.cuda else "has no CUDA, and sees no Apple GPU"
        return Probe(None, f"PyTorch {torch.__version__} {problem}. {_HINT}")
    try:
        # A build may lack the kernels for a GPU that it sees.
        torch.ones(2, device=device).sum().item()
    except (AssertionError, RuntimeError) as error:
        return Probe(None, f"PyTorch fails on {device} ({str(error).splitlines()[0]}). {_HINT}")
    return Probe(device)


def device_for(name: str, request: str) -> str:
    return "cpu" if request == "cpu" else placement_from_probe(name, request, probe(request)).device


@contextmanager
def on_threads(threads: int) -> Iterator[None]:
    with _ONE_AT_A_TIME:
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        try:
            yield
        finally:
            torch.set_num_threads(before)


def local_weights(name: str) -> Path | None:
    """Looks in the folder TABMILL_WEIGHTS for weights named like the last part of `name`."""
    folder = os.environ.get("TABMILL_WEIGHTS")
    path = Path(folder, name.replace("\\", "/").rpartition("/")[2]) if folder else None
    return path if path and path.exists() else None


class TorchAdapter(Adapter):
    cells_for_gpu = 10_000

    def probe(self, request: str) -> Probe:
        return probe(request)

    def prediction_device(self, request: str) -> str:
        return device_for(self.package, request)
