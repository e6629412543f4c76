"""Tsetlin machines as scikit-learn estimators."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from .._data.images import flatten_images, image_shape_of
from .._errors import ParameterError
from .._notes import warn
from .._types import Metric
from .base import Classifier, ImportanceEstimator, Regressor

Self = TypeVar("Self", bound="_Tsetlin")
# The notes that become warnings, since the caller can fix what they report.
_WARNING_CODES = ("large_batch", "target_out_of_range")


class _Tsetlin(ImportanceEstimator):
    _family = "tsetlin"

    def __init__(
        self,
        *,
        n_clauses: int | None = None,
        vote_margin: int | None = None,
        specificity: float | None = None,
        n_states: int = 256,
        epochs: int | None = None,
        batch_size: int = 1,
        early_stopping: bool = True,
        n_iter_no_change: int | None = None,
        validation_fraction: float = 0.2,
        weighted: bool | None = None,
        coalesced: bool = False,
        fuzzy_literals: int = 1,
        max_literals: int | None = None,
        clause_dropout: float = 0.0,
        literal_dropout: float = 0.0,
        patch: int | Sequence[int] | None = None,
        input_shape: int | Sequence[int] | None = None,
        encoder: str = "auto",
        n_bits: int | None = None,
        threshold: float | None = None,
        window: int = 11,
        max_words: int = 1000,
        metric: Metric = None,
        cv: int | None = None,
        device: str | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_clauses = n_clauses
        self.vote_margin = vote_margin
        self.specificity = specificity
        self.n_states = n_states
        self.epochs = epochs
        self.batch_size = batch_size
        self.early_stopping = early_stopping
        self.n_iter_no_change = n_iter_no_change
        self.validation_fraction = validation_fraction
        self.weighted = weighted
        self.coalesced = coalesced
        self.fuzzy_literals = fuzzy_literals
        self.max_literals = max_literals
        self.clause_dropout = clause_dropout
        self.literal_dropout = literal_dropout
        self.patch = patch
        self.input_shape = input_shape
        self.encoder = encoder
        self.n_bits = n_bits
        self.threshold = threshold
        self.window = window
        self.max_words = max_words
        self.metric = metric
        self.cv = cv
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _fit(
        self: Self,
        X: Any,
        y: Any,
        weight: Any,
        eval_set: Any,
        running: dict[str, Any],
        task_column: Any,
    ) -> Self:
        return self._train(X, y, weight, eval_set, running=running, changes={})

    def _train(
        self: Self,
        X: Any,
        y: Any,
        weight: Any,
        eval_set: Any,
        *,
        running: dict[str, Any],
        changes: dict[str, Any],
    ) -> Self:
        """Fits with `changes` in place of some of the estimator's parameters."""
        shape = self.input_shape
        if "init_model" in changes:
            X = self._check_predict_input(X)
        if shape is None:
            shape = image_shape_of(X)
        # The changes hold for this call only, so that a failed fit leaves the estimator as it was.
        self._changes = changes | {"input_shape": shape}
        try:
            super()._fit(X, y, weight, eval_set, running, None)
        finally:
            del self._changes
        self.n_iter_ = self.model_.leaderboard[0]["params"]["epochs"]
        warn([note for note in self.model_.notes if note["code"] in _WARNING_CODES], stacklevel=5)
        return self

    def _arguments(self) -> dict[str, Any]:
        return self._parameter_values() | self._changes

    def _as_table(self, X: Any) -> Any:
        shape = getattr(self, "_changes", None) or self.model_._facts
        return super()._as_table(flatten_images(X, shape["input_shape"]))

    def _partial_fit(self: Self, X: Any, y: Any, weight: Any, classes: Any) -> Self:
        changes = {"epochs": 1, "early_stopping": False, "cv": None, "classes": classes}
        earlier = {"init_model": self.model_} if hasattr(self, "model_") else {}
        return self._train(X, y, weight, None, running={}, changes=changes | earlier)


class TsetlinClassifier(_Tsetlin, Classifier):
    __doc__ = _Tsetlin._docstring(
        "A Tsetlin machine for binary, multiclass or multilabel classification."
    )

    def partial_fit(
        self: Self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Learns from these rows for one more epoch.

        The first call needs all `classes`. Later calls add literals for new levels and ranges.
        """
        if np.shape(y)[1:] not in ((), (1,)):
            classes = None
        elif classes is None and not hasattr(self, "model_"):
            raise ParameterError(
                "classes must be passed on the first call to partial_fit. Give all that y may have"
            )
        return self._partial_fit(X, y, sample_weight, classes)


class TsetlinRegressor(_Tsetlin, Regressor):
    __doc__ = _Tsetlin._docstring("A Tsetlin machine for regression, with one target or several.")

    def partial_fit(self: Self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learns from these rows for one more epoch.

        The first call's rows fix the range of the target. Later calls add literals for new
        levels and ranges of the features.
        """
        return self._partial_fit(X, y, sample_weight, None)
