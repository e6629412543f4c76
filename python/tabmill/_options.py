"""Python's spellings of options, as the engine takes them."""

import json
import math
import numbers
from collections.abc import Mapping

import numpy as np

from ._errors import ParameterError
from ._native import default_threads
from ._tables import column_name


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


def names(given: object) -> list[str]:
    """One name or several, as a list."""
    if given is None:
        return []
    is_one = isinstance(given, str) or not hasattr(given, "__iter__")
    return [column_name(name) for name in ([given] if is_one else given)]  # type: ignore[attr-defined]


def to_json(options: Mapping[str, object]) -> str:
    return json.dumps(_plain(options))


def _plain(value: object) -> object:
    """What JSON cannot hold becomes text, which the engine then refuses by name."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Mapping):
        return {column_name(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_number or value is None or isinstance(value, str) else repr(value)
