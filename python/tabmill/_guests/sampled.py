"""Explanations of a model that has none of its own, by comparing with a few made-up rows."""

from typing import Any

import numpy as np

from .common import Floats, Job, Opened

_BACKGROUND_ROWS = 8
# A number in the background is the mean of so many rows, or one that as many have.
_ROWS_PER_VALUE = 5
_TRIES_OF_A_COLUMN = 48
_CELLS_AT_ONCE = 1 << 22


def background(job: Job, X: Floats, weights: Floats | None) -> Floats:
    """Rows that are nobody's: each column has its weighted quantiles, in an order of its own."""
    random = np.random.default_rng(0)
    shares = (np.arange(_BACKGROUND_ROWS) + 0.5) / _BACKGROUND_ROWS
    points = np.empty((_BACKGROUND_ROWS, X.shape[1]))
    for place, column in enumerate(job.columns):
        order = np.argsort(X[:, place], kind="stable")
        totals = np.cumsum(np.ones(len(X)) if weights is None else weights[order])
        ranks = random.permutation(np.searchsorted(totals, shares * totals[-1]))
        values = X[order, place]
        points[:, place] = values[ranks] if column["levels"] else _blurred(values, ranks)
    return points


def _blurred(values: Floats, ranks: Any) -> list[float]:
    """Some of the sorted `values`, with each rare one replaced by the mean of its neighbours."""
    present = values[~np.isnan(values)]

    def at(rank: int) -> float:
        if rank >= len(present) or (present == present[rank]).sum() >= _ROWS_PER_VALUE:
            return float(values[rank])
        start = max(0, min(rank - _ROWS_PER_VALUE // 2, len(present) - _ROWS_PER_VALUE))
        return float(present[start : start + _ROWS_PER_VALUE].mean())

    return [at(rank) for rank in ranks]


def as_scores(job: Job, chances: Any, classes: Any, rows: int) -> Any:
    """From the probabilities of some `classes`. So many rows tell nothing of far smaller ones."""
    logs = np.zeros((len(chances), job.classes))
    logs[:, np.asarray(classes, int)] = np.clip(chances, 0, 1)
    logs = np.log(logs + 0.1 / rows)
    return logs[:, 1] - logs[:, 0] if job.outputs == 1 else logs


class Sampled(Opened):
    background: Floats

    def _scores(self, X: Floats, device: str, threads: int) -> Floats:
        return np.asarray(self.predict(X, device, threads), float).reshape(len(X), -1)

    def importance(self, X: Floats, device: str, threads: int) -> Any:
        """The mean square by which the scores move when a column is taken from another row."""
        others, width = X[np.random.default_rng(0).permutation(len(X))], X.shape[1]
        # Only the rows that would change are tried, so that a rare value is not missed.
        differs = (others != X) & ~(np.isnan(X) & np.isnan(others))
        most = np.clip(_CELLS_AT_ONCE // width**2, 2, _TRIES_OF_A_COLUMN)
        rows, columns = np.nonzero(differs & (differs.cumsum(axis=0) <= most))
        if not len(rows):
            return np.zeros(width)
        (tried, places), mixed = np.unique(rows, return_inverse=True), X[rows]
        mixed[np.arange(len(rows)), columns] = others[rows, columns]
        scores = self._scores(np.vstack([mixed, X[tried]]), device, threads)
        moves = ((scores[: len(rows)] - scores[len(rows) :][places]) ** 2).sum(axis=1)
        counts = np.bincount(columns, minlength=width).clip(1)
        return np.bincount(columns, moves, width) / counts * differs.mean(axis=0)

    def contributions(self, X: Floats, threads: int) -> tuple[Any, Any]:
        """Shapley values from one random order for each row that is walked from."""
        starts, width = self.background, X.shape[1]
        bases = self._scores(starts, "cpu", threads)
        values, random = np.zeros((*X.shape, bases.shape[1])), np.random.default_rng(0)
        for start, base in zip(starts, bases, strict=True):
            order = random.permutation(width)
            turns = np.argsort(order)
            # A cell that is alike in both moves nothing, and most cells of text are.
            differs = ((start != X) & ~(np.isnan(X) & np.isnan(start)))[:, order]
            rows, steps = np.nonzero(differs)
            path, at_once = np.empty((len(rows), len(base))), max(1, _CELLS_AT_ONCE // width)
            for own in (slice(at, at + at_once) for at in range(0, len(rows), at_once)):
                mixed = np.where(turns <= steps[own, None], X[rows[own]], start)
                path[own] = self._scores(mixed, "cpu", threads)
            is_first = np.diff(rows, prepend=-1)[:, None] > 0
            values[rows, order[steps]] += path - np.where(is_first, base, np.roll(path, 1, axis=0))
        return bases.mean(axis=0), values / len(starts)
