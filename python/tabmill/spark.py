"""A model as a function for Spark's `mapInArrow`. The executors need tabmill and PyArrow."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

try:
    import pyarrow as pa
except ImportError as error:
    raise ImportError("tabmill.spark needs PyArrow: pip install pyarrow") from error

from ._data.columns import column_names, quote_names
from ._errors import DataError
from ._scoring import Scorer

__all__ = ["Predictor", "predict"]

_ARROW_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
_SPARK_TYPES = {bool: "boolean", int: "long", float: "double", str: "string"}


class Predictor:
    """Maps Arrow batches to batches of their columns, the prediction and any probabilities.

    Use it as in `frame.mapInArrow(predictor, predictor.schema(frame.schema))`.

    Parameters
    ----------
    model : a `Model` or a fitted estimator
    keep : the columns to copy to the output; all if absent
    interval : a coverage such as 0.9, which adds `lower` and `upper`
    threshold, strict, n_jobs : as for `Model.predict`. Spark gives a task one core by default.
    """

    def __init__(
        self,
        model: Any,
        *,
        keep: str | Sequence[str] | None = None,
        threshold: float | None = None,
        interval: float | None = None,
        strict: bool = False,
        n_jobs: int | None = 1,
    ) -> None:
        self._keep = None if keep is None else column_names(keep)
        self._scorer = Scorer(
            model, threshold=threshold, interval=interval, strict=strict, n_jobs=n_jobs
        )

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            output = batch.select(self._kept(batch.schema.names))
            for name, cells in self._scorer(batch).items():
                column = pa.array(cells, _ARROW_TYPES[self._scorer.types[name]])
                output = output.append_column(name, column)
            yield output

    def schema(self, input_schema: Any) -> Any:
        """The `StructType` of the output, given that of the input.

        A column that the model needs and the input lacks is an error here, before any job starts.
        """
        self._scorer({name: [] for name in input_schema.names})
        kept = [input_schema.fields[index] for index in self._kept(input_schema.names)]
        schema = type(input_schema)(kept)
        for name, kind in self._scorer.types.items():
            schema.add(name, _SPARK_TYPES[kind])
        return schema

    def _kept(self, names: list[str]) -> list[int]:
        """The positions of the columns to copy."""
        kept = names if self._keep is None else self._keep
        if absent := set(kept) - set(names):
            raise DataError(f"keep has {quote_names(absent)}, which the table lacks. Correct it")
        # Spark ignores the case of names by default.
        results = {name.lower() for name in self._scorer.types}
        if clashing := [name for name in kept if name.lower() in results]:
            raise DataError(
                f"a result has the name of the column {quote_names(clashing)}. "
                "Rename the column, or leave it out of keep"
            )
        return list(range(len(names))) if self._keep is None else list(map(names.index, kept))


def predict(model: Any, frame: Any, **options: Any) -> Any:
    """A Spark DataFrame with the results added. The `options` are those of `Predictor`."""
    predictor = Predictor(model, **options)
    return frame.mapInArrow(predictor, predictor.schema(frame.schema))
