"""The table that an outside estimator is given: a frame if it reads levels, and else numbers."""

import re
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder
from sklearn.utils import get_tags

from .._errors import ParameterError
from .common import Floats, Job

_ENCODERS = (ColumnTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder)
_FRAME_LIBRARIES = ("category_encoders", "lightgbm", "skrub", "tabicl", "tabmill")
_MOST_INDICATORS = 64


def _selectors(parts: list[Any]) -> list[Any]:
    tables = (own for own in parts if isinstance(own, ColumnTransformer))
    return [selector for own in tables for _, _, selector in own.transformers]


def check_selectors(job: Job, name: str, parts: list[Any]) -> None:
    """Fails if a `ColumnTransformer` would miss a column, or be given another in its place."""
    for selector in _selectors(parts) if job.withheld else []:
        items = [] if callable(selector) else np.atleast_1d(selector).tolist()
        if not all(isinstance(own, str) for own in items):
            raise ParameterError(
                f'{name} picks columns by position, and is not given "{job.withheld[0]}". '
                "Pick them by name"
            )
        for own in set(items).intersection(job.withheld):
            raise ParameterError(
                f'{name} picks "{own}", which is text, an identifier or dropped, and so is not '
                "given to it. Give that column the role categorical"
            )


def _typed(levels: list[str]) -> list[Any]:
    """The engine knows a level by its spelling."""
    if all(re.fullmatch(r"0|-?[1-9]\d*", own) for own in levels):
        return list(map(int, levels))
    return list(levels)


def takes_frame(parts: list[Any]) -> str | None:
    """How levels are to be given to an estimator of these `parts`, if it reads them itself."""
    kinds = [str(getattr(own, "dtype_include", "")).lower() for own in _selectors(parts)]
    if any("object" in own or "str" in own for own in kinds) and "categor" not in "".join(kinds):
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


def as_frame(job: Job, X: Floats, form: str) -> Any:
    import pandas as pd

    def column(values: Floats, levels: list[str] | None) -> Any:
        if levels is None:
            return values
        cells = pd.Categorical.from_codes(np.nan_to_num(values, nan=-1).astype(int), _typed(levels))
        objects = pd.Series(cells.astype(object), dtype=object)
        return {"category": cells, "object": objects, "text": objects.fillna("")}[form]

    pairs = zip(job.columns, X.T, strict=True)
    return pd.DataFrame({own["name"]: column(values, own["levels"]) for own, values in pairs})


def numbering(job: Job, X: Floats, estimator: Any) -> list[dict[str, Any]]:
    """For each column, the levels that get an indicator, or else what is done with its gaps."""
    try:
        keeps_gaps = get_tags(estimator).input_tags.allow_nan
    except AttributeError:
        keeps_gaps = False

    def rule(values: Floats, levels: list[str] | None) -> dict[str, Any]:
        present = values[~np.isnan(values)]
        if levels:
            counts = np.bincount(present.astype(int), minlength=len(levels))
            return {"levels": np.sort(np.argsort(-counts, kind="stable")[:_MOST_INDICATORS])}
        if keeps_gaps and len(present):
            return {"fill": np.nan, "is_marked": False}
        fill = np.median(present) if len(present) else 0.0
        return {"fill": fill, "is_marked": len(present) < len(values)}

    rules = [rule(values, own["levels"]) for own, values in zip(job.columns, X.T, strict=True)]
    # Seconds since 1970 are tabmill's own unit, and would drown every other column.
    of_dates = tuple(f"{own['name']} #" for own in job.columns if own["is_date"])
    for own, values, found in zip(job.columns, X.T, rules, strict=True):
        if f"{own['name']} #".startswith(of_dates) and not np.isnan(values).all():
            found["range"] = (np.nanmin(values), np.nanmax(values) - np.nanmin(values) or 1.0)
    return rules


def as_numbers(X: Floats, rules: list[dict[str, Any]]) -> Any:
    columns, marks = [], []
    for values, rule in zip(X.T, rules, strict=True):
        if "levels" in rule:
            columns.append(values[:, None] == rule["levels"])
        else:
            start, length = rule.get("range", (0.0, 1.0))
            columns.append((np.where(np.isnan(values), rule["fill"], values) - start) / length)
            marks += [np.isnan(values)] if rule["is_marked"] else []
    return np.column_stack(columns + marks).astype(float)
