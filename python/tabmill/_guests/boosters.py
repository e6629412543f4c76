"""What the three outside boosters share."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from .common import Course, Floats, Guest, Job, Rows, refuse_owned, require_count

PATIENCE = 50
ROUNDS = "n_estimators"


class Booster(Guest):
    # In place of the library's own, which are not meant for early stopping.
    defaults: Mapping[str, Any] = {ROUNDS: 3000, "learning_rate": 0.05}
    owned: Mapping[str, str]

    @abstractmethod
    def spelled(self, name: str) -> str:
        """The one name of a parameter that has several."""

    def settings(self, job: Job) -> dict[str, Any]:
        """Of two spellings the later holds, and the user's come after those of the search."""
        return {**self.defaults, **{self.spelled(name): own for name, own in job.settings.items()}}

    def check(self, job: Job) -> None:
        settings = self.settings(job)
        refuse_owned(job, settings, self.owned)
        require_count(job, ROUNDS, settings[ROUNDS])

    def course(self, job: Job, stop_on: Rows | None) -> Course:
        is_given = any(self.spelled(name) == ROUNDS for name in job.settings)
        # With nothing to stop on there are too few rows for many rounds.
        return Course(self.settings(job)[ROUNDS] if stop_on or is_given else 100, PATIENCE)


def parted(values: Any, job: Job) -> tuple[Floats, Floats]:
    """The base and the contributions, from each output's columns with the base behind them."""
    values = np.asarray(values, float).reshape(-1, job.outputs, len(job.columns) + 1)
    return values[0, :, -1], values[:, :, :-1].swapaxes(1, 2)
