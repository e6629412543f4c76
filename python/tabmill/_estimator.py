"""What the scikit-learn estimators of every family share."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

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

OPTIONS_OF_FIT = ("loss", "tweedie_power", "monotone", "device", "n_jobs", "random_state")
Self = TypeVar("Self", bound="Estimator")


class Estimator(BaseEstimator):
    """One family's learner. Arguments of `__init__` are its parameters, or options of `fit`."""

    _family: ClassVar[str]
    _task: ClassVar[str]
    device: str | None
    n_jobs: int | None
    random_state: Any
    model_: Model

    def fit(
        self: Self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        eval_set: Sequence[Any] | None = None,
    ) -> Self:
        """Trains on `X`, which may be a `Dataset` that has the target.

        `eval_set` replaces the held-out rows: a list of one `(X, y)`, `(X, y, weight)` or Dataset.
        """
        if y is None and not (isinstance(X, Dataset) and "y" in X._uses):
            raise DataError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        X = _as_table(X)
        y = None if y is None else self._as_target(y)
        params = self.get_params(deep=False)
        running = {name: params.pop(name) for name in OPTIONS_OF_FIT}
        if isinstance(sample_weight, numbers.Real) and y is not None:
            sample_weight = np.full(len(y), sample_weight)
        weight = None if sample_weight is None else _as_column(sample_weight)
        dataset = Dataset(X, y, weight=weight)
        self.model_ = fit(
            dataset,
            task=self._task,
            valid=self._as_valid(eval_set),
            models=self._family,
            params={f"{self._family}.{name}": value for name, value in params.items()},
            **running,
        )
        labels: Any = labels_of(X) if is_frame(X) else dataset.feature_names
        self.n_features_in_ = len(self.model_._native.names(False))
        self.__dict__.pop("feature_names_in_", None)
        if labels is not None and _are_names(labels):
            self.feature_names_in_ = np.array(labels, dtype=object)
        self._fitted(y)
        return self

    def _fitted(self, y: Any) -> None:
        """Sets further attributes from `model_`."""

    def _as_target(self, y: Any) -> Any:
        y = _as_column(y)
        if getattr(y, "ndim", 1) == 1:
            return y
        if isinstance(y, np.ma.MaskedArray) and y.shape[1:] == (1,):
            return y[:, 0]
        with _as_data_errors():
            return column_or_1d(y, warn=True)

    def _as_valid(self, eval_set: Any) -> Dataset | None:
        if eval_set is None or (isinstance(eval_set, list) and not eval_set):
            return None
        is_one = isinstance(eval_set, list | tuple) and len(eval_set) == 1
        if is_one and isinstance(eval_set[0], Dataset):
            return eval_set[0]
        if not (is_one and isinstance(eval_set[0], list | tuple) and len(eval_set[0]) in (2, 3)):
            raise ParameterError("eval_set must be a list of one pair. Give eval_set=[(X, y)]")
        X, y, *weight = eval_set[0]
        return Dataset(_as_table(X), self._as_target(y), weight=next(map(_as_column, weight), None))

    def _to_predict(self, X: Any) -> Any:
        if not hasattr(self, "model_"):
            check_is_fitted(self)
        X = _as_table(X)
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


class Classifier(ClassifierMixin, Estimator):
    # Two classes make it binary.
    _task = "multiclass"

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable class of each row."""
        best: NDArray[np.intp] = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> Floats:
        """For each row the probability of each of `classes_`."""
        X = self._to_predict(X)
        return self.model_.predict_proba(X, n_jobs=self.n_jobs)

    def decision_function(self, X: Any) -> Floats:
        """The log odds of the second of two classes, or a score for each of several."""
        X = self._to_predict(X)
        return self.model_.predict_raw(X, n_jobs=self.n_jobs)

    def _as_target(self, y: Any) -> Any:
        y = super()._as_target(y)
        is_float = isinstance(getattr(y, "dtype", None), np.dtype) and y.dtype.kind == "f"
        if is_float and (np.modf(np.asarray(y))[0] ** 2 > 0).any():
            raise DataError(
                "Unknown label type: continuous. The target has fractions, so use a regressor, "
                "or give the classes as whole numbers or text"
            )
        return y

    def _fitted(self, y: Any) -> None:
        dtype = getattr(y, "dtype", None)
        is_plain = isinstance(dtype, np.dtype) and dtype.kind in "biufUS"
        self.classes_: NDArray[Any] = np.asarray(self.model_.classes, dtype if is_plain else None)
        if self.classes_.dtype == object and library(y) in ("numpy", "pandas"):
            # The model has labels such as intervals and bytes as their text.
            distinct = y.unique() if hasattr(y, "unique") else dict.fromkeys(y.tolist())
            own = {plain_cell(label, "y", 0): label for label in distinct}
            self.classes_[:] = [own.get(label, label) for label in self.classes_]


class Regressor(RegressorMixin, Estimator):
    _task = "regression"

    def predict(self, X: Any) -> Floats:
        """The value of each row."""
        X = self._to_predict(X)
        return self.model_.predict(X, n_jobs=self.n_jobs)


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
