"""Column names, and the arguments that describe columns by name."""

from __future__ import annotations

import json
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np

from .._errors import ParameterError
from .cells import plain_cell


def column_name(label: object, stored_names: Collection[str] = ()) -> str:
    """Names a column by its label. Columns that only have a number are called x0, x1 and so on.

    The levels of a `MultiIndex` label are joined by spaces, as the header rows of a file are. A
    stored model may have the printed tuple as the name, which is kept if it is in `stored_names`.
    """
    if isinstance(label, tuple) and str(label) not in stored_names:
        return " ".join(filter(None, map(str, label)))
    is_number = isinstance(label, int | np.integer) and not isinstance(label, bool)
    return f"x{label}" if is_number else str(label)


def printed_tuples(names: Iterable[str]) -> set[str]:
    """Selects the names that may be the printed form of a `MultiIndex` label."""
    return {name for name in names if name.startswith("(")}


def column_names(columns: object) -> list[str]:
    """Turns one column name, or several, into a list."""
    if columns is None:
        return []
    is_one = isinstance(columns, str) or not hasattr(columns, "__iter__")
    return [column_name(name) for name in ([columns] if is_one else columns)]  # type: ignore[attr-defined]


def name_matcher(known: Iterable[str]) -> Callable[[str], bool]:
    """Returns a test that accepts every name that the engine could match with a known one."""

    def normalized(name: str) -> str:
        return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", "").split())

    forms = set(map(normalized, known))
    return lambda name: normalized(name) in forms


def quote_names(items: Iterable[str]) -> str:
    """Quotes the first ten names for an error message."""
    items = sorted(items)
    more = f" and {len(items) - 10:,} more" if len(items) > 10 else ""
    return ", ".join(f'"{item}"' for item in items[:10]) + more or "none"


def by_column_name(kind: str, by_name: object) -> dict[str, Any]:
    """Converts roles, categories or metadata by column name to values that JSON can hold."""
    if not isinstance(by_name, Mapping):
        raise ParameterError(f"{kind} must be a dict with a column's name as each key")
    convert = {"categories": _levels, "metadata": _metadata}.get(kind, lambda _, role: role)
    return {column_name(key): convert(column_name(key), value) for key, value in by_name.items()}


def _levels(column: str, levels: Any) -> list[object]:
    if isinstance(levels, str | bytes) or not isinstance(levels, Iterable):
        raise ParameterError(f'the categories of "{column}" are {levels!r}. Give a list of levels')
    cells = (plain_cell(level, column, row) for row, level in enumerate(levels))
    return sorted((cell for cell in cells if cell is not None and cell == cell), key=str)


def _metadata(column: str, metadata: object) -> object:
    try:
        return json.loads(
            json.dumps(metadata, allow_nan=False, default=lambda value: value.tolist())
        )
    except (AttributeError, TypeError, ValueError) as error:
        raise ParameterError(
            f'the metadata of "{column}" cannot be stored. '
            "Use dicts, lists, text, finite numbers, booleans and None"
        ) from error
