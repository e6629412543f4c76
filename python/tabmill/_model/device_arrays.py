"""Prediction of arrays that are on the model's CUDA device."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from .. import _native
from .._data.cuda import DeviceMatrix, describe_output
from .._data.interop import empty_on_device_of, is_on_cuda, on_device_of
from .._dataset import Dataset
from .base import BaseModel, squeeze_outputs


class DeviceArrayMixin(BaseModel):
    """The steps of prediction that keep the values and the answers on the device."""

    def _device_bins(self, dataset: Dataset) -> _native.CudaBins | None:
        """The bins of values that are on the model's GPU, if it needs no more than those."""
        matrix = dataset._X
        if not isinstance(matrix, DeviceMatrix) or not self.device.startswith("cuda"):
            return None
        if dataset._names not in (None, self._features) or self._offsets:
            return None
        if self._native.takes_bins():
            return matrix.to_bins(self.device, self._native.binning())
        if self._native.takes_bits():
            return matrix.to_bits(self.device, self._native.names(False))
        return None

    def _answer_on_device(
        self, X: Any, answer: str, rounds: int | None, strict: bool, threshold: float | None = None
    ) -> NDArray[Any] | None:
        """A matrix like `X` with each row's `answer`, or None if the host must compute it."""
        if not self._is_beside(X) or rounds is not None or strict or not self._native.takes_bins():
            return None
        if DeviceMatrix.of(X) is None or (bins := self._device_bins(Dataset(X))) is None:
            return None
        width = {"raw": self._outputs, "responses": self._responses, "class": 1}[answer]
        dtype = "int64" if answer == "class" else "float64"
        output: NDArray[Any] | None = empty_on_device_of(X, (len(bins), width), dtype)
        if output is None:
            return None
        is_filled = self._native.predict_on_device(bins, answer, threshold, describe_output(output))
        return output if is_filled else None

    def _decide_on_device(
        self, X: Any, threshold: float | None, rounds: int | None, strict: bool
    ) -> NDArray[Any] | None:
        """Each row's value or class, or None if the host must compute it, as it does text."""
        if not len(self._classes):
            responses = self._answer_on_device(X, "responses", rounds, strict)
            return None if responses is None else squeeze_outputs(responses)
        if self._classes.dtype.kind not in "biuf":
            return None
        indices = self._answer_on_device(X, "class", rounds, strict, threshold)
        return None if indices is None else on_device_of(X, self._classes)[indices[:, 0]]

    def _is_beside(self, X: Any) -> bool:
        return is_on_cuda(X) and self.device.startswith("cuda")

    def _beside(self, X: Any, values: NDArray[Any]) -> NDArray[Any]:
        """A model on CUDA answers an array that is there with one of its kind."""
        return on_device_of(X, values) if self._is_beside(X) else values
