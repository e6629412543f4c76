"""Forecasting with a model that was trained with a horizon."""

from __future__ import annotations

import json
from datetime import timedelta, timezone
from importlib.util import find_spec
from typing import Any

import numpy as np

from .. import _options
from .._dataset import Dataset
from .._notes import warn
from .._types import ReadOptions
from .base import BaseModel


class ForecastMixin(BaseModel):
    """The method of `Model` that forecasts."""

    def forecast(
        self,
        X: Any = None,
        *,
        level: float = 0.9,
        read: ReadOptions = None,
        n_jobs: int | None = None,
    ) -> Any:
        """The next `horizon` steps of each series, as a pandas frame; without pandas, as a dict.

        It has the series' columns, the time, `prediction`, and `lower` and `upper` at `level`.
        Rows of `X` that have the target are newer history, or new series. Its other rows bring
        the columns that are known ahead.
        """
        source = None
        if X is not None:
            dataset = Dataset(X)
            dataset._adopt_names(self._tuple_names)
            source = dataset._source(lambda _: True)
        level = _options.check_fraction("level", level)
        options = _options.predict_options(False, n_jobs, read)
        cells, notes = self._native.forecast(source, level, options)
        warn(notes, stacklevel=3)

        columns = {name: np.array(values) for name, values in json.loads(cells)}
        name = self._facts["dependence"]["time"]
        [time] = [column for column in self.schema["columns"] if column["name"] == name]
        if time["role"] == "datetime":
            columns[name] = np.round(columns[name] * 1e6).astype(np.int64).astype("datetime64[us]")
        if find_spec("pandas") is None:
            return columns
        import pandas as pd

        frame = pd.DataFrame(columns)
        if (zone := _zone(time.get("clock", {}))) is not None:
            frame[name] = frame[name].dt.tz_localize("UTC").dt.tz_convert(zone)
        return frame


def _zone(clock: dict[str, Any]) -> str | timezone | None:
    """The zone of a column's times, or its one offset; UTC if they had several."""
    offsets = clock.get("offsets", [])
    if "zone" in clock or not offsets:
        return clock.get("zone")
    return timezone(timedelta(seconds=offsets[0] if len(offsets) == 1 else 0))
