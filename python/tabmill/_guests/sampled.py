"""Explanations of a model that has none of its own, by comparing with a few training rows."""

from typing import Any

import numpy as np

from .common import Floats, Job, Opened

_KEPT_ROWS = 32
_ROWS_TO_WALK_FROM = 8
_CELLS_AT_ONCE = 1 << 22


def background(X: Floats) -> Floats:
    return X[np.random.default_rng(0).permutation(len(X))[:_KEPT_ROWS]]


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

    def importance(self, device: str, threads: int) -> Any:
        """The mean square by which the scores move when a column is taken from another row."""
        width = self.background.shape[1]
        rows = self.background[: max(2, _CELLS_AT_ONCE // width**2)]
        mixed, places = np.repeat(rows[None], width + 1, axis=0), np.arange(width)
        mixed[places, :, places] = np.roll(rows, 1, axis=0).T
        scores = self._scores(mixed.reshape(-1, width), device, threads).reshape(width + 1, -1)
        return ((scores[:-1] - scores[-1]) ** 2).mean(axis=1)

    def contributions(self, X: Floats, threads: int) -> tuple[Any, Any]:
        """Shapley values from one random order for each row that is walked from."""
        starts, width = self.background[:_ROWS_TO_WALK_FROM], X.shape[1]
        bases = self._scores(starts, "cpu", threads)
        values, random = np.zeros((*X.shape, bases.shape[1])), np.random.default_rng(0)
        at_once = max(1, _CELLS_AT_ONCE // width**2)
        for start, base in zip(starts, bases, strict=True):
            order = random.permutation(width)
            is_revealed = np.argsort(order) <= np.arange(width)[:, None]
            for first in range(0, len(X), at_once):
                mixed = np.where(is_revealed, X[first : first + at_once, None], start)
                path = self._scores(mixed.reshape(-1, width), "cpu", threads)
                path = path.reshape(len(mixed), width, -1) - base
                values[first : first + at_once, order] += np.diff(path, axis=1, prepend=0)
        return bases.mean(axis=0), values / len(starts)
