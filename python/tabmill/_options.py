"""Python's spellings of options, as the engine takes them."""

import difflib
import inspect
import json
import math
import numbers
import os
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ._cells import plain_cell
from ._errors import ParameterError
from ._native import default_threads
from ._tables import column_name

Read = Mapping[str, object] | None


class Scoring(NamedTuple):
    """The options that predicting and evaluating share."""

    strict: bool
    threads: int | None
    read: str


def scoring(strict: bool, n_jobs: object, read: Read) -> Scoring:
    return Scoring(bool(strict), threads(n_jobs), to_json(read))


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


def resembles(known: Iterable[str]) -> Callable[[str], bool]:
    """A test that passes at least every name that the engine would match with a known one."""

    def loose(name: str) -> str:
        return "".join(unicodedata.normalize("NFKC", name).casefold().split())

    forms = set(map(loose, known))
    return lambda name: loose(name) in forms


def listed(items: Iterable[str]) -> str:
    """The first few in quotes."""
    items = sorted(items)
    more = f" and {len(items) - 10:,} more" if len(items) > 10 else ""
    return ", ".join(f'"{item}"' for item in items[:10]) + more or "none"


def refuse_unknown(given: Iterable[str], function: Callable[..., object]) -> None:
    for name in given:
        known = [known for known in inspect.signature(function).parameters if known != "unknown"]
        own = {"threads": ["n_jobs"], "seed": ["random_state"]}.get(name)
        nearest = own or difflib.get_close_matches(name, known, 1)
        cure = f'Did you mean "{nearest[0]}"?' if nearest else f"Choose from {', '.join(known)}"
        raise ParameterError(f'there is no option "{name}". {cure}')


def flattened(params: Mapping[str, object]) -> dict[str, Any]:
    """Takes {"boost": {"max_depth": 3}}, as in a configuration file, as {"boost.max_depth": 3}."""
    if not isinstance(params, Mapping):
        raise ParameterError('params must be a dict, such as {"boost.max_depth": 6}')
    flat: dict[str, object] = {}
    for key, value in params.items():
        is_family = isinstance(value, Mapping) and "." not in str(key)
        flat |= {f"{key}.{k}": v for k, v in value.items()} if is_family else {key: value}  # type: ignore[attr-defined]
    return flat


def by_class(class_weight: object) -> object:
    if not isinstance(class_weight, Mapping):
        return class_weight
    return {str(plain_cell(label, "y", 0)): weight for label, weight in class_weight.items()}


def count(name: str, given: object, least: int) -> int:
    if not isinstance(given, numbers.Integral) or not least <= int(given) < 2**31:
        is_huge = isinstance(given, numbers.Integral) and int(given) >= least
        wanted = "below two billion" if is_huge else f"{least} or more"
        raise ParameterError(f"{name} is {given!r}. Give a whole number, {wanted}")
    return int(given)


def share(name: str, given: object) -> float:
    if not isinstance(given, numbers.Real) or not 0 < float(given) < 1:
        raise ParameterError(f"{name} is {given!r}. Give a number between 0 and 1, such as 0.9")
    return float(given)


def by_column(kind: str, facts: object) -> dict[str, Any]:
    """Roles, categories or metadata by column name, in the form that JSON holds."""
    if not isinstance(facts, Mapping):
        raise ParameterError(f"{kind} must be a dict with a column's name as each key")
    convert = {"categories": _levels, "metadata": _metadata}.get(kind, lambda _, role: role)
    return {column_name(key): convert(column_name(key), fact) for key, fact in facts.items()}


def _levels(column: str, levels: Any) -> list[object]:
    if isinstance(levels, str | bytes) or not isinstance(levels, Iterable):
        raise ParameterError(f'the categories of "{column}" are {levels!r}. Give a list of levels')
    cells = (plain_cell(level, column, row) for row, level in enumerate(levels))
    return sorted((cell for cell in cells if cell is not None and cell == cell), key=str)


def _metadata(column: str, fact: object) -> object:
    try:
        return json.loads(json.dumps(fact, allow_nan=False, default=lambda value: value.tolist()))
    except (AttributeError, TypeError, ValueError) as error:
        raise ParameterError(
            f'the metadata of "{column}" cannot be stored. '
            "Use dicts, lists, text, finite numbers, truth values and None"
        ) from error


def to_json(options: object) -> str:
    return json.dumps(_plain(options))


def _plain(value: object) -> object:
    """What JSON cannot hold becomes text, which the engine then refuses by name."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return {column_name(key): _plain(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_number or value is None or isinstance(value, str) else repr(value)
