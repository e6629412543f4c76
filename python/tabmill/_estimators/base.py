"""The base classes of the scikit-learn estimators."""

from __future__ import annotations

import inspect
import json
import numbers
import textwrap
import warnings
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar, cast

import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d

from .. import _native
from .._data.cells import plain_cell
from .._data.interop import is_on_cuda, is_sparse, library, on_device_of
from .._data.tables import is_frame, labels_of
from .._dataset import Dataset
from .._errors import DataError, ParameterError, TabmillWarning
from .._fit import fit
from .._model import Model
from .._types import Floats
from .validation import are_strings, as_column, as_data_errors, string_labels, validate_table

Self = TypeVar("Self", bound="Estimator")
EstimatorClass = TypeVar("EstimatorClass", bound="type[Estimator]")


class Estimator(BaseEstimator):
    """One family's learner. Arguments of `__init__` are its parameters, or options of `fit`."""

    _family: ClassVar[str]
    _task: ClassVar[str]
    device: str | None
    n_jobs: int | None
    random_state: Any
    model_: Model

    # The column that the task needs besides the target, such as "query".
    _task_column: ClassVar[str | None] = None

    @classmethod
    def _declared_parameters(cls) -> list[dict[str, Any]]:
        return [
            parameter
            for parameter in json.loads(_native.parameters())
            if parameter["family"] == cls._family
        ]

    @classmethod
    def _docstring(cls, summary: str) -> str:
        """Builds a docstring from the engine's declaration of the parameters."""
        entries = {
            parameter["name"]: "{name} : {allowed}, default={default!r}\n".format(**parameter)
            + textwrap.indent(textwrap.fill(parameter["description"], 90), "    ")
            for parameter in cls._declared_parameters()
        }
        others = ", ".join(name for name in cls._get_param_names() if name not in entries)
        shared = f"{others}\n    As for `tabmill.fit`, or else as in scikit-learn."
        return "\n".join([summary, "", "Parameters", "----------", *entries.values(), shared])

    def fit(
        self: Self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        eval_set: Sequence[Any] | None = None,
        **running: Any,
    ) -> Self:
        """Trains on `X`, which may be a `Dataset` that has the target.

        `eval_set` replaces the held-out rows: a list of `(X, y)`, `(X, y, weight)` or Datasets, of
        which the last is used for early stopping. `callbacks`, `checkpoint` and `init_model` are as
        for `tabmill.fit`.
        """
        return self._fit(X, y, sample_weight, eval_set, running, None)

    def _arguments(self) -> dict[str, Any] | None:
        """The parameters and the options of the next fit; None if there is nothing to do."""
        return self._parameter_values()

    @classmethod
    def _parameter_names(cls) -> list[str]:
        """Names the arguments of tabmill's class, from which a user's subclass may differ."""
        public_class: Any = next(
            base for base in cls.__mro__ if base.__module__.split(".")[0] == "tabmill"
        )
        return list(public_class._get_param_names())

    def _parameter_values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._parameter_names()}

    def _fit(
        self: Self,
        X: Any,
        y: Any,
        weight: Any,
        eval_set: Any,
        running: dict[str, Any],
        task_column: Any,
    ) -> Self:
        if unknown := sorted(set(running) - {"callbacks", "checkpoint", "init_model"}):
            raise TypeError(f"{type(self).__name__}.fit takes no argument {unknown[0]!r}")
        if y is None and not (isinstance(X, Dataset) and "y" in X._uses):
            raise DataError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        if (options := self._arguments()) is None:
            return self
        X = self._as_table(X)
        y = None if y is None else self._as_target(y)
        if isinstance(weight, numbers.Real) and y is not None:
            weight = np.full(len(y), weight)
        dataset = self._dataset(X, y, task_column, weight)
        params = {
            f"{self._family}.{parameter['name']}": options.pop(parameter["name"])
            for parameter in self._declared_parameters()
        }
        params = params | options.pop("params", {}) if params else options.pop("params")
        valid = self._as_valid(eval_set)
        options = {"models": self._family} | options | running
        self.model_ = fit(dataset, task=self._task, valid=valid, params=params, **options)
        labels: Any = labels_of(X) if is_frame(X) else dataset.feature_names
        self.n_features_in_ = len(self.model_._native.names(False))
        self.__dict__.pop("feature_names_in_", None)
        if labels is not None and are_strings(labels):
            self.feature_names_in_ = np.array(labels, dtype=object)
        self._set_fitted_attributes(y)
        return self

    def _set_fitted_attributes(self, y: Any) -> None:
        """Sets a subclass's fitted attributes from `model_`."""

    def _as_table(self, X: Any) -> Any:
        return validate_table(X)

    def _as_target(self, y: Any) -> Any:
        y = y if is_frame(y) else as_column(y)
        if getattr(y, "ndim", 1) == 1 or (y.ndim == 2 and y.shape[1] > 1):
            return y
        if isinstance(y, np.ma.MaskedArray) and y.shape[1:] == (1,):
            return y[:, 0]
        with as_data_errors():
            return column_or_1d(y, warn=True)

    def _dataset(self, X: Any, y: Any, task_column: Any, weight: Any) -> Dataset:
        columns = {"weight": weight, self._task_column or "": task_column}
        arguments: dict[str, Any] = {
            use: values if isinstance(values, str) else as_column(values)
            for use, values in columns.items()
            if values is not None
        }
        dataset = Dataset(X, y, **arguments)
        if self._task_column and y is not None and self._task_column not in dataset._uses:
            raise ParameterError(
                f"{type(self).__name__} needs each row's {self._task_column}. Give "
                f"{self._task_column}=, or in eval_set (X, y, {self._task_column}). "
                "In a scikit-learn search, turn on metadata routing and request it for fit "
                "and score"
            )
        return dataset

    def _as_valid(self, eval_set: Any) -> list[Dataset]:
        names = ["X", "y", *filter(None, [self._task_column]), "weight"]

        def as_dataset(entry: Any) -> Dataset:
            if isinstance(entry, Dataset):
                return entry
            if not isinstance(entry, list | tuple) or not 2 <= len(entry) <= len(names):
                raise ParameterError(
                    f"eval_set must be a list of tuples. Give eval_set=[({', '.join(names[:-1])})]"
                )
            arguments = dict(zip(names, entry, strict=False))
            X = self._as_table(arguments["X"])
            y = self._as_target(arguments["y"])
            return self._dataset(
                X, y, arguments.get(self._task_column or ""), arguments.get("weight")
            )

        is_list = isinstance(eval_set, list | tuple)
        return (
            [] if eval_set is None else list(map(as_dataset, eval_set if is_list else [eval_set]))
        )

    def predict(self, X: Any) -> NDArray[Any]:
        """The predicted value of each row, or one for each of several outputs."""
        table = self._check_predict_input(X, answer_on_device=True)
        return self._model_for(X).predict(table, n_jobs=self.n_jobs)

    def _model_for(self, X: Any) -> Model:
        """An estimator that was given CUDA predicts an array that is there on its device."""
        uses_cuda = str(self.device).startswith(("cuda", "gpu"))
        return self.model_._copy_beside(X) if uses_cuda and is_on_cuda(X) else self.model_

    def _check_predict_input(self, X: Any, answer_on_device: bool = False) -> Any:
        """Checks that the estimator is fitted and that `X` has its columns, and converts `X`."""
        if not hasattr(self, "model_"):
            check_is_fitted(self)
        X = self._as_table(X)
        labels = None if hasattr(self, "feature_names_in_") else string_labels(X)
        is_matrix = (isinstance(X, np.ndarray) and X.ndim == 2) or is_sparse(X)
        width = len(labels) if labels else X.shape[1] if is_matrix else None
        if width not in (None, self.n_features_in_):
            raise DataError(
                f"X has {width} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. Give the columns that fit had"
            )
        if labels:
            message = "X has column names, but fit had none, so columns are matched by position"
            warnings.warn(TabmillWarning(message), stacklevel=3)
            return Dataset(X, feature_names=self.model_._native.names(False))
        # A model always answers a `Dataset` with NumPy's arrays.
        needs_numpy = is_on_cuda(X) and not (answer_on_device and _follows_input(X))
        return Dataset(X) if needs_numpy else X

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


def _follows_input(X: Any) -> bool:
    """Whether `X` is on a CUDA device, and scikit-learn's tools take answers that are there too."""
    return is_on_cuda(X) and bool(get_config()["array_api_dispatch"])


def without_parameters(*names: str) -> Callable[[EstimatorClass], EstimatorClass]:
    """Removes from an estimator class the family's arguments that do not apply to its task."""

    def decorate(cls: EstimatorClass) -> EstimatorClass:
        family_init = cls.__init__
        signature = inspect.signature(family_init)
        kept = signature.replace(
            parameters=[
                parameter
                for parameter in signature.parameters.values()
                if parameter.name not in names
            ]
        )

        def __init__(self: Estimator, **arguments: Any) -> None:
            if unknown := sorted(set(arguments) - set(kept.parameters)):
                raise TypeError(f"{cls.__name__} takes no argument {unknown[0]!r}")
            family_init(self, **arguments)
            for name in names:
                delattr(self, name)

        __init__.__qualname__ = f"{cls.__name__}.__init__"
        __init__.__signature__ = kept  # type: ignore[attr-defined]
        cls.__init__ = __init__  # type: ignore[method-assign, assignment]
        cls.__doc__ = cls._docstring(cls.__doc__ or "")
        return cls

    return decorate


class ImportanceEstimator(Estimator):
    @property
    def feature_importances_(self) -> Floats:
        """Feature importances as fractions: for trees, of the total gain of all splits."""
        importances = self.model_.explain().importance
        return np.array([importances.get(name, 0.0) for name in self.model_._native.names(False)])


class TreeEstimator(ImportanceEstimator):
    def apply(self, X: Any) -> NDArray[np.uint32]:
        """For each row and tree, the index of the leaf that the row reaches."""
        X = self._check_predict_input(X)
        return self.model_.predict_leaves(X, n_jobs=self.n_jobs)


class Classifier(ClassifierMixin, Estimator):
    # Two classes make it binary, and several columns multilabel.
    _task = "multiclass"

    def predict(self, X: Any) -> NDArray[Any]:
        """Each row's class, after any threshold, costs or class weights; or each label's 0 or 1."""
        table = self._check_predict_input(X, answer_on_device=True)
        model = self._model_for(X)
        if _follows_input(table) and isinstance(self._class_factors(), float):
            return model.predict(table, n_jobs=self.n_jobs)
        table = Dataset(table) if is_on_cuda(table) else table
        return self._decide(model.predict_proba(table, n_jobs=self.n_jobs))

    def _decide(self, probabilities: Floats) -> NDArray[Any]:
        if self.model_.task == "multilabel":
            return (probabilities > 0.5).astype(self._label_type)
        return self.classes_[self.model_._class_indices(probabilities * self._class_factors())]

    def _class_factors(self) -> Any:
        """Gives the class weights of a stored model whose decision rule does not include them."""
        decision = self.model_._facts["decision"]
        weights = self.model_._facts["class_weights"]
        is_separate = weights and decision["threshold"] is None and not decision["costs"]
        return np.array(weights) if is_separate else 1.0

    def _decision_scores(self, X: Any) -> Floats:
        """Shifts raw scores so that the sign, or the largest score, gives the predicted class."""
        table = self._check_predict_input(X)
        scores = self._shift_scores(self._model_for(X).predict_raw(table, n_jobs=self.n_jobs))
        return cast(Floats, on_device_of(X, scores)) if _follows_input(X) else scores

    def _shift_scores(self, raw: Floats) -> Floats:
        decision = self.model_._facts["decision"]
        if self.model_.task == "multilabel":
            return raw
        costs = (decision["costs"] or np.ones(len(self.classes_))) * np.array(self._class_factors())
        if (threshold := decision["threshold"]) is not None:
            costs = np.array([threshold, 1 - threshold])[:: -1 if decision["positive"] == 0 else 1]
        if raw.ndim > 1:
            return np.asarray(raw + np.log(costs))
        sign = -1 if decision.get("scores_first_class") else 1
        return np.asarray(sign * raw + np.log(costs[1] / costs[0]))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def predict_proba(self, X: Any) -> Floats:
        """For each row the probability of each of `classes_`."""
        table = self._check_predict_input(X, answer_on_device=True)
        return self._model_for(X).predict_proba(table, n_jobs=self.n_jobs)

    def _as_target(self, y: Any) -> Any:
        y = super()._as_target(y)
        is_float = isinstance(getattr(y, "dtype", None), np.dtype) and y.dtype.kind == "f"
        if is_float and not is_sparse(y) and (np.modf(np.asarray(y))[0] ** 2 > 0).any():
            raise DataError(
                "Unknown label type: continuous. The target has fractions, so use a regressor, "
                "or give the classes as whole numbers or text"
            )
        return y

    def _set_fitted_attributes(self, y: Any) -> None:
        dtype = getattr(y, "dtype", None)
        is_plain = isinstance(dtype, np.dtype) and dtype.kind in "biufUS"
        if self.model_.task == "multilabel":
            # Pickles store this attribute by name.
            self._label_type = np.dtype(dtype if is_plain and y.dtype.kind not in "US" else int)
            self.classes_: NDArray[Any] = np.arange(len(self.model_.outputs))
            return
        self.classes_ = np.asarray(self.model_.classes, dtype if is_plain else None)
        if self.classes_.dtype == object and library(y) in ("numpy", "pandas"):
            # The model stores labels such as intervals and bytes as text, so restore the objects.
            distinct = y.unique() if hasattr(y, "unique") else dict.fromkeys(y.tolist())
            originals = {plain_cell(label, "y", 0): label for label in distinct}
            self.classes_[:] = [originals.get(label, label) for label in self.classes_]


class Regressor(RegressorMixin, Estimator):
    _task = "regression"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class QuantileRegressor(Regressor):
    quantiles: float | Sequence[float] | None

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², or for quantiles the mean fraction of the pinball loss that is explained."""
        levels = np.ravel([] if self.quantiles is None else self.quantiles)
        if not len(levels):
            return float(super().score(X, y, sample_weight))
        from sklearn.metrics import d2_pinball_score

        columns = self.predict(X).reshape(-1, len(levels)).T
        scores = [
            d2_pinball_score(y, predicted, sample_weight=sample_weight, alpha=level)
            for level, predicted in zip(levels, columns, strict=True)
        ]
        return float(np.mean(scores))
