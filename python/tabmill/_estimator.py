"""What the scikit-learn estimators of every family share."""

from __future__ import annotations

import inspect
import json
import numbers
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._cells import plain_cell
from ._dataset import Dataset
from ._errors import DataError, DataTypeError, ParameterError, TabmillWarning
from ._fit import fit
from ._foreign import is_sparse, library
from ._model import Floats, Model
from ._parts import offers_cells
from ._tables import is_frame, labels_of

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d
except ImportError as error:
    raise ImportError(
        "tabmill's estimators need scikit-learn: pip install 'tabmill[sklearn]'. "
        "tabmill.fit works without it"
    ) from error

Self = TypeVar("Self", bound="Estimator")
Kind = TypeVar("Kind", bound="type[Estimator]")


class Estimator(BaseEstimator):
    """One family's learner. Arguments of `__init__` are its parameters, or options of `fit`."""

    _family: ClassVar[str]
    _task: ClassVar[str]
    device: str | None
    n_jobs: int | None
    random_state: Any
    model_: Model

    # The column besides the target that its task needs.
    _further: ClassVar[str | None] = None

    @classmethod
    def _declared(cls) -> list[dict[str, Any]]:
        return [p for p in json.loads(_native.parameters()) if p["family"] == cls._family]

    @classmethod
    def _documented(cls, summary: str) -> str:
        """A docstring from the engine's own declaration of the parameters."""
        entries = {
            p["name"]: f"{p['name']} : {p['allowed']}, default={p['default']!r}\n"
            + textwrap.indent(textwrap.fill(p["description"], 90), "    ")
            for p in cls._declared()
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
        which the last decides when to stop. `callbacks`, `checkpoint` and `init_model` are as for
        `tabmill.fit`.
        """
        return self._fit(X, y, sample_weight, eval_set, running, None)

    def _arguments(self) -> dict[str, Any] | None:
        """The parameters and the options of the next fit; None if there is nothing to do."""
        return self._given()

    @classmethod
    def _names(cls) -> list[str]:
        """The arguments of our own class, from which those of a user's subclass may differ."""
        ours: Any = next(own for own in cls.__mro__ if own.__module__.split(".")[0] == __package__)
        return list(ours._get_param_names())

    def _given(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._names()}

    def _fit(
        self: Self,
        X: Any,
        y: Any,
        weight: Any,
        eval_set: Any,
        running: dict[str, Any],
        further: Any,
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
        dataset = self._dataset(X, y, further, weight)
        params = {f"{self._family}.{p['name']}": options.pop(p["name"]) for p in self._declared()}
        params = params | options.pop("params", {}) if params else options.pop("params")
        valid = self._as_valid(eval_set)
        options = {"models": self._family} | options | running
        self.model_ = fit(dataset, task=self._task, valid=valid, params=params, **options)
        labels: Any = labels_of(X) if is_frame(X) else dataset.feature_names
        self.n_features_in_ = len(self.model_._native.names(False))
        self.__dict__.pop("feature_names_in_", None)
        if labels is not None and _are_names(labels):
            self.feature_names_in_ = np.array(labels, dtype=object)
        self._fitted(y)
        return self

    def _fitted(self, y: Any) -> None:
        """Sets further attributes from `model_`."""

    def _as_table(self, X: Any) -> Any:
        return _as_table(X)

    def _as_target(self, y: Any) -> Any:
        y = y if is_frame(y) else _as_column(y)
        if getattr(y, "ndim", 1) == 1 or (y.ndim == 2 and y.shape[1] > 1):
            return y
        if isinstance(y, np.ma.MaskedArray) and y.shape[1:] == (1,):
            return y[:, 0]
        with _as_data_errors():
            return column_or_1d(y, warn=True)

    def _dataset(self, X: Any, y: Any, further: Any, weight: Any) -> Dataset:
        columns = {"weight": weight, self._further or "": further}
        given: dict[str, Any] = {
            use: own if isinstance(own, str) else _as_column(own)
            for use, own in columns.items()
            if own is not None
        }
        dataset = Dataset(X, y, **given)
        if self._further and y is not None and self._further not in dataset._uses:
            raise ParameterError(
                f"{type(self).__name__} needs each row's {self._further}. Give "
                f"{self._further}=, or in eval_set (X, y, {self._further}). In a scikit-learn "
                f"search, turn on metadata routing and request it for fit and score"
            )
        return dataset

    def _as_valid(self, eval_set: Any) -> list[Dataset]:
        names = ["X", "y", *filter(None, [self._further]), "weight"]

        def as_dataset(entry: Any) -> Dataset:
            if isinstance(entry, Dataset):
                return entry
            if not isinstance(entry, list | tuple) or not 2 <= len(entry) <= len(names):
                raise ParameterError(
                    f"eval_set must be a list of tuples. Give eval_set=[({', '.join(names[:-1])})]"
                )
            given = dict(zip(names, entry, strict=False))
            X, y = self._as_table(given["X"]), self._as_target(given["y"])
            return self._dataset(X, y, given.get(self._further or ""), given.get("weight"))

        is_list = isinstance(eval_set, list | tuple)
        return (
            [] if eval_set is None else list(map(as_dataset, eval_set if is_list else [eval_set]))
        )

    def predict(self, X: Any) -> NDArray[Any]:
        """The value of each row, or one for each of several outputs."""
        X = self._to_predict(X)
        return self.model_.predict(X, n_jobs=self.n_jobs)

    def _to_predict(self, X: Any) -> Any:
        if not hasattr(self, "model_"):
            check_is_fitted(self)
        X = self._as_table(X)
        labels = None if hasattr(self, "feature_names_in_") else _names_of(X)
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
        return X

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


def without(*names: str) -> Callable[[Kind], Kind]:
    """Takes from an estimator the arguments of its family that its task has no use for."""

    def narrowed(kind: Kind) -> Kind:
        shared = kind.__init__
        whole = inspect.signature(shared)
        kept = whole.replace(
            parameters=[p for p in whole.parameters.values() if p.name not in names]
        )

        def __init__(self: Estimator, **given: Any) -> None:
            if unknown := sorted(set(given) - set(kept.parameters)):
                raise TypeError(f"{kind.__name__} takes no argument {unknown[0]!r}")
            shared(self, **given)
            for name in names:
                delattr(self, name)

        __init__.__qualname__ = f"{kind.__name__}.__init__"
        __init__.__signature__ = kept  # type: ignore[attr-defined]
        kind.__init__ = __init__  # type: ignore[method-assign, assignment]
        kind.__doc__ = kind._documented(kind.__doc__ or "")
        return kind

    return narrowed


class WithImportances(Estimator):
    @property
    def feature_importances_(self) -> Floats:
        """Each column's share of what was learned: for trees, of the gain of all splits."""
        shares = self.model_.explain().importance
        return np.array([shares.get(name, 0.0) for name in self.model_._native.names(False)])


class Trees(WithImportances):
    def apply(self, X: Any) -> NDArray[np.uint32]:
        """For each row and tree, the node that it ends in."""
        X = self._to_predict(X)
        return self.model_.predict_leaves(X, n_jobs=self.n_jobs)


class Classifier(ClassifierMixin, Estimator):
    # Two classes make it binary, and several columns multilabel.
    _task = "multiclass"

    def predict(self, X: Any) -> NDArray[Any]:
        """Each row's class, after any threshold, costs or class weights; or each label's 0 or 1."""
        return self._decided(self.predict_proba(X))

    def _decided(self, probabilities: Floats) -> NDArray[Any]:
        if self.model_.task == "multilabel":
            return (probabilities > 0.5).astype(self._label_type)
        return self.classes_[self.model_._positions(probabilities * self._class_factors())]

    def _class_factors(self) -> Any:
        """A pickle may hold a model whose class weights are not part of its decision."""
        decision, weights = self.model_._facts["decision"], self.model_._facts["class_weights"]
        is_apart = weights and decision["threshold"] is None and not decision["costs"]
        return np.array(weights) if is_apart else 1.0

    def _decision_scores(self, X: Any) -> Floats:
        """Raw scores, moved so that the sign or the greatest one is the predicted class."""
        X = self._to_predict(X)
        model, decision = self.model_, self.model_._facts["decision"]
        raw = model.predict_raw(X, n_jobs=self.n_jobs)
        if model.task == "multilabel":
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
        X = self._to_predict(X)
        return self.model_.predict_proba(X, n_jobs=self.n_jobs)

    def _as_target(self, y: Any) -> Any:
        y = super()._as_target(y)
        is_float = isinstance(getattr(y, "dtype", None), np.dtype) and y.dtype.kind == "f"
        if is_float and not is_sparse(y) and (np.modf(np.asarray(y))[0] ** 2 > 0).any():
            raise DataError(
                "Unknown label type: continuous. The target has fractions, so use a regressor, "
                "or give the classes as whole numbers or text"
            )
        return y

    def _fitted(self, y: Any) -> None:
        dtype = getattr(y, "dtype", None)
        is_plain = isinstance(dtype, np.dtype) and dtype.kind in "biufUS"
        if self.model_.task == "multilabel":
            self._label_type = np.dtype(dtype if is_plain and y.dtype.kind not in "US" else int)
            self.classes_: NDArray[Any] = np.arange(len(self.model_.outputs))
            return
        self.classes_ = np.asarray(self.model_.classes, dtype if is_plain else None)
        if self.classes_.dtype == object and library(y) in ("numpy", "pandas"):
            # The model has labels such as intervals and bytes as their text.
            distinct = y.unique() if hasattr(y, "unique") else dict.fromkeys(y.tolist())
            own = {plain_cell(label, "y", 0): label for label in distinct}
            self.classes_[:] = [own.get(label, label) for label in self.classes_]


class Regressor(RegressorMixin, Estimator):
    _task = "regression"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class QuantileRegressor(Regressor):
    quantiles: float | Sequence[float] | None

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², or for quantiles the mean share of the pinball loss that is explained."""
        levels = np.ravel([] if self.quantiles is None else self.quantiles)
        if not len(levels):
            return float(super().score(X, y, sample_weight))
        from sklearn.metrics import d2_pinball_score

        columns = self.predict(X).reshape(-1, len(levels)).T
        shares = [
            d2_pinball_score(y, own, sample_weight=sample_weight, alpha=level)
            for level, own in zip(levels, columns, strict=True)
        ]
        return float(np.mean(shares))


def _names_of(X: Any) -> list[object] | None:
    """The column names of a frame of any library, unless some are numbers."""
    labels = labels_of(X) if is_frame(X) or (_is_foreign(X) and hasattr(X, "shape")) else None
    return labels if labels and _are_names(labels) else None


def _are_names(labels: Iterable[object]) -> bool:
    return all(isinstance(label, str) for label in labels)


def _as_table(X: Any) -> Any:
    """Leaves tables as they are, and gives anything else scikit-learn's own checks."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind != "c":
        return X
    if is_frame(X) or isinstance(X, Dataset) or _is_foreign(X) or labels_of(X) is not None:
        return X
    if (isinstance(X, np.ma.MaskedArray) or is_sparse(X)) and X.ndim == 2:
        return X
    with _as_data_errors():
        dtype = object if isinstance(X, list | tuple) else None
        return check_array(X, accept_sparse=True, dtype=dtype, ensure_all_finite=False)


def _is_foreign(data: object) -> bool:
    """Whether `Dataset` reads it, and NumPy might not."""
    is_known = library(data) in ("cudf", "cupy", "cupyx", "polars", "pyarrow")
    return (offers_cells(data) or is_known) and not isinstance(data, np.ndarray)


def _as_column(values: Any) -> Any:
    if hasattr(values, "dtype") or (_is_foreign(values) and not is_frame(values)):
        return values
    array = np.asarray(values) if not isinstance(values, list | tuple) else None
    if array is None:
        # Text goes as objects, or a NaN among it would become the word "nan".
        has_text = any(isinstance(value, str) for value in values)
        with _as_data_errors():
            array = np.asarray(values, dtype=object if has_text else None)
    return array


@contextmanager
def _as_data_errors() -> Iterator[None]:
    try:
        yield
    except TypeError as error:
        raise DataTypeError(str(error)) from error
    except ValueError as error:
        raise DataError(str(error)) from error
