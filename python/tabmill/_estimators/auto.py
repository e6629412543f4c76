"""The automatic run as scikit-learn estimators."""

from collections.abc import Mapping, Sequence
from typing import Any

from .._types import Metric
from .base import Classifier, ImportanceEstimator, QuantileRegressor


class _Auto(ImportanceEstimator):
    # It has no parameters of its own.
    _family = ""
    # A pickle of the first release lacks these attributes.
    independent_rows = False
    max_latency: str | None = None


class AutoClassifier(_Auto, Classifier):
    """A calibrated ensemble for classification. The arguments are those of `tabmill.fit`."""

    def __init__(
        self,
        *,
        effort: str | None = None,
        time_limit: float | str | None = None,
        models: Any = None,
        max_models: int | None = None,
        transparent: bool = False,
        exportable: bool = False,
        max_latency: str | None = None,
        embed: bool | str | None = None,
        params: Mapping[str, object] | None = None,
        metric: Metric = None,
        positive: object = None,
        cost: Mapping[Any, float] | None = None,
        class_weight: str | Mapping[Any, float] | None = None,
        monotone: Mapping[Any, str] | None = None,
        cv: Any = None,
        order_by: str | None = None,
        independent_rows: bool = False,
        group: str | None = None,
        roles: Mapping[str, str] | None = None,
        drop: str | Sequence[str] | None = None,
        verbose: bool | None = None,
        device: str | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.effort = effort
        self.time_limit = time_limit
        self.models = models
        self.max_models = max_models
        self.transparent = transparent
        self.exportable = exportable
        self.max_latency = max_latency
        self.embed = embed
        self.params = params
        self.metric = metric
        self.positive = positive
        self.cost = cost
        self.class_weight = class_weight
        self.monotone = monotone
        self.cv = cv
        self.order_by = order_by
        self.independent_rows = independent_rows
        self.group = group
        self.roles = roles
        self.drop = drop
        self.verbose = verbose
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state


class AutoRegressor(_Auto, QuantileRegressor):
    """An ensemble for regression. The arguments are those of `tabmill.fit`."""

    def __init__(
        self,
        *,
        effort: str | None = None,
        time_limit: float | str | None = None,
        models: Any = None,
        max_models: int | None = None,
        transparent: bool = False,
        exportable: bool = False,
        max_latency: str | None = None,
        embed: bool | str | None = None,
        params: Mapping[str, object] | None = None,
        loss: str | None = None,
        tweedie_power: float | None = None,
        huber_delta: float | None = None,
        quantiles: float | Sequence[float] | None = None,
        metric: Metric = None,
        monotone: Mapping[Any, str] | None = None,
        cv: Any = None,
        order_by: str | None = None,
        independent_rows: bool = False,
        group: str | None = None,
        roles: Mapping[str, str] | None = None,
        drop: str | Sequence[str] | None = None,
        verbose: bool | None = None,
        device: str | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.effort = effort
        self.time_limit = time_limit
        self.models = models
        self.max_models = max_models
        self.transparent = transparent
        self.exportable = exportable
        self.max_latency = max_latency
        self.embed = embed
        self.params = params
        self.loss = loss
        self.tweedie_power = tweedie_power
        self.huber_delta = huber_delta
        self.quantiles = quantiles
        self.metric = metric
        self.monotone = monotone
        self.cv = cv
        self.order_by = order_by
        self.independent_rows = independent_rows
        self.group = group
        self.roles = roles
        self.drop = drop
        self.verbose = verbose
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
