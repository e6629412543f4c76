"""Locates the partitions of a table and of its special columns, and checks that they agree."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from dask.base import is_dask_collection
from dask.sizeof import sizeof
from distributed import Client, Future, futures_of, wait

from .._data.columns import column_name
from .._data.parts import is_cell
from .._errors import DataError, DataTypeError, ParameterError, TabmillError

# A partition moves to another worker only if its holder would exceed this multiple of an even load.
_TOLERANCE = 1.25
_KINDS = {"b": "booleans", "M": "times", "m": "durations", **dict.fromkeys("iuf", "numbers")}
_KINDS_OF_OBJECTS = {
    "boolean": "booleans",
    **dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal"], "numbers"),
}


class Piece(NamedTuple):
    """One partition. Before it reaches a worker, futures stand for the values."""

    table: Any
    special_columns: dict[str, Any]


class OpaqueDict(dict[str, Any]):
    """A dict that Dask passes unchanged. It would search a plain dict for tasks and keys."""


class _Summary(NamedTuple):
    rows: int
    size: int
    # Each column's name and kind. One with no values has no kind.
    columns: list[tuple[str, str | None]]


def workers_of(client: Client) -> dict[str, dict[str, Any]]:
    """Lists the workers. It waits a while for one, since a cluster may be replacing its last."""
    try:
        client.wait_for_workers(1, timeout=60)
    except TimeoutError as error:
        raise TabmillError("the cluster has no workers. Start some") from error
    return dict(sorted(client.scheduler_info(n_workers=-1)["workers"].items()))


def by_rows(collection: Any) -> Any:
    """Rechunks an array so that each block has all columns."""
    is_cut = hasattr(collection, "chunks") and collection.ndim == 2 and collection.numblocks[1] > 1
    return collection.rechunk({1: -1}) if is_cut else collection


def require_table(frame: Any) -> None:
    if not is_dask_collection(frame) or getattr(frame, "ndim", 0) != 2:
        raise DataTypeError(
            f"the table is a {type(frame).__module__}.{type(frame).__name__}. "
            "Give a Dask DataFrame, as dask.dataframe.from_pandas makes one, or a Dask matrix"
        )


def _kind(values: Any) -> str | None:
    if isinstance(values, np.ndarray) and values.dtype.kind in "iu":
        return "numbers"
    import pandas as pd

    series = pd.Series(values, copy=False)
    if not series[:100].notna().any() and series.isna().all():
        return None
    if isinstance(series.dtype, pd.CategoricalDtype):
        return "categories"
    inferred = pd.api.types.infer_dtype(series) if series.dtype == object else ""
    return _KINDS.get(series.dtype.kind) or _KINDS_OF_OBJECTS.get(inferred, "text")


def _columns(values: Any, label: str) -> list[tuple[str, str | None]]:
    if hasattr(values, "columns"):
        return [(column_name(name), _kind(column)) for name, column in values.items()]
    if values.ndim == 1:
        return [(label, _kind(values))]
    names = [f"{label}{index}" for index in range(values.shape[1])]
    if values.dtype.kind in "biuf":
        return [(name, "numbers") for name in names]
    return [(name, _kind(column)) for name, column in zip(names, values.T, strict=True)]


def _summarize(table: Any, special_columns: dict[str, Any]) -> _Summary:
    columns = _columns(table, "x")
    rows = table.shape[0]
    for use, values in special_columns.items():
        if values.shape[0] != rows:
            raise DataError(
                f"it has {rows:,} rows, but its {use} has {values.shape[0]:,}. Partition both alike"
            )
        columns += _columns(values, use)
    return _Summary(rows, sum(map(sizeof, [table, *special_columns.values()])), columns)


def _check_agreement(summaries: dict[int, _Summary]) -> None:
    first, expected = next(iter(summaries.items()))
    names = [name for name, _ in expected.columns]
    # For each column, the first partition that has values in it, and their kind.
    kinds: dict[int, tuple[int, str]] = {}
    for number, summary in summaries.items():
        if (columns := [name for name, _ in summary.columns]) != names:
            lacks = [f'lacks the column "{name}" of' for name in names if name not in columns]
            adds = [
                f'has a column "{name}" that is not in' for name in columns if name not in names
            ]
            problem = [*lacks, *adds, "has its columns in another order than"][0]
            raise DataError(
                f"partition {number} {problem} partition {first}. Give all the same columns"
            )
        for index, (name, kind) in enumerate(summary.columns):
            if not kind:
                continue
            known_number, known_kind = kinds.setdefault(index, (number, kind))
            if known_kind != kind:
                raise DataError(
                    f'partition {number} has {kind} in column "{name}", and partition '
                    f"{known_number} has {known_kind}. Give the column one type, as with astype"
                )


class Partitions:
    """The non-empty partitions of a table and of its special columns, by partition number."""

    def __init__(self, client: Client, frame: Any, special_columns: dict[str, Any]) -> None:
        require_table(frame)
        if special_columns["target"] is None:
            raise ParameterError("target is None. Give the name of a column, or its values")
        self._client = client
        self._frame = by_rows(frame)
        self._distributed = {
            use: values for use, values in special_columns.items() if is_dask_collection(values)
        }
        for use, collection in self._distributed.items():
            _require_rows(use, collection)
        self.names = {
            use: values for use, values in special_columns.items() if _names_columns(values, frame)
        }
        self._in_memory = {
            use: _array(use, values, frame)
            for use, values in special_columns.items()
            if use not in self._distributed and use not in self.names
        }
        self.uses = list(special_columns)
        self.bytes = 0
        self.pieces: dict[int, Piece] = {}
        self._rows: dict[int, int] = {}

    def _blocks(self, use: str, collection: Any) -> list[Any]:
        chunks = getattr(self._frame, "chunks", [[np.nan]])[0]
        if hasattr(collection, "chunks") and not np.isnan([*chunks, collection.shape[0]]).any():
            if collection.shape[0] != sum(chunks):
                raise DataError(
                    f"the {use} has {collection.shape[0]:,} rows, but the table has {sum(chunks):,}"
                )
            collection = collection.rechunk({0: chunks})
        blocks = by_rows(collection).to_delayed()
        return list(blocks.ravel() if isinstance(blocks, np.ndarray) else blocks)

    def _all_blocks(self) -> dict[str, list[Any]]:
        """Lists each collection's blocks. Frames are joined so that Dask splits them all alike."""
        collections = {"table": self._frame, **self._distributed}
        frames = {
            use: collection
            for use, collection in collections.items()
            if not hasattr(collection, "chunks")
            if collection.npartitions == self._frame.npartitions
        }
        blocks = {
            use: self._blocks(use, collection)
            for use, collection in collections.items()
            if use not in frames
        }
        if len(frames) > 1:
            from dask.dataframe import map_partitions

            options: Any = {"align_dataframes": False, "enforce_metadata": False}
            joined = map_partitions(_as_tuple, *frames.values(), meta=(None, object), **options)
            parts = joined.to_delayed()
            blocks |= {use: [part[index] for part in parts] for index, use in enumerate(frames)}
        else:
            blocks |= {use: self._blocks(use, collection) for use, collection in frames.items()}
        return {use: blocks[use] for use in collections}

    def _submit(self) -> list[Piece]:
        """Starts to compute the partitions. Those that are not persisted are spread evenly."""
        blocks = self._all_blocks()
        count = len(blocks["table"])
        for use, use_blocks in blocks.items():
            if len(use_blocks) != count:
                raise DataError(
                    f"the {use} has {len(use_blocks)} partitions, and the table {count}. "
                    "Cut both alike"
                )
        workers: list[Any] = [None] if futures_of(self._frame) else list(workers_of(self._client))
        pieces = []
        for worker, numbers in zip(
            workers, np.array_split(range(count), len(workers)), strict=True
        ):
            wanted = [delayed[number] for number in numbers for delayed in blocks.values()]
            where: Any = {"workers": [worker], "allow_other_workers": True} if worker else {}
            futures = iter(self._client.compute(wanted, **where))
            pieces += [
                Piece(next(futures), {use: next(futures) for use in self._distributed})
                for _ in numbers
            ]
        return pieces

    def compute(self) -> None:
        """Computes and checks the partitions, and fills in `pieces` and `bytes`."""
        pieces = self._submit()
        futures = [self._client.submit(_summarize, *piece, pure=False) for piece in pieces]
        summaries = {number: _result(number, future) for number, future in enumerate(futures)}
        summaries = {number: summary for number, summary in summaries.items() if summary.rows}
        if not summaries:
            raise DataError("the table has no rows. Give one that has some")
        _check_agreement(summaries)
        self._rows = {number: summary.rows for number, summary in summaries.items()}
        self.bytes = sum(summary.size for summary in summaries.values())
        ends = np.cumsum([0, *self._rows.values()])
        for use, array in self._in_memory.items():
            if array.shape[0] != ends[-1]:
                raise DataError(
                    f"the {use} has {array.shape[0]:,} rows, but the table has {ends[-1]:,}"
                )
        for number, start, end in zip(summaries, ends, ends[1:], strict=False):
            sliced = {
                use: getattr(values, "iloc", values)[start:end]
                for use, values in self._in_memory.items()
            }
            self.pieces[number] = Piece(
                pieces[number].table, pieces[number].special_columns | sliced
            )

    def shards(self) -> dict[str, list[int]]:
        """Assigns partitions to workers, the most loaded first. Lost ones are computed again."""
        tables = {number: piece.table for number, piece in self.pieces.items()}
        wait(list(tables.values()))
        for number, table in tables.items():
            if table.status != "finished":
                _result(number, table)
        shards: dict[str, list[int]] = {worker: [] for worker in workers_of(self._client)}
        holders = self._client.who_has(list(tables.values()))
        loads = dict.fromkeys(shards, 0)
        even_load = sum(self._rows.values()) / len(shards)
        unassigned = []

        def assign(number: int, workers: Sequence[str]) -> None:
            worker = min(workers, key=loads.__getitem__)
            shards[worker].append(number)
            loads[worker] += self._rows[number]

        for number in sorted(tables, key=lambda number: -self._rows[number]):
            room = _TOLERANCE * even_load - self._rows[number]
            candidates = [
                worker for worker in holders.get(tables[number].key, ()) if worker in loads
            ]
            if candidates := [worker for worker in candidates if loads[worker] <= max(room, 0)]:
                assign(number, candidates)
            else:
                unassigned.append(number)
        for number in unassigned:
            assign(number, list(shards))
        ordered = sorted(shards, key=lambda worker: -loads[worker])
        return {worker: sorted(shards[worker]) for worker in ordered if shards[worker]}


def _as_tuple(*parts: Any) -> tuple[Any, ...]:
    return parts


def _require_rows(use: str, values: Any) -> None:
    if not isinstance(getattr(values, "ndim", 0), int) or getattr(values, "ndim", 0) == 0:
        raise DataTypeError(
            f"the {use} has no rows. Give the name of a column, a Dask Series or Array, or an array"
        )


def _array(use: str, column: Any, frame: Any) -> Any:
    if hasattr(column, "shape"):
        return column
    values = np.asarray(column)
    names = list(getattr(frame, "columns", ()))
    _require_rows(use, values)
    if values.dtype.kind != "U":
        return values
    if len(values) <= len(names) and any(name in names for name in column):
        absent = next(name for name in column if name not in names)
        raise DataError(f'there is no column "{absent}". Give the {use} among {names}')
    # NumPy would turn a NaN among strings into the string "nan".
    return np.array(column, object)


def _names_columns(column: Any, frame: Any) -> bool:
    if is_dask_collection(column) or not isinstance(column, list | tuple):
        return not is_dask_collection(column) and is_cell(column)
    return all(isinstance(name, str) and name in getattr(frame, "columns", ()) for name in column)


def _result(number: int, future: Future[Any]) -> Any:
    try:
        return future.result()
    except Exception as error:
        if future.status in ("cancelled", "lost"):
            raise DataError(
                f"partition {number} was lost with a worker, and Dask cannot compute it again. "
                "Read the table from files, and do not scatter it"
            ) from error
        raise DataError(f"partition {number}: {error}") from error
