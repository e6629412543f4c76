"""Explains a model that cannot explain itself, by comparing rows with a synthetic background."""

from typing import Any

import numpy as np

from .._types import Floats
from .common import ExternalJob, LoadedModel

_BACKGROUND_ROWS = 8
# For privacy, a background value is shared by this many rows, or is the mean of this many.
_ROWS_PER_VALUE = 5
_MAX_ROWS_PER_COLUMN = 48
_CELLS_AT_ONCE = 1 << 22


def background(job: ExternalJob, X: Floats, weights: Floats | None) -> Floats:
    """Builds synthetic rows, in which each column holds its weighted quantiles in random order."""
    random = np.random.default_rng(0)
    levels = (np.arange(_BACKGROUND_ROWS) + 0.5) / _BACKGROUND_ROWS
    points = np.empty((_BACKGROUND_ROWS, X.shape[1]))
    for index, column in enumerate(job.columns):
        order = np.argsort(X[:, index], kind="stable")
        totals = np.cumsum(np.ones(len(X)) if weights is None else weights[order])
        ranks = random.permutation(np.searchsorted(totals, levels * totals[-1]))
        values = X[order, index]
        points[:, index] = values[ranks] if column["levels"] else _anonymized(values, ranks)
    return points


def _anonymized(values: Floats, ranks: Any) -> list[float]:
    """Picks from sorted `values`, and replaces each rare one by the mean of its neighbours."""
    present = values[~np.isnan(values)]

    def value_at(rank: int) -> float:
        if rank >= len(present) or (present == present[rank]).sum() >= _ROWS_PER_VALUE:
            return float(values[rank])
        start = max(0, min(rank - _ROWS_PER_VALUE // 2, len(present) - _ROWS_PER_VALUE))
        return float(present[start : start + _ROWS_PER_VALUE].mean())

    return [value_at(rank) for rank in ranks]


def as_scores(job: ExternalJob, probabilities: Any, classes: Any, rows: int) -> Any:
    """Turns the probabilities of some `classes` into raw scores.

    Probabilities are smoothed, since `rows` training rows cannot support one far below 1 / rows.
    """
    logs = np.zeros((len(probabilities), job.classes))
    logs[:, np.asarray(classes, int)] = np.clip(probabilities, 0, 1)
    logs = np.log(logs + 0.1 / rows)
    return logs[:, 1] - logs[:, 0] if job.outputs == 1 else logs


class SampledExplanations(LoadedModel):
    background: Floats

    def _scores(self, X: Floats, device: str, threads: int) -> Floats:
        return np.asarray(self.predict(X, device, threads), float).reshape(len(X), -1)

    def importance(self, X: Floats, device: str, threads: int) -> Any:
        """The mean square by which the scores move when a column is taken from another row."""
        others = X[np.random.default_rng(0).permutation(len(X))]
        width = X.shape[1]
        # Only the rows that would change are tried, so that a rare value is not missed.
        differs = (others != X) & ~(np.isnan(X) & np.isnan(others))
        max_rows = np.clip(_CELLS_AT_ONCE // width**2, 2, _MAX_ROWS_PER_COLUMN)
        rows, columns = np.nonzero(differs & (differs.cumsum(axis=0) <= max_rows))
        if not len(rows):
            return np.zeros(width)
        tried, inverse = np.unique(rows, return_inverse=True)
        mixed = X[rows]
        mixed[np.arange(len(rows)), columns] = others[rows, columns]
        scores = self._scores(np.vstack([mixed, X[tried]]), device, threads)
        moves = ((scores[: len(rows)] - scores[len(rows) :][inverse]) ** 2).sum(axis=1)
        counts = np.bincount(columns, minlength=width).clip(1)
        return np.bincount(columns, moves, width) / counts * differs.mean(axis=0)

    def contributions(self, X: Floats, threads: int) -> tuple[Any, Any]:
        """Estimates Shapley values from one random column order for each background row."""
        starts = self.background
        width = X.shape[1]
        bases = self._scores(starts, "cpu", threads)
        values = np.zeros((*X.shape, bases.shape[1]))
        random = np.random.default_rng(0)
        for start, base in zip(starts, bases, strict=True):
            order = random.permutation(width)
            positions = np.argsort(order)
            # Cells that equal the background are skipped. Most cells of text features do.
            differs = ((start != X) & ~(np.isnan(X) & np.isnan(start)))[:, order]
            rows, steps = np.nonzero(differs)
            path = np.empty((len(rows), len(base)))
            at_once = max(1, _CELLS_AT_ONCE // width)
            for chunk in (
                slice(offset, offset + at_once) for offset in range(0, len(rows), at_once)
            ):
                mixed = np.where(positions <= steps[chunk, None], X[rows[chunk]], start)
                path[chunk] = self._scores(mixed, "cpu", threads)
            is_first = np.diff(rows, prepend=-1)[:, None] > 0
            values[rows, order[steps]] += path - np.where(is_first, base, np.roll(path, 1, axis=0))
        return bases.mean(axis=0), values / len(starts)
