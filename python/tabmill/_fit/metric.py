"""A metric that is a function or a scikit-learn scorer, in the form that the engine calls."""

import inspect
import json
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._errors import ParameterError
from .._types import Floats

# A scorer takes an estimator, X and y.
_SCORER_ARGUMENTS = 3
_SCORER_HINT = (
    "A scorer gets the labels as the table has them. To name the positive one, give "
    "sklearn.metrics.make_scorer(function, pos_label=label)"
)
_FUNCTION_HINT = (
    "A function takes (y_true, y_pred), with probabilities for classes, and returns a number. "
    "For a metric of predicted labels, give sklearn.metrics.make_scorer(function)"
)


class ScoredRows(NamedTuple):
    """What the engine passes. The arrays are flat."""

    rows: int
    targets: Floats
    responses: Floats
    predicted_classes: NDArray[np.uintp]
    weights: Floats | None
    # As JSON.
    classes: str
    positive: int

    def by_row(self, flat: Floats) -> Floats:
        return flat if len(flat) == self.rows else flat.reshape(self.rows, -1)


class _Regressor:
    """What a scorer takes for a fitted estimator. It returns the predictions that it was given."""

    _estimator_type = "regressor"

    def __init__(self, scored: ScoredRows) -> None:
        self._scored = scored

    def __sklearn_tags__(self) -> SimpleNamespace:
        return SimpleNamespace(estimator_type=self._estimator_type)

    def predict(self, X: object) -> NDArray[Any]:
        return self._scored.by_row(self._scored.responses)


class _Classifier(_Regressor):
    _estimator_type = "classifier"

    def __init__(self, scored: ScoredRows) -> None:
        super().__init__(scored)
        self.classes_ = np.array(json.loads(scored.classes))

    def predict(self, X: object) -> NDArray[Any]:
        return np.asarray(self.classes_[self._scored.predicted_classes])

    def predict_proba(self, X: object) -> Floats:
        return self._scored.by_row(self._scored.responses)


def _scorer_arguments(scored: ScoredRows) -> tuple[object, ...]:
    no_features = np.empty((scored.rows, 0))
    if not len(scored.predicted_classes):
        return _Regressor(scored), no_features, scored.by_row(scored.targets)
    classifier = _Classifier(scored)
    return classifier, no_features, classifier.classes_[scored.targets.astype(int)]


def _function_arguments(scored: ScoredRows) -> tuple[object, ...]:
    responses = scored.by_row(scored.responses)
    if not len(scored.predicted_classes):
        return scored.by_row(scored.targets), responses
    if responses.shape[1] > 2:
        return scored.targets.astype(int), responses
    return (scored.targets == scored.positive).astype(int), responses[:, scored.positive]


def wrap_metric(metric: Callable[..., Any]) -> Callable[..., float]:
    parameters = inspect.signature(metric).parameters.values()
    positional = [
        parameter
        for parameter in parameters
        if parameter.default is parameter.empty
        and parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        and parameter.name != "sample_weight"
    ]
    is_scorer = len(positional) == _SCORER_ARGUMENTS
    names_weights = any(parameter.name == "sample_weight" for parameter in parameters)
    takes_weights = names_weights or any(p.kind == p.VAR_KEYWORD for p in parameters)

    def call(*fields: Any) -> float:
        scored = ScoredRows(*fields)
        if scored.weights is not None and not takes_weights:
            raise ParameterError(
                "the rows have weights, and the metric does not take them. "
                "Give it the parameter sample_weight"
            )
        has_weights = names_weights or scored.weights is not None
        keywords = {"sample_weight": scored.weights} if has_weights else {}
        arguments = _scorer_arguments(scored) if is_scorer else _function_arguments(scored)
        try:
            return float(metric(*arguments, **keywords))
        except (TypeError, ValueError) as error:
            hint = _SCORER_HINT if is_scorer else _FUNCTION_HINT
            raise ParameterError(f"the metric failed: {error}. {hint}") from error

    return call
