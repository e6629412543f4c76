"""A model as a Polars expression, for eager, lazy and streaming queries."""

from __future__ import annotations

import re
from functools import partial
from typing import Any

try:
    import polars as pl
except ImportError as error:
    raise ImportError("tabmill.polars needs Polars: pip install polars") from error

from ._errors import ParameterError
from ._scoring import PREDICTION, Scorer

__all__ = ["predict", "predict_all"]

_TYPES = {bool: pl.Boolean(), int: pl.Int64(), float: pl.Float64(), str: pl.String()}


def predict(
    model: Any, *, threshold: float | None = None, strict: bool = False, n_jobs: int | None = None
) -> pl.Expr:
    """The column `prediction`: each row's class or value.

    `model` is a `Model` or a fitted estimator. The expression selects its columns by their exact
    names. The options are those of `Model.predict`.
    """
    scorer = Scorer(model, threshold=threshold, strict=strict, n_jobs=n_jobs)
    if PREDICTION not in scorer.types:
        raise ParameterError("the model has several targets. Use tabmill.polars.predict_all")
    return _results(scorer).struct.field(PREDICTION)


def predict_all(
    model: Any,
    *,
    threshold: float | None = None,
    interval: float | None = None,
    strict: bool = False,
    n_jobs: int | None = None,
) -> pl.Expr:
    """The struct `predictions`, with the prediction and each probability, quantile or target.

    With `interval`, a coverage such as 0.9, it also has `lower` and `upper`.
    """
    scorer = Scorer(model, threshold=threshold, interval=interval, strict=strict, n_jobs=n_jobs)
    return _results(scorer).alias("predictions")


def _results(scorer: Scorer) -> pl.Expr:
    fields = {name: _TYPES[kind] for name, kind in scorer.types.items()}
    # Rows are independent, so Polars may cut the table into batches and filter it first.
    return pl.struct(map(_column, scorer.inputs)).map_batches(
        partial(_predict_batch, scorer), pl.Struct(fields), is_elementwise=True
    )


def _column(name: str) -> pl.Expr:
    """Polars would read some names as a wildcard or a regular expression."""
    is_pattern = name == "*" or (name.startswith("^") and name.endswith("$"))
    return pl.col(f"^{re.escape(name)}$" if is_pattern else name)


def _predict_batch(scorer: Scorer, rows: pl.Series) -> pl.Series:
    columns = scorer(rows.struct.unnest())
    schema = {name: _TYPES[kind] for name, kind in scorer.types.items()}
    return pl.DataFrame(columns, schema).to_struct()
