"""Brings weights, and numbers of extreme size, to what a guest's arithmetic can hold."""

from typing import Any

import numpy as np

from .common import Floats, Guest, Job, Opened, Rows, Trained, packed, unpacked

# Within these the target stays as it is, so that parameters in its unit keep their meaning.
_ORDINARY_SPREADS = (0.01, 1e9)
# So many spreads from zero, single precision has few digits left for the differences.
_FARTHEST_CENTRE = 1000


def _centre(values: Floats) -> float:
    present = values[~np.isnan(values)]
    low, middle, high = np.quantile(present, [0.1, 0.5, 0.9]) if len(present) else (0, 0, 0)
    return float(middle) if abs(middle) > _FARTHEST_CENTRE * (high - low) else 0.0


def fit(guest: Guest, job: Job, device: str, learned: Rows, stop_on: Rows | None) -> Trained:
    shifts = np.array([_centre(own) for own in learned.X.T])
    shifts[job.coded], centre, unit = 0, 0.0, 1.0
    if not job.classes:
        centre, spread = _centre(learned.y), float(learned.y.std())
        unit = spread if spread and not _ORDINARY_SPREADS[0] < spread < _ORDINARY_SPREADS[1] else 1

    def resized(rows: Rows) -> Rows:
        y = rows.y if job.classes else (rows.y - centre) / unit
        return Rows(
            rows.X - shifts, y, None if rows.weights is None else rows.weights / rows.weights.mean()
        )

    trained = guest.fit(job, device, resized(learned), stop_on and resized(stop_on))
    content = np.frombuffer(trained.content, np.uint8)
    facts = {"centre": centre, "unit": unit}
    return trained._replace(content=packed(facts, shifts=shifts, model=content))


class Resized(Opened):
    def __init__(self, guest: Guest, job: Job, content: bytes) -> None:
        facts, arrays = unpacked(content)
        self._centre, self._unit, self._shifts = facts["centre"], facts["unit"], arrays["shifts"]
        self._model = guest.open(job, arrays["model"].tobytes())

    def predict(self, X: Floats, device: str, threads: int) -> Any:
        scores = self._model.predict(X - self._shifts, device, threads)
        return self._centre + self._unit * np.asarray(scores, float)

    def importance(self, X: Floats, device: str, threads: int) -> Any:
        return self._model.importance(X - self._shifts, device, threads)

    def contributions(self, X: Floats, threads: int) -> tuple[Any, Any]:
        base, values = self._model.contributions(X - self._shifts, threads)
        return self._centre + self._unit * base, self._unit * values
