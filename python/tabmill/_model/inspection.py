"""The methods that evaluate and explain a model."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _options
from .._data.columns import column_name, column_names
from .._errors import ParameterError
from .._evaluation import Evaluation
from .._explanation import Explanation
from .._notes import warn
from .._types import Floats, ReadOptions
from .base import BaseModel, squeeze_outputs


def _refuse_function(metric: object) -> None:
    if callable(metric):
        raise ParameterError(
            "only fit takes a function as its metric. Give a name, or call it on the predictions"
        )


def _as_other_model(compare: Any) -> BaseModel | None:
    other = getattr(compare, "model_", compare)
    if other is None or isinstance(other, BaseModel):
        return other
    raise ParameterError(
        f"compare is a {type(compare).__name__}. Give a tabmill Model, or a fitted estimator"
    )


class InspectionMixin(BaseModel):
    """The methods of `Model` that evaluate and explain it."""

    def evaluate(
        self,
        X: Any,
        y: Any = None,
        *,
        weight: Any = None,
        metric: str | Sequence[str] | None = None,
        threshold: float | None = None,
        cost: Mapping[Any, float] | None = None,
        by: str | int | None = None,
        compare: Any = None,
        resamples: int | None = None,
        strict: bool = False,
        read: ReadOptions = None,
        n_jobs: int | None = None,
    ) -> Evaluation:
        """Metrics by name, with the confusion matrix, lift and totals as attributes.

        Parameters
        ----------
        X, y, weight : the table. Without `y`, it must hold the target.
        metric : the names of the metrics; the usual ones for the task if absent
        threshold : the probability threshold for predicting the positive class
        cost : class to the cost of misclassifying a row of it, for "expected_cost"; that of
            training if absent
        by : a column whose values, or ten ranges of its numbers or dates, are also scored apart
        compare : another model or fitted estimator, to test whether the two differ
        resamples : the number of bootstrap resamples for 95% intervals, such as 200; none if
            absent, except in a comparison
        """
        _refuse_function(metric)
        shared = _options.predict_options(strict, n_jobs, read)
        options = self._evaluation_options(shared, threshold, cost, by, resamples)
        other = _as_other_model(compare)
        source, weight_name = self._as_labelled_source(X, y, weight, options.by, other)
        text = self._native.evaluate(
            source,
            column_names(metric),
            None if other is None else other._native,
            options._replace(weight=weight_name),
        )
        result = json.loads(text)
        warn(result["notes"], stacklevel=3)
        return Evaluation(result)

    def _evaluation_options(
        self,
        shared: _options.PredictOptions,
        threshold: float | None,
        cost: Mapping[Any, float] | None,
        by: str | int | None,
        resamples: int | None = None,
    ) -> _options.EvaluationOptions:
        if not isinstance(by, str | int | tuple | None):
            raise ParameterError(f"by is a {type(by).__name__}. Give the name of a column of X")
        return _options.EvaluationOptions(
            shared,
            None,
            None if threshold is None else _options.check_fraction("threshold", threshold),
            _options.costs(cost),
            None if by is None else column_name(by, self._tuple_names),
            None if resamples is None else _options.check_count("resamples", resamples, 0),
        )

    def check(
        self, X: Any, *, read: ReadOptions = None, n_jobs: int | None = None
    ) -> dict[str, dict[str, Any]]:
        """For each feature, the least stable first, how far `X` is from the training rows.

        Each has `drifted`, its `stability_index`, and the fractions of rows that are `missing` (and
        were `missing_in_training`), `unseen` and `out_of_range`.
        """
        drift = json.loads(
            self._native.drift(
                self._as_source(X, weighted=True), _options.predict_options(False, n_jobs, read)
            )
        )
        warn([note for note in drift["notes"] if note["code"] != "drift"], stacklevel=3)
        return {column.pop("column"): column for column in drift["columns"]}

    def report(
        self,
        path: str | os.PathLike[str] | None = None,
        X: Any = None,
        y: Any = None,
        *,
        threshold: float | None = None,
        cost: Mapping[Any, float] | None = None,
        by: str | int | None = None,
        compare: Any = None,
        read: ReadOptions = None,
        n_jobs: int | None = None,
    ) -> str:
        """One page of HTML about the model, which is also written to `path` if that is given.

        The effects are over the rows of `X` if it is given, which is scored if it has the target.
        `threshold`, `cost`, `by` and `compare` are as for `evaluate`.
        """
        shared = _options.predict_options(False, n_jobs, read)
        options = self._evaluation_options(shared, threshold, cost, by)
        other = _as_other_model(compare)
        table = None if X is None else self._as_labelled_source(X, y, None, options.by, other)[0]
        return self._native.report(table, path, None if other is None else other._native, options)

    def explain(
        self,
        X: Any = None,
        *,
        interactions: bool = False,
        strict: bool = False,
        read: ReadOptions = None,
        n_jobs: int | None = None,
    ) -> Explanation:
        """Feature importances and the model's terms; with `X`, each row's feature contributions.

        With `interactions`, a booster or a forest also gives SHAP interaction values.
        """
        explanation = Explanation(self._native)
        if X is None:
            if interactions:
                raise ParameterError("interactions are for the rows of a table. Give X")
            return explanation
        options = _options.predict_options(strict, n_jobs, read)
        (base, values, pairs), explanation.exact, notes = self._native.explain(
            self._as_source(X), bool(interactions), options
        )
        warn(notes, stacklevel=3)
        width = len(self._features)
        explanation._table = X
        explanation.base = base.reshape(-1, *self._output_axis)
        explanation.values = values.reshape(-1, width, *self._output_axis)
        if interactions:
            explanation.interactions = pairs.reshape(-1, width, width, *self._output_axis)
        return explanation

    def reasons(
        self,
        X: Any,
        count: int = 3,
        *,
        strict: bool = False,
        read: ReadOptions = None,
        n_jobs: int | None = None,
    ) -> list[dict[str, float]]:
        """For each row, up to `count` columns, each with what it adds to the raw score.

        They push towards the positive or the predicted class, or a number away from the average.
        """
        count = _options.check_count("count", count, 1)
        options = _options.predict_options(strict, n_jobs, read)
        reasons, notes = self._native.reasons(self._as_source(X), count, options)
        warn(notes, stacklevel=3)
        return [dict(row) for row in json.loads(reasons)]

    def rules(
        self, X: Any, *, strict: bool = False, read: ReadOptions = None, n_jobs: int | None = None
    ) -> list[list[dict[str, Any]]]:
        """For each row, the rules of a Tsetlin machine that vote on it.

        Each is one of `Explanation.terms`, with its `votes` and `score` for that row.
        """
        options = _options.predict_options(strict, n_jobs, read)
        rows, notes = self._native.fired_rules(self._as_source(X), options)
        warn(notes, stacklevel=3)
        terms = json.loads(self._native.terms())

        def counted(term: dict[str, Any], times: int) -> dict[str, Any]:
            return term | {"votes": times * term["weight"], "score": times * term["score"]}

        return [[counted(terms[number], times) for number, times in row] for row in rows]

    def permutation_importance(
        self,
        X: Any,
        y: Any = None,
        *,
        weight: Any = None,
        metric: str | None = None,
        repeats: int = 5,
        strict: bool = False,
        read: ReadOptions = None,
        n_jobs: int | None = None,
    ) -> list[dict[str, Any]]:
        """For each `column`, how much worse the metric gets when it is shuffled, largest first.

        That is its `importance`, and `deviation` is over the repeats. `X` is as for `evaluate`.
        """
        source, weight_name = self._as_labelled_source(X, y, weight)
        _refuse_function(metric)
        metric = None if metric is None else str(metric)
        repeats = _options.check_count("repeats", repeats, 1)
        result = json.loads(
            self._native.permutation_importance(
                source, metric, repeats, weight_name, _options.predict_options(strict, n_jobs, read)
            )
        )
        warn(result["notes"], stacklevel=3)
        return list(result["columns"])

    def partial_dependence(
        self,
        X: Any,
        column: str | int,
        *,
        points: int = 20,
        strict: bool = False,
        read: ReadOptions = None,
        n_jobs: int | None = None,
    ) -> tuple[NDArray[Any], Floats]:
        """A grid of values of `column`, and the mean prediction over `X` with it set to each.

        For classes that is the probability of each.
        """
        name = column_name(column, self._tuple_names)
        points = _options.check_count("points", points, 2)
        result = json.loads(
            self._native.partial_dependence(
                self._as_source(X, weighted=True),
                name,
                points,
                _options.predict_options(strict, n_jobs, read),
            )
        )
        warn(result["notes"], stacklevel=3)
        return np.array(result["values"]), squeeze_outputs(
            np.reshape(result["responses"], (len(result["values"]), -1))
        )

    def dump(self) -> str:
        """The trees as indented text."""
        return self._native.dump()
