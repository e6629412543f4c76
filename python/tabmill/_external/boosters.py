"""The code that LightGBM, XGBoost and CatBoost share."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._types import Floats
from .common import Adapter, EarlyStopping, ExternalJob, Rows, refuse_reserved, require_count

PATIENCE = 50
ROUNDS = "n_estimators"
_SPACING_OF_COPIES = 0.01


class Booster(Adapter):
    # These replace the library's defaults, which are not meant for early stopping.
    defaults: Mapping[str, Any] = {ROUNDS: 3000, "learning_rate": 0.05}
    # The parameters that tabmill sets itself, by the option that controls them.
    reserved: Mapping[str, str]

    @abstractmethod
    def canonical_name(self, name: str) -> str:
        """Returns the main name of a parameter that has aliases."""

    def settings(self, job: ExternalJob) -> dict[str, Any]:
        """Merges defaults and settings. The last alias wins, and the user's settings come last."""
        return {
            **self.defaults,
            **{self.canonical_name(name): value for name, value in job.settings.items()},
        }

    def check(self, job: ExternalJob) -> None:
        settings = self.settings(job)
        refuse_reserved(job, settings, self.reserved)
        require_count(job, ROUNDS, settings[ROUNDS])

    def early_stopping(
        self, job: ExternalJob, valid: Rows | None, spacing: float = 0.0
    ) -> EarlyStopping:
        is_given = any(self.canonical_name(name) == ROUNDS for name in job.settings)
        # A table with no validation rows is too small for many rounds.
        return EarlyStopping(
            self.settings(job)[ROUNDS] if valid or is_given else 100, PATIENCE, spacing
        )

    def rescales_trees(self, job: ExternalJob) -> bool:
        """Whether a round changes the earlier ones, as under DART."""
        return False

    def boost(
        self,
        job: ExternalJob,
        valid: Rows | None,
        advance: Callable[[int], float | None],
        save: Callable[[int], bytes],
    ) -> tuple[bytes, int]:
        """Trains, and returns the model as it was after its best round, and that round's number.

        `advance(n)` adds round `n` and returns the validation loss. `save(n)` serialises the
        first `n` rounds of the current model.
        """
        needs_copies = valid is not None and self.rescales_trees(job)
        stopping = self.early_stopping(job, valid, _SPACING_OF_COPIES if needs_copies else 0.0)
        copy = b""
        should_stop = False
        while not should_stop:
            should_stop = stopping.should_stop(advance(stopping.done))
            if needs_copies and stopping.best == stopping.done:
                copy = save(stopping.best)
        return copy or save(stopping.best), stopping.best


def split_base(values: Any, job: ExternalJob) -> tuple[Floats, Floats]:
    """Splits SHAP output, whose last column is the base, into the base and the contributions."""
    values = np.asarray(values, float).reshape(-1, job.outputs, len(job.columns) + 1)
    return values[0, :, -1], values[:, :, :-1].swapaxes(1, 2)
