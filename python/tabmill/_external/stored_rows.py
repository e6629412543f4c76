"""Whether a fitted estimator would take training rows with it into a model file."""

import os
import pickle
from typing import Any

import numpy as np

# Where scikit-learn's neighbours, kernels and imputers keep rows, perhaps scaled or encoded.
_ATTRIBUTES = {"_fit_X", "support_vectors_", "X_fit_", "X_train_", "X_", "component_indices_"}
_COMPARED_ROWS = 16


def holds_rows(estimator: Any, table: Any) -> bool:
    """Looks at every object that its pickle has, for a known attribute or a copy of `table`."""
    found = False

    class Inspector(pickle.Pickler):
        def reducer_override(self, part: Any) -> Any:
            nonlocal found
            attributes = getattr(part, "__dict__", {})
            found = found or not _ATTRIBUTES.isdisjoint(attributes) or _copies(part, table)
            return NotImplemented

    with open(os.devnull, "wb") as nowhere:
        Inspector(nowhere, 5).dump(estimator)
    return found


def _copies(part: Any, table: Any) -> bool:
    """Whether it has the shape of the table, or is a matrix that is mostly some of its rows."""
    shape = getattr(part, "shape", None)
    if not isinstance(shape, tuple) or len(shape) != 2 or shape[1] != table.shape[1]:
        return False
    # A square one may be of columns by columns, as a covariance is.
    if shape[0] == len(table) != shape[1]:
        return True
    if not all(isinstance(rows, np.ndarray) and rows.dtype.kind == "f" for rows in (part, table)):
        return False
    rows = table.astype(part.dtype, copy=False)
    tried = [row for row in part[:_COMPARED_ROWS] if row.any()]
    copied = sum(((rows == row) | np.isnan(rows) & np.isnan(row)).all(1).any() for row in tried)
    return bool(2 * copied > len(tried))
