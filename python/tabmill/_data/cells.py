"""Converts Python objects to the plain types that the engine reads as cells."""

import datetime
import decimal
import numbers
import sys
import uuid

import numpy as np

from .._errors import DataError, DataTypeError


def plain_cell(cell: object, column: str, row: int) -> bool | int | float | str | None:
    """Converts one cell. `column` and `row` locate it in an error message.

    The extension calls this for every object that is not already of a plain type.
    """
    pandas = sys.modules.get("pandas")
    if (
        cell is None
        or cell is np.ma.masked
        or (pandas and (cell is pandas.NA or cell is pandas.NaT))
    ):
        return None
    if isinstance(cell, np.datetime64):
        return (
            None
            if np.isnat(cell)
            else str(cell.astype(np.result_type(cell, "M8[s]"))).removesuffix("T00:00:00")
        )
    if isinstance(cell, np.timedelta64):
        return float(cell / np.timedelta64(1, "s"))
    if pandas and isinstance(cell, pandas.Period):
        cell = cell.start_time
    if isinstance(cell, datetime.date | datetime.time):
        return cell.isoformat().removesuffix("T00:00:00")
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds()
    if isinstance(cell, bool | np.bool_):
        return bool(cell)
    if isinstance(cell, decimal.Decimal) and cell.is_finite() and abs(cell) > 2**53:
        cell = int(cell) if cell == int(cell) else cell
    if isinstance(cell, numbers.Integral):
        # As in a file, an integer that overflows 64 bits is read as a string identifier.
        return int(cell) if -(2**63) <= int(cell) < 2**63 else str(cell)
    if isinstance(cell, numbers.Real | decimal.Decimal):
        return float(cell)
    if isinstance(cell, uuid.UUID) or (pandas and isinstance(cell, pandas.Interval)):
        return str(cell)
    if hasattr(cell, "as_py"):
        return plain_cell(cell.as_py(), column, row)
    location = f'column "{column}", row {row + 1}'
    if isinstance(cell, str | bytes):
        try:
            return (cell.encode() if isinstance(cell, str) else cell).decode()
        except UnicodeError:
            raise DataError(f"{location}: {cell!r} is not valid text. Decode it first") from None
    raise DataTypeError(
        f"{location}: the argument must be a string, a date or a real number, "
        f"not {type(cell).__name__}. Convert the column, or drop it"
    )
