"""Validates options and converts them to the form that the engine takes."""

import json
import math
import numbers
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ._data.cells import plain_cell
from ._data.columns import column_name
from ._errors import ParameterError
from ._native import default_threads
from ._types import ReadOptions


class PredictOptions(NamedTuple):
    """The options that predicting and evaluating share."""

    strict: bool
    threads: int | None
    read: str


class EvaluationOptions(NamedTuple):
    """The options of scoring a labelled table."""

    shared: PredictOptions
    weight: str | None
    threshold: float | None
    cost: dict[str, float]
    by: str | None
    resamples: int | None


def costs(cost: object) -> dict[str, float]:
    given = by_class({} if cost is None else cost)
    if not isinstance(given, dict) or not all(isinstance(x, numbers.Real) for x in given.values()):
        raise ParameterError(f'cost is {cost!r}. Give a number for each class, as in {{"yes": 5}}')
    return {label: float(value) for label, value in given.items()}


def predict_options(strict: bool, n_jobs: object, read: ReadOptions) -> PredictOptions:
    return PredictOptions(bool(strict), threads(n_jobs), to_json(read))


def threads(n_jobs: object) -> int | None:
    """As in scikit-learn, -1 is all cores and -2 all but one. None is all cores too."""
    if n_jobs is None:
        return None
    if not isinstance(n_jobs, numbers.Integral) or not 0 < abs(int(n_jobs)) < 2**31:
        raise ParameterError(f"n_jobs is {n_jobs!r}. Give a number of threads, or None for all")
    return int(n_jobs) if int(n_jobs) > 0 else max(1, default_threads() + 1 + int(n_jobs))


def seed(random_state: object) -> int:
    """As in scikit-learn, None and generators give a new seed each time."""
    if random_state is None:
        return int(np.random.randint(2**31))
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4), "little")
    if not isinstance(random_state, numbers.Integral) or not 0 <= int(random_state) < 2**64:
        raise ParameterError(f"random_state is {random_state!r}. Give a whole number, 0 or more")
    return int(random_state)


def flatten_params(params: Mapping[str, object]) -> dict[str, Any]:
    """Takes {"boost": {"max_depth": 3}}, as in a configuration file, as {"boost.max_depth": 3}."""
    if not isinstance(params, Mapping):
        raise ParameterError('params must be a dict, such as {"boost.max_depth": 6}')
    flat: dict[str, object] = {}
    for key, value in params.items():
        if isinstance(value, Mapping) and "." not in str(key):
            flat |= {f"{key}.{name}": setting for name, setting in value.items()}
        else:
            flat[key] = value
    return flat


def by_class(class_weight: object) -> object:
    if not isinstance(class_weight, Mapping):
        return class_weight
    return {str(plain_cell(label, "y", 0)): weight for label, weight in class_weight.items()}


def check_count(name: str, value: object, minimum: int) -> int:
    if not isinstance(value, numbers.Integral) or not minimum <= int(value) < 2**31:
        is_huge = isinstance(value, numbers.Integral) and int(value) >= minimum
        wanted = "below two billion" if is_huge else f"{minimum} or more"
        raise ParameterError(f"{name} is {value!r}. Give a whole number, {wanted}")
    return int(value)


def check_fraction(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < 1:
        raise ParameterError(f"{name} is {value!r}. Give a number between 0 and 1, such as 0.9")
    return float(value)


def to_json(options: object) -> str:
    return json.dumps(_json_value(options))


def _json_value(value: object) -> object:
    """What JSON cannot hold becomes text, which the engine then refuses by name."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return {column_name(key): _json_value(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple):
        return [_json_value(item) for item in value]
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_number or value is None or isinstance(value, str) else repr(value)
