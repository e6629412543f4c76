"""A trained model, and how it is saved and loaded."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from .. import _native, _options
from .._data.columns import column_names
from .._errors import ParameterError
from .._notes import warn
from .._types import ReadOptions
from .forecasting import ForecastMixin
from .inspection import InspectionMixin
from .prediction import PredictionMixin


class Model(PredictionMixin, ForecastMixin, InspectionMixin):
    """The whole path from raw columns to predictions, from `tabmill.fit` or `tabmill.load`.

    Methods take any table that `tabmill.fit` takes, or one row, and may be called from many
    threads at once. Columns are matched by name, or for an array by position. A level that training
    did not have counts as missing and gives a `TabmillWarning`, as does a number far outside its
    range in training; with `strict` both are errors. `read` is as for `tabmill.fit`.
    """

    def save(self, path: str | os.PathLike[str], *, prediction_only: bool = False) -> None:
        """Writes the model file. An existing file is replaced only once the new one is complete.

        With `prediction_only` a Tsetlin machine leaves out its states, so training cannot resume.
        """
        (self._native.for_prediction() if prediction_only else self._native).save(path)

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        interval: float | None = None,
        dialect: str | None = None,
        table: str | None = None,
        keep: str | Sequence[str] | None = None,
        ids: bool = True,
    ) -> None:
        """Writes the model as ONNX, with an input for each column, or as one SQL query.

        `interval` adds a prediction interval with that coverage. For SQL give `dialect`, which is
        "duckdb", "postgres" or "sqlite", and the `table` to read. The query copies the columns in
        `keep`, and with `ids` the identifiers. A part that the format cannot hold is refused by
        name.
        """
        interval = None if interval is None else _options.check_fraction("interval", interval)
        is_sql = os.fspath(path).lower().endswith(".sql")
        sql = None
        if dialect is not None and table is not None:
            sql = (str(dialect), str(table), column_names(keep), bool(ids))
        elif is_sql or dialect is not None or table is not None or keep is not None:
            raise ParameterError(
                'SQL needs a dialect and a table. Give both, as in dialect="duckdb", table="orders"'
            )
        self._native.export(path, interval, sql)

    def to(self, device: str) -> Model:
        """Predicts tables on `device` from now on, and returns this model.

        A model that was just trained, loaded or unpickled is on the CPU, and one row is always
        predicted there. A Gaussian process agrees between devices to 0.1%, and others exactly.
        """
        self._native = self._native.to(str(device))
        return self

    def distill(
        self,
        X: Any,
        *,
        max_latency: str | None = None,
        params: Mapping[str, Any] | None = None,
        random_state: Any = 0,
        read: ReadOptions = None,
        n_jobs: int | None = None,
    ) -> Model:
        """One small booster that has learned this model's predictions, on `X` and rows near it.

        `X` needs no target. With `max_latency`, such as "20us", the booster is made small enough to
        predict a row in that time on this machine. `params` are such as `{"boost.max_depth": 4}`.
        """
        latency = None if max_latency is None else str(max_latency)
        settings = (latency, _options.to_json(dict(params or {})), _options.seed(random_state))
        options = _options.predict_options(False, n_jobs, read)
        student = Model(self._native.distill(self._as_source(X), *settings, options))
        warn([note for note in student.notes if note["code"] != "distilled"], stacklevel=3)
        return student

    def _copy_beside(self, X: Any) -> Model:
        """This model on the CUDA device of the array `X`, if it can take its values there."""
        if self.device != "cpu" or not (self._native.takes_bins() or self._native.takes_bits()):
            return self
        device = f"cuda:{X.__dlpack_device__()[1]}"
        copies: dict[str, Model] = vars(self).setdefault("_copies", {})
        if device not in copies:
            copies[device] = Model(self._native.to(device))
        return copies[device]

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_bytes, (self._native.to_bytes(),)

    def _repr_html_(self) -> str:
        return self._native.summary_html()

    def __repr__(self) -> str:
        scored = [entry for entry in self._facts["leaderboard"] if entry["score"] is not None]
        score = "".join(
            f", held-out {entry['metric']} {entry['score']:.5g}" for entry in scored[:1]
        )
        notes = "".join(f"\n  note: {note['message']}" for note in self._facts["notes"])
        return f"<tabmill.Model: {self.task} of {self.target!r}{score}{notes}>"


def load(path: str | os.PathLike[str], *, trust: bool = False) -> Model:
    """Reads a model file. No code in it is run, unless you `trust` one that holds an estimator."""
    return Model(_native.Model.load(path, trust is True))


def _from_bytes(content: bytes) -> Model:
    """Pickles name this function, so it must stay here."""
    # A pickle can already run any code.
    return Model(_native.Model.from_bytes(content, trust=True))
