"""Multilayer perceptrons as scikit-learn estimators."""

from typing import Any

from .._types import Metric
from .base import Classifier, ImportanceEstimator, Regressor


class _MLP(ImportanceEstimator):
    _family = "mlp"

    def __init__(
        self,
        *,
        width: int = 128,
        n_layers: int = 2,
        n_members: int = 4,
        n_pieces: int = 24,
        optimizer: str = "adamw",
        learning_rate: float = 0.003,
        weight_decay: float | None = None,
        dropout: float = 0.1,
        input_dropout: float = 0.0,
        batch_size: int | None = None,
        epochs: int | None = None,
        early_stopping: bool = True,
        n_iter_no_change: int | None = None,
        metric: Metric = None,
        cv: int | None = None,
        device: str | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.width = width
        self.n_layers = n_layers
        self.n_members = n_members
        self.n_pieces = n_pieces
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.dropout = dropout
        self.input_dropout = input_dropout
        self.batch_size = batch_size
        self.epochs = epochs
        self.early_stopping = early_stopping
        self.n_iter_no_change = n_iter_no_change
        self.metric = metric
        self.cv = cv
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state


class MLPClassifier(_MLP, Classifier):
    __doc__ = _MLP._docstring(
        "A neural network for binary, multiclass or multilabel classification."
    )


class MLPRegressor(_MLP, Regressor):
    __doc__ = _MLP._docstring("A neural network for regression, with one target or several.")
