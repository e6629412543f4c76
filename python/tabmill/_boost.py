"""Boosted trees as scikit-learn estimators."""

import json
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from . import _native
from ._estimator import OPTIONS_OF_FIT, Classifier, Estimator, Regressor


class _Boost(Estimator):
    _family = "boost"

    def __init__(
        self,
        *,
        n_estimators: int | None = None,
        learning_rate: float | None = None,
        growth: str = "leafwise",
        max_leaf_nodes: int | None = None,
        max_depth: int | None = None,
        max_bins: int = 255,
        min_samples_leaf: int | None = None,
        l2_regularization: float = 1.0,
        subsample: float = 1.0,
        max_features: float = 1.0,
        interaction_cst: Sequence[Sequence[str | int]] | None = None,
        categorical: str = "auto",
        early_stopping: bool = True,
        n_iter_no_change: int = 50,
        loss: str | None = None,
        tweedie_power: float | None = None,
        monotone: Mapping[Any, str] | None = None,
        device: str | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.growth = growth
        self.max_leaf_nodes = max_leaf_nodes
        self.max_depth = max_depth
        self.max_bins = max_bins
        self.min_samples_leaf = min_samples_leaf
        self.l2_regularization = l2_regularization
        self.subsample = subsample
        self.max_features = max_features
        self.interaction_cst = interaction_cst
        self.categorical = categorical
        self.early_stopping = early_stopping
        self.n_iter_no_change = n_iter_no_change
        self.loss = loss
        self.tweedie_power = tweedie_power
        self.monotone = monotone
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state

    @property
    def n_iter_(self) -> int:
        """The rounds in the fitted model."""
        return int(self.model_.leaderboard[0]["params"]["n_estimators"])


def _documented(summary: str) -> str:
    """A docstring from the engine's own declaration of the parameters."""
    declared = [p for p in json.loads(_native.parameters()) if p["family"] == _Boost._family]
    entries = [
        f"{p['name']} : {p['allowed']}, default={p['default']!r}\n"
        + textwrap.indent(textwrap.fill(p["description"], 90), "    ")
        for p in declared
    ]
    shared = f"{', '.join(OPTIONS_OF_FIT)}\n    As for `tabmill.fit`."
    return "\n".join([summary, "", "Parameters", "----------", *entries, shared])


class BoostClassifier(_Boost, Classifier):
    __doc__ = _documented("Gradient-boosted trees for two or more classes.")


class BoostRegressor(_Boost, Regressor):
    __doc__ = _documented("Gradient-boosted trees for a number, a count or an amount.")
