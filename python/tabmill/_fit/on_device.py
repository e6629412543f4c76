"""Turns an array into bins or bits on its CUDA device, for one family that trains there."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from .. import _native
from .._data.cuda import DeviceMatrix
from .._dataset import Dataset

# The arguments of `fit` that need the values on the host.
_HOST_ARGUMENTS = (
    "drop",
    "order_by",
    "horizon",
    "init_model",
    "checkpoint",
    "max_models",
    "max_features",
    "max_latency",
    "transparent",
    "embed",
)
_MAX_BINS = 255
_NOTE = {
    "code": "binned_on_device",
    "message": "the values were binned on the GPU, so the rows were not checked for leaks, "
    "and the model has no column summaries. For those, copy them to the host",
    "column": None,
    "count": None,
}


def bin_on_device(
    datasets: Sequence[Dataset],
    device: str,
    models: Sequence[object],
    settings: Mapping[str, Any],
    arguments: SimpleNamespace,
) -> list[dict[str, Any]]:
    """Replaces the values of all `datasets`, if the fit needs no more. Returns a note if so."""
    if not (device.startswith("cuda") and all(map(_is_plain, datasets))):
        return []
    width = datasets[0]._X.shape[1]
    names = datasets[0]._names or [f"x{index}" for index in range(width)]
    matrices = [dataset._X for dataset in datasets]
    if (
        any(getattr(arguments, name) not in (None, False, [], ()) for name in _HOST_ARGUMENTS)
        or arguments.effort not in (None, "fast")
        or len(set(names)) != width
        or any(dataset._names not in (None, names) for dataset in datasets)
        or any(matrix.shape[1] != width for matrix in matrices)
    ):
        return []
    settings = {name.rpartition(".")[2]: value for name, value in settings.items()}
    bins: list[_native.CudaBins | None] = [None]
    if models in (["boost"], ["forest"]):
        bins = _bins(matrices, device, names, settings)
    elif models == ["tsetlin"] and settings.get("encoder") != "adaptive":
        bins = [matrix.to_bits(device, names) for matrix in matrices]
    if None in bins:
        return []
    for dataset, binned in zip(datasets, bins, strict=True):
        dataset._X = binned
    return [_NOTE]


def _bins(
    matrices: Sequence[DeviceMatrix],
    device: str,
    names: list[str],
    settings: Mapping[str, Any],
) -> list[_native.CudaBins | None]:
    max_bins = settings.get("max_bins") or _MAX_BINS
    has_byte_bins = isinstance(max_bins, int) and 2 <= max_bins <= _MAX_BINS
    if (
        not (matrices[0].has_floats and has_byte_bins)
        or settings.get("categorical") == "statistics"
    ):
        return [None]
    layout = matrices[0].describe()
    binning = _native.Binning.fit_on_device(layout, device, names, max_bins)
    return [matrix.to_bins(device, binning) for matrix in matrices]


def _is_plain(dataset: Dataset) -> bool:
    """Whether it is on a GPU, and all its columns are features that nothing is declared of."""
    special = {name for names in dataset._uses.values() for name in names}
    return (
        isinstance(dataset._X, DeviceMatrix)
        and special <= set(dataset._values)
        and not any(dataset._facts.values())
    )
