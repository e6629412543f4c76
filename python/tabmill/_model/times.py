"""The times at which a survival curve is asked for."""

import datetime
import warnings
from typing import Any

import numpy as np

from .._data.cells import plain_cell
from .._errors import ParameterError, TabmillWarning

# Times that are all this many times longer, or shorter, than the longest duration in training are
# taken to be in the wrong unit.
_MAX_TIMES_LONGER = 20
_MAX_TIMES_SHORTER = 10_000


def as_durations(times: Any, longest: float | None) -> list[float]:
    """Timedeltas become seconds, as in a table. `longest` is the model's longest duration."""
    try:
        cells = _cells(times)
        numbers = [float(_number(cell)) for cell in cells]
    except (TypeError, ValueError):
        numbers = []
    if not numbers:
        raise ParameterError(
            f"times is {times!r}. Give timedeltas, or numbers in the target's unit"
        )
    positive = [number for number in numbers if number > 0]
    if not longest or not positive:
        return numbers
    if any(isinstance(cell, datetime.timedelta | np.timedelta64) for cell in cells):
        if min(positive) > _MAX_TIMES_LONGER * longest:
            raise ParameterError(
                "times has timedeltas, which count in seconds, but the longest duration in "
                f"training was {longest:g}. Give numbers in the target's unit"
            )
    elif max(positive) * _MAX_TIMES_SHORTER < longest:
        message = (
            f"the times are at most {max(positive):g}, and durations in training reached "
            f"{longest:g}. If those were timedeltas, which count in seconds, give timedeltas too"
        )
        warnings.warn(TabmillWarning(message), stacklevel=3)
    return numbers


def _cells(times: Any) -> list[Any]:
    # An array of a list would give its timedeltas and its numbers one unit.
    if isinstance(times, list | tuple):
        return [cell for part in times for cell in _cells(part)]
    return list(np.ravel(times.as_py() if hasattr(times, "as_py") else np.asarray(times)))


def _number(cell: Any) -> Any:
    if isinstance(cell, np.timedelta64):
        # NumPy compares months and years with seconds only after a cast, to their mean length.
        is_calendar = np.datetime_data(cell.dtype)[0] in ("Y", "M")
        cell = cell.astype("m8[s]") if is_calendar else cell
    elif isinstance(cell, np.datetime64 | datetime.date):
        raise TypeError("a date is not a duration")
    return plain_cell(cell, "times", 0)
