"""Models of other libraries, as tabmill models."""

import os
from collections.abc import Iterable, Mapping

from . import _native, _options
from ._errors import ParameterError
from ._model import Model
from ._notes import warn


def import_model(
    path: str | os.PathLike[str],
    *,
    target: str | Iterable[str] | None = None,
    classes: Iterable[object] | None = None,
    feature_names: Iterable[str] | None = None,
    categories: Mapping[str, Iterable[object]] | None = None,
    query: str | None = None,
    rounds: int | None = None,
    raw: bool = False,
) -> Model:
    """Reads LightGBM's text, XGBoost's JSON or CatBoost's JSON as a model of the family `boost`.

    Parameters
    ----------
    path : the file that the library's `save_model` wrote
    target : the name of the column that `evaluate` reads, or with several outputs of each
    classes : the labels, in the library's order: an estimator's `classes_`
    feature_names : a name for each feature, in the library's order
    categories : feature name to the levels that its codes 0, 1 and so on stand for
    query : the name of a ranking model's query column
    rounds : the number of first rounds to keep
    raw : whether to make a regression of the raw scores, whatever the objective
    """
    if not isinstance(path, str | os.PathLike):
        raise ParameterError(
            f"path is a {type(path).__name__}. Save it with save_model, and give the file's name"
        )
    if not isinstance(categories, Mapping | None):
        raise ParameterError("categories is no mapping. Give one from feature names to levels")
    names = [
        [target] if isinstance(target, str) else _as_list("target", target),
        _as_list("classes", classes),
        [str(name) for name in _as_list("feature_names", feature_names)],
        {str(name): _as_list("categories", levels) for name, levels in (categories or {}).items()},
        query,
    ]
    rounds = None if rounds is None else _options.check_count("rounds", rounds, 1)
    model = Model(_native.import_model(path, _options.to_json(names), rounds, bool(raw)))
    warn([note for note in model.notes if note["code"] == "category_codes"], stacklevel=3)
    return model


def _as_list(option: str, items: Iterable[object] | None) -> list[object]:
    if isinstance(items, str) or not isinstance(items, Iterable | None):
        raise ParameterError(f"{option} is {items!r}. Give a list")
    return [] if items is None else list(items)
