"""The table that an outside estimator is given: a frame if it reads levels, and else numbers."""

from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder
from sklearn.utils import get_tags

from .common import Floats, Job

_ENCODERS = (ColumnTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder)
_FRAME_LIBRARIES = ("category_encoders", "lightgbm", "skrub", "tabicl", "tabmill")
_MOST_INDICATORS = 64


def takes_frame(parts: list[Any]) -> str | None:
    """How levels are to be given to an estimator of these `parts`, if it reads them itself."""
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
        cells = pd.Categorical.from_codes(np.nan_to_num(values, nan=-1).astype(int), levels)
        return cells if form == "category" else pd.Series(cells, dtype=object).fillna("")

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

    return [rule(values, own["levels"]) for own, values in zip(job.columns, X.T, strict=True)]


def as_numbers(X: Floats, rules: list[dict[str, Any]]) -> Any:
    columns, marks = [], []
    for values, rule in zip(X.T, rules, strict=True):
        if "levels" in rule:
            columns.append(values[:, None] == rule["levels"])
        else:
            columns.append(np.where(np.isnan(values), rule["fill"], values))
            marks += [np.isnan(values)] if rule["is_marked"] else []
    return np.column_stack(columns + marks).astype(float)
