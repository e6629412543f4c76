"""Rescales weights and extreme numbers to a range that a library's arithmetic can hold."""

from typing import Any

import numpy as np

from .._types import Floats
from .common import Adapter, ExternalJob, FitOutput, LoadedModel, Rows, pack, unpack

# A target whose standard deviation is in this range is not scaled, so that parameters in its unit
# keep their meaning.
_UNSCALED_STD_RANGE = (0.01, 1e9)
# Values this many spreads from zero are centred, or float32 would lose their differences.
_MAX_SPREADS_FROM_ZERO = 1000


def _centre(values: Floats) -> float:
    present = values[~np.isnan(values)]
    low, middle, high = np.quantile(present, [0.1, 0.5, 0.9]) if len(present) else (0, 0, 0)
    return float(middle) if abs(middle) > _MAX_SPREADS_FROM_ZERO * (high - low) else 0.0


def fit_rescaled(
    adapter: Adapter, job: ExternalJob, device: str, train: Rows, valid: Rows | None
) -> FitOutput:
    shifts = np.array([_centre(column) for column in train.X.T])
    shifts[job.categorical_columns] = 0
    centre = 0.0
    unit = 1.0
    if not job.classes:
        centre = _centre(train.y)
        spread = float(train.y.std())
        unit = (
            spread if spread and not _UNSCALED_STD_RANGE[0] < spread < _UNSCALED_STD_RANGE[1] else 1
        )

    def rescaled(rows: Rows) -> Rows:
        y = rows.y if job.classes else (rows.y - centre) / unit
        return Rows(
            rows.X - shifts, y, None if rows.weights is None else rows.weights / rows.weights.mean()
        )

    trained = adapter.fit(job, device, rescaled(train), valid and rescaled(valid))
    content = np.frombuffer(trained.content, np.uint8)
    facts = {"centre": centre, "unit": unit}
    return trained._replace(content=pack(facts, shifts=shifts, model=content))


class RescaledModel(LoadedModel):
    def __init__(self, adapter: Adapter, job: ExternalJob, content: bytes) -> None:
        facts, arrays = unpack(content)
        self._centre = facts["centre"]
        self._unit = facts["unit"]
        self._shifts = arrays["shifts"]
        self._model = adapter.open(job, arrays["model"].tobytes())

    def predict(self, X: Floats, device: str, threads: int) -> Any:
        scores = self._model.predict(X - self._shifts, device, threads)
        return self._centre + self._unit * np.asarray(scores, float)

    def importance(self, X: Floats, device: str, threads: int) -> Any:
        return self._model.importance(X - self._shifts, device, threads)

    def contributions(self, X: Floats, threads: int) -> tuple[Any, Any]:
        base, values = self._model.contributions(X - self._shifts, threads)
        return self._centre + self._unit * base, self._unit * values
