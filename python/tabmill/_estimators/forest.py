"""Random and extra-random forests as scikit-learn estimators."""

from collections.abc import Mapping, Sequence
from typing import Any

from .._types import Metric
from .base import Classifier, Regressor, TreeEstimator


class _Forest(TreeEstimator):
    _family = "forest"

    def __init__(
        self,
        *,
        n_estimators: int = 200,
        extra_trees: bool = False,
        max_leaf_nodes: int | None = None,
        max_depth: int | None = None,
        max_bins: int = 255,
        min_samples_leaf: int | None = None,
        subsample: float | None = None,
        max_features: float = 0.5,
        interaction_cst: Sequence[Sequence[str | int]] | None = None,
        categorical: str = "auto",
        held_out_score: bool = True,
        monotone: Mapping[Any, str] | None = None,
        metric: Metric = None,
        cv: int | None = None,
        device: str | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_estimators = n_estimators
        self.extra_trees = extra_trees
        self.max_leaf_nodes = max_leaf_nodes
        self.max_depth = max_depth
        self.max_bins = max_bins
        self.min_samples_leaf = min_samples_leaf
        self.subsample = subsample
        self.max_features = max_features
        self.interaction_cst = interaction_cst
        self.categorical = categorical
        self.held_out_score = held_out_score
        self.monotone = monotone
        self.metric = metric
        self.cv = cv
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state


class ForestClassifier(_Forest, Classifier):
    __doc__ = _Forest._docstring(
        "A random forest for binary, multiclass or multilabel classification."
    )


class ForestRegressor(_Forest, Regressor):
    __doc__ = _Forest._docstring("A random forest for regression, with one target or several.")
