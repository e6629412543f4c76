"""The rule by which a model turns cells into bins."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native, _options
from ._data.base import BaseDataset
from ._data.columns import name_matcher, printed_tuples
from ._notes import warn
from ._types import ReadOptions


class Binning:
    """How a tree model turns each feature into a byte, from `model.binning`.

    Bin 0 is a missing value or an unseen level. It can be pickled, and compared with `==`.
    """

    def __init__(self, native: _native.Binning) -> None:
        self._native = native

    @property
    def feature_names(self) -> list[str]:
        """The columns that it bins, in the order of their bins."""
        return self._native.names()

    @property
    def counts(self) -> list[int]:
        """How many bins each feature has, including the bin for missing values."""
        return self._native.counts()

    def transform(
        self, X: Any, *, strict: bool = False, read: ReadOptions = None, n_jobs: int | None = None
    ) -> NDArray[np.uint8]:
        """The bins of any table that the model could predict, a column for each feature."""
        dataset = BaseDataset(X)
        names = self.feature_names
        dataset._adopt_names(printed_tuples(names))
        source = dataset._source(name_matcher(names), {})
        bins, notes = self._native.transform(source, _options.predict_options(strict, n_jobs, read))
        warn(dataset._notes(), stacklevel=3)
        warn(notes, stacklevel=3)
        return bins.reshape(-1, len(names))

    def to_json(self) -> str:
        """Text that `from_json` reads, in this version and all later ones."""
        return self._native.to_json()

    @staticmethod
    def from_json(text: str) -> Binning:
        """Reads what `to_json` wrote. Pickles name this method."""
        return Binning(_native.Binning.from_json(text))

    def __reduce__(self) -> tuple[Any, ...]:
        return Binning.from_json, (self.to_json(),)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Binning) and self._native == other._native

    def __repr__(self) -> str:
        return f"<tabmill.Binning of {len(self.counts)} features>"
