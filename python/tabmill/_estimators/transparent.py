"""The transparent families as scikit-learn estimators."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import DataError
from .._types import Metric
from .base import Classifier, ImportanceEstimator, Regressor, without_parameters


class _Transparent(ImportanceEstimator):
    @property
    def terms_(self) -> list[dict[str, Any]]:
        """The whole model as rows of a table."""
        return self.model_.explain().terms


class _GLM(_Transparent):
    _family = "glm"

    def __init__(
        self,
        *,
        alpha: float = 0.0,
        choose_alpha: bool = False,
        l1_ratio: float = 0.5,
        standardize: bool = True,
        reference: Mapping[str, object] | None = None,
        interactions: Sequence[Sequence[str | int]] | None = None,
        held_out_score: bool = True,
        loss: str | None = None,
        tweedie_power: float | None = None,
        monotone: Mapping[Any, str] | None = None,
        metric: Metric = None,
        cv: int | None = None,
        device: str | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.alpha = alpha
        self.choose_alpha = choose_alpha
        self.l1_ratio = l1_ratio
        self.standardize = standardize
        self.reference = reference
        self.interactions = interactions
        self.held_out_score = held_out_score
        self.loss = loss
        self.tweedie_power = tweedie_power
        self.monotone = monotone
        self.metric = metric
        self.cv = cv
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _coefficients(self) -> NDArray[np.float64]:
        """For each output, the intercept and then each other line of `terms_`."""
        coefficients = np.array([term["coefficient"] for term in self.terms_])
        table = coefficients.reshape(-1, len(self.model_.outputs)).T
        return table if self._task != "regression" or len(table) > 1 else table[0]

    @property
    def coef_(self) -> NDArray[np.float64]:
        """In the order of `terms_`: one for each numeric column with no missing values."""
        return self._coefficients()[..., 1:]

    @property
    def intercept_(self) -> Any:
        """One for each row of `coef_`."""
        return self._coefficients().T[0]


@without_parameters("tweedie_power")
class GLMClassifier(_GLM, Classifier):
    """A linear model for binary, multiclass or multilabel classification."""


class GLMRegressor(_GLM, Regressor):
    __doc__ = _GLM._docstring("A linear model for regression, including counts and amounts.")


class _Scorecard(_Transparent):
    _family = "scorecard"

    def __init__(
        self,
        *,
        base_points: int = 600,
        base_odds: float = 50.0,
        points_to_double: int = 20,
        max_bins: int = 8,
        min_bin_share: float = 0.03,
        max_columns: int = 50,
        held_out_score: bool = True,
        positive: object = None,
        monotone: Mapping[Any, str] | None = None,
        metric: Metric = None,
        cv: int | None = None,
        device: str | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.base_points = base_points
        self.base_odds = base_odds
        self.points_to_double = points_to_double
        self.max_bins = max_bins
        self.min_bin_share = min_bin_share
        self.max_columns = max_columns
        self.held_out_score = held_out_score
        self.positive = positive
        self.monotone = monotone
        self.metric = metric
        self.cv = cv
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state


class ScorecardClassifier(_Scorecard, Classifier):
    __doc__ = _Scorecard._docstring(
        "A scorecard for binary classification: whole points for each bin of each column."
    )

    def predict_points(self, X: Any) -> NDArray[np.int64]:
        """Each row's points. More make the positive class less likely."""
        X = self._check_predict_input(X)
        return self.model_.predict_points(X, n_jobs=self.n_jobs)

    def _as_target(self, y: Any) -> Any:
        y = super()._as_target(y)
        if isinstance(y, np.ndarray) and y.dtype.kind in "iuU" and len(np.unique(y)) > 2:
            raise DataError("Only binary classification is supported. Use AdditiveClassifier")
        return y

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = tags.classifier_tags.multi_label = False
        return tags


class _RuleFit(_Transparent):
    _family = "rulefit"

    def __init__(
        self,
        *,
        max_terms: int = 50,
        max_depth: int = 3,
        n_estimators: int | None = None,
        linear_terms: bool = True,
        alpha: float | None = None,
        held_out_score: bool = True,
        loss: str | None = None,
        tweedie_power: float | None = None,
        monotone: Mapping[Any, str] | None = None,
        metric: Metric = None,
        cv: int | None = None,
        device: str | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.max_terms = max_terms
        self.max_depth = max_depth
        self.n_estimators = n_estimators
        self.linear_terms = linear_terms
        self.alpha = alpha
        self.held_out_score = held_out_score
        self.loss = loss
        self.tweedie_power = tweedie_power
        self.monotone = monotone
        self.metric = metric
        self.cv = cv
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state


@without_parameters("tweedie_power")
class RuleFitClassifier(_RuleFit, Classifier):
    """A few weighted rules for binary, multiclass or multilabel classification."""


class RuleFitRegressor(_RuleFit, Regressor):
    __doc__ = _RuleFit._docstring(
        "A few weighted rules for regression, including counts and amounts."
    )


class _Additive(_Transparent):
    _family = "additive"

    def __init__(
        self,
        *,
        learning_rate: float = 0.08,
        max_bins: int = 255,
        n_pairs: int | None = None,
        max_pair_bins: int = 32,
        n_bags: int | None = None,
        l2_regularization: float = 5.0,
        smoothing_rounds: int = 100,
        max_rounds: int = 2000,
        n_iter_no_change: int = 30,
        loss: str | None = None,
        tweedie_power: float | None = None,
        monotone: Mapping[Any, str] | None = None,
        metric: Metric = None,
        cv: int | None = None,
        device: str | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.learning_rate = learning_rate
        self.max_bins = max_bins
        self.n_pairs = n_pairs
        self.max_pair_bins = max_pair_bins
        self.n_bags = n_bags
        self.l2_regularization = l2_regularization
        self.smoothing_rounds = smoothing_rounds
        self.max_rounds = max_rounds
        self.n_iter_no_change = n_iter_no_change
        self.loss = loss
        self.tweedie_power = tweedie_power
        self.monotone = monotone
        self.metric = metric
        self.cv = cv
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state


@without_parameters("tweedie_power")
class AdditiveClassifier(_Additive, Classifier):
    """An additive model (GAM) for binary, multiclass or multilabel classification."""


class AdditiveRegressor(_Additive, Regressor):
    __doc__ = _Additive._docstring(
        "An additive model (GAM) for regression, including counts and amounts."
    )
