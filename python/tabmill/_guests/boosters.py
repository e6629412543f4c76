"""What the three outside boosters share."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .common import Course, Floats, Guest, Job, Rows, refuse_owned, require_count

PATIENCE = 50
ROUNDS = "n_estimators"
_SPACING_OF_COPIES = 0.01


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

    def course(self, job: Job, stop_on: Rows | None, spacing: float = 0.0) -> Course:
        is_given = any(self.spelled(name) == ROUNDS for name in job.settings)
        # With nothing to stop on there are too few rows for many rounds.
        return Course(self.settings(job)[ROUNDS] if stop_on or is_given else 100, PATIENCE, spacing)

    def rescales_trees(self, job: Job) -> bool:
        """Whether a round changes the earlier ones, as under DART."""
        return False

    def boost(
        self,
        job: Job,
        stop_on: Rows | None,
        advance: Callable[[int], float | None],
        save: Callable[[int], bytes],
    ) -> tuple[bytes, int]:
        """The model as it was after its best round, and the number of that.

        `advance` adds the round of a number and gives the loss on the rows to stop on. `save`
        gives so many first rounds of the model as it is now.
        """
        needs_copies = stop_on is not None and self.rescales_trees(job)
        course = self.course(job, stop_on, _SPACING_OF_COPIES if needs_copies else 0.0)
        copy = b""
        is_over = False
        while not is_over:
            is_over = course.is_over(advance(course.done))
            if needs_copies and course.best == course.done:
                copy = save(course.best)
        return copy or save(course.best), course.best


def parted(values: Any, job: Job) -> tuple[Floats, Floats]:
    """The base and the contributions, from each output's columns with the base behind them."""
    values = np.asarray(values, float).reshape(-1, job.outputs, len(job.columns) + 1)
    return values[0, :, -1], values[:, :, :-1].swapaxes(1, 2)
