"""Boosted trees as scikit-learn estimators."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._dataset import Dataset
from .._errors import ParameterError
from .._types import Floats, Metric
from .base import Classifier, Estimator, QuantileRegressor, Self, TreeEstimator, without_parameters

_REGRESSION_ONLY = ("tweedie_power", "huber_delta", "quantiles")


class _Boost(TreeEstimator):
    _family = "boost"

    def __init__(
        self,
        *,
        n_estimators: int | None = None,
        learning_rate: float | Sequence[float] | Callable[[int], float] | None = None,
        learning_rate_decay: float = 1.0,
        growth: str | None = None,
        max_leaf_nodes: int | None = None,
        max_depth: int | None = None,
        leafwise_after: int | None = None,
        max_bins: int = 255,
        min_samples_leaf: int | None = None,
        l2_regularization: float = 1.0,
        subsample: float = 1.0,
        max_features: float = 1.0,
        select_columns: bool = False,
        interaction_cst: Sequence[Sequence[str | int]] | None = None,
        categorical: str = "auto",
        max_pairs: int = 8,
        test_pairs: bool = True,
        split: str = "gain",
        split_significance: float = 0.05,
        bonferroni: bool = False,
        split_noise: float | None = None,
        extra_trees: bool = False,
        dropout: float = 0.0,
        early_stopping: bool = True,
        n_iter_no_change: int = 100,
        refit: bool = True,
        warm_start: bool = False,
        loss: str | Callable[..., Any] | None = None,
        tweedie_power: float | None = None,
        huber_delta: float | None = None,
        quantiles: float | Sequence[float] | None = None,
        class_weight: str | Mapping[Any, float] | None = None,
        monotone: Mapping[Any, str] | None = None,
        metric: Metric = None,
        cv: int | None = None,
        device: str | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.learning_rate_decay = learning_rate_decay
        self.growth = growth
        self.max_leaf_nodes = max_leaf_nodes
        self.max_depth = max_depth
        self.leafwise_after = leafwise_after
        self.max_bins = max_bins
        self.min_samples_leaf = min_samples_leaf
        self.l2_regularization = l2_regularization
        self.subsample = subsample
        self.max_features = max_features
        self.select_columns = select_columns
        self.interaction_cst = interaction_cst
        self.categorical = categorical
        self.max_pairs = max_pairs
        self.test_pairs = test_pairs
        self.split = split
        self.split_significance = split_significance
        self.bonferroni = bonferroni
        self.split_noise = split_noise
        self.extra_trees = extra_trees
        self.dropout = dropout
        self.early_stopping = early_stopping
        self.n_iter_no_change = n_iter_no_change
        self.refit = refit
        self.warm_start = warm_start
        self.loss = loss
        self.tweedie_power = tweedie_power
        self.huber_delta = huber_delta
        self.quantiles = quantiles
        self.class_weight = class_weight
        self.monotone = monotone
        self.metric = metric
        self.cv = cv
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state

    @property
    def n_iter_(self) -> int:
        """The number of boosting rounds in the fitted model."""
        return self.model_.rounds or 0

    @property
    def evals_result_(self) -> dict[str, dict[str, list[float | None]]]:
        """For "held_out" rows or "valid_0" and so on, the metric by name after each round."""
        metric = self.model_.leaderboard[0]["metric"]
        return {name: {metric: scores} for name, scores in self.model_.history.items()}

    def staged_predict(self, X: Any) -> Iterator[NDArray[Any]]:
        """What `predict` would give after each round."""
        X = self._check_predict_input(X)
        return self.model_.staged_predict(X, n_jobs=self.n_jobs)

    def _arguments(self) -> dict[str, Any] | None:
        arguments = self._parameter_values()
        if not (arguments.pop("warm_start") and hasattr(self, "model_")):
            return arguments
        if isinstance(self.n_estimators, int | np.integer):
            arguments["n_estimators"] = self.n_estimators - self.n_iter_
            if self.n_estimators < self.n_iter_:
                raise ParameterError(
                    f"n_estimators is {self.n_estimators}, but the model has {self.n_iter_} "
                    "rounds. With warm_start it is the total, so raise it"
                )
        return None if arguments["n_estimators"] == 0 else arguments | {"init_model": self.model_}


@without_parameters(*_REGRESSION_ONLY)
class BoostClassifier(_Boost, Classifier):
    """Gradient-boosted trees for binary, multiclass or multilabel classification."""

    def decision_function(self, X: Any) -> Floats:
        """The log odds of the second of two classes, or a score for each of several.

        As in `predict`, any class weights, threshold or costs count.
        """
        return self._decision_scores(X)

    def staged_predict(self, X: Any) -> Iterator[NDArray[Any]]:
        """What `predict` would give after each round."""
        return map(self._decide, self.staged_predict_proba(X))

    def staged_predict_proba(self, X: Any) -> Iterator[Floats]:
        """What `predict_proba` would give after each round."""
        X = self._check_predict_input(X)
        return self.model_.staged_predict_proba(X, n_jobs=self.n_jobs)


@without_parameters("class_weight")
class BoostRegressor(_Boost, QuantileRegressor):
    """Gradient-boosted trees for regression, including quantile regression."""


@without_parameters(*_REGRESSION_ONLY, "class_weight")
class BoostRanker(_Boost, Estimator):
    """Gradient-boosted trees for learning to rank the rows of each query."""

    _task = "ranking"
    _task_column = "query"

    def fit(
        self: Self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        eval_set: Sequence[Any] | None = None,
        *,
        query: Any = None,
        **running: Any,
    ) -> Self:
        """`y` is each row's relevance, and `query` a label for each row, in any order.

        An entry of `eval_set` is `(X, y, query)`, `(X, y, query, weight)` or a Dataset.
        """
        return self._fit(X, y, sample_weight, eval_set, running, query)

    def score(
        self, X: Any, y: Any = None, query: Any = None, sample_weight: Any = None
    ) -> float | None:
        """The NDCG of the first ten rows of each query."""
        table = self._dataset(self._check_predict_input(X), y, query, sample_weight)
        return self.model_.evaluate(table, metric="ndcg@10", n_jobs=self.n_jobs)["ndcg@10"]


@without_parameters(*_REGRESSION_ONLY, "class_weight")
class BoostSurvival(_Boost, Estimator):
    """Gradient-boosted trees for survival analysis. A higher prediction means an earlier event."""

    _task = "survival"
    _task_column = "event"

    def fit(
        self: Self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        eval_set: Sequence[Any] | None = None,
        *,
        event: Any = None,
        **running: Any,
    ) -> Self:
        """`y` is each row's duration, and `event` is true where it ended with the event.

        `y` may also be a structured array of a boolean event and a duration. An entry of `eval_set`
        is `(X, y, event)`, `(X, y, event, weight)` or a Dataset.
        """
        return self._fit(X, y, sample_weight, eval_set, running, event)

    def predict_survival(self, X: Any, times: Any) -> Floats:
        """For each row the probability that it has no event up to each of `times`."""
        X = self._check_predict_input(X)
        return self.model_.predict_survival(X, times, n_jobs=self.n_jobs)

    def score(
        self, X: Any, y: Any = None, event: Any = None, sample_weight: Any = None
    ) -> float | None:
        """Harrell's concordance index."""
        table = self._dataset(self._check_predict_input(X), y, event, sample_weight)
        return self.model_.evaluate(table, metric="concordance", n_jobs=self.n_jobs)["concordance"]

    def _dataset(self, X: Any, y: Any, event: Any, weight: Any) -> Dataset:
        fields = y.dtype.names if isinstance(y, np.ndarray) else None
        if (
            event is None
            and fields
            and [y.dtype[name].kind for name in fields].count("b") == 1 == len(fields) - 1
        ):
            y, event = sorted(
                (y[name] for name in fields), key=lambda field: field.dtype.kind == "b"
            )
        return super()._dataset(X, y, event, weight)
