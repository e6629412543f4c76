"""Builds an external estimator's input: a frame if it handles categories, or else a matrix."""

import re
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder
from sklearn.utils import get_tags

from .._errors import ParameterError
from .._types import Floats
from .common import ExternalJob

_ENCODERS = (ColumnTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder)
_FRAME_LIBRARIES = ("category_encoders", "lightgbm", "skrub", "tabicl", "tabmill")
_MAX_INDICATORS = 64


def _selectors(parts: list[Any]) -> list[Any]:
    transformers = (part for part in parts if isinstance(part, ColumnTransformer))
    return [selector for transformer in transformers for _, _, selector in transformer.transformers]


def check_selectors(job: ExternalJob, name: str, parts: list[Any]) -> None:
    """Fails if a `ColumnTransformer` would miss a column, or be given another in its place."""
    for selector in _selectors(parts) if job.withheld else []:
        columns = [] if callable(selector) else np.atleast_1d(selector).tolist()
        if not all(isinstance(column, str) for column in columns):
            raise ParameterError(
                f'{name} picks columns by position, and is not given "{job.withheld[0]}". '
                "Pick them by name"
            )
        for withheld in set(columns).intersection(job.withheld):
            raise ParameterError(
                f'{name} picks "{withheld}", which is text, an identifier or dropped, and so is '
                "not given to it. Give that column the role categorical"
            )


def _typed_levels(levels: list[str]) -> list[Any]:
    """Restores integer levels, which the engine stores as text."""
    if all(re.fullmatch(r"0|-?[1-9]\d*", level) for level in levels):
        return list(map(int, levels))
    return list(levels)


def category_dtype(parts: list[Any]) -> str | None:
    """Names the dtype in which the estimator reads categories, or None if it cannot read them."""
    kinds = [str(getattr(selector, "dtype_include", "")).lower() for selector in _selectors(parts)]
    if any("object" in kind or "str" in kind for kind in kinds) and "categor" not in "".join(kinds):
        return "object"
    for part in parts:
        params = part.get_params(deep=False)
        if params.get("cat_features") is not None:
            return "text"
        if (
            isinstance(part, _ENCODERS)
            or type(part).__module__.partition(".")[0] in _FRAME_LIBRARIES
            or params.get("enable_categorical")
            or np.ndim(params.get("categorical_features")) > 0
        ):
            return "category"
    return None


def as_frame(job: ExternalJob, X: Floats, form: str) -> Any:
    import pandas as pd

    def column(values: Floats, levels: list[str] | None) -> Any:
        if levels is None:
            return values
        cells = pd.Categorical.from_codes(
            np.nan_to_num(values, nan=-1).astype(int), _typed_levels(levels)
        )
        objects = pd.Series(cells.astype(object), dtype=object)
        return {"category": cells, "object": objects, "text": objects.fillna("")}[form]

    pairs = zip(job.columns, X.T, strict=True)
    return pd.DataFrame({spec["name"]: column(values, spec["levels"]) for spec, values in pairs})


def fit_encoding(job: ExternalJob, X: Floats, estimator: Any) -> list[dict[str, Any]]:
    """Chooses for each column its one-hot levels, or how its missing values are filled.

    Model files store the keys of these rules.
    """
    try:
        allows_nan = get_tags(estimator).input_tags.allow_nan
    except AttributeError:
        allows_nan = False

    def rule(values: Floats, levels: list[str] | None) -> dict[str, Any]:
        present = values[~np.isnan(values)]
        if levels:
            counts = np.bincount(present.astype(int), minlength=len(levels))
            return {"levels": np.sort(np.argsort(-counts, kind="stable")[:_MAX_INDICATORS])}
        if allows_nan and len(present):
            return {"fill": np.nan, "is_marked": False}
        fill = np.median(present) if len(present) else 0.0
        return {"fill": fill, "is_marked": len(present) < len(values)}

    rules = [
        rule(values, column["levels"]) for column, values in zip(job.columns, X.T, strict=True)
    ]
    # Dates are scaled to [0, 1], since seconds from 1970 would dominate every other column.
    date_prefixes = tuple(f"{column['name']} #" for column in job.columns if column["is_date"])
    for column, values, encoding in zip(job.columns, X.T, rules, strict=True):
        if f"{column['name']} #".startswith(date_prefixes) and not np.isnan(values).all():
            encoding["range"] = (np.nanmin(values), np.nanmax(values) - np.nanmin(values) or 1.0)
    return rules


def encode_matrix(X: Floats, rules: list[dict[str, Any]]) -> Any:
    columns = []
    missing_indicators = []
    for values, rule in zip(X.T, rules, strict=True):
        if "levels" in rule:
            columns.append(values[:, None] == rule["levels"])
        else:
            start, length = rule.get("range", (0.0, 1.0))
            columns.append((np.where(np.isnan(values), rule["fill"], values) - start) / length)
            missing_indicators += [np.isnan(values)] if rule["is_marked"] else []
    return np.column_stack(columns + missing_indicators).astype(float)
