"""The partitions of a table and of its answers: where they are, and whether they agree."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from dask.base import is_dask_collection
from dask.sizeof import sizeof
from distributed import Client, Future, futures_of, wait

from .._errors import DataError, DataTypeError, ParameterError, TabmillError
from .._parts import is_cell
from .._tables import column_name

# A worker hands on partitions only while it has so many times its share.
_TOLERANCE = 1.25
_KINDS = {"b": "truth values", "M": "times", "m": "durations", **dict.fromkeys("iuf", "numbers")}
_KINDS_OF_OBJECTS = {
    "boolean": "truth values",
    **dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal"], "numbers"),
}


class Piece(NamedTuple):
    """One partition. Before it reaches a worker, futures stand for the values."""

    table: Any
    answers: dict[str, Any]


class Sealed(dict[str, Any]):
    """An argument that Dask leaves as it is. It would search a plain dict for tasks and keys."""


class _Facts(NamedTuple):
    rows: int
    size: int
    # Each column's name and kind. One with no values has no kind.
    columns: list[tuple[str, str | None]]


def workers_of(client: Client) -> dict[str, dict[str, Any]]:
    """Waits a while for one, since a cluster may be replacing its last."""
    try:
        client.wait_for_workers(1, timeout=60)
    except TimeoutError as error:
        raise TabmillError("the cluster has no workers. Start some") from error
    return dict(sorted(client.scheduler_info(n_workers=-1)["workers"].items()))


def by_rows(collection: Any) -> Any:
    """An array is cut only between rows."""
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
        return [(column_name(name), _kind(own)) for name, own in values.items()]
    if values.ndim == 1:
        return [(label, _kind(values))]
    names = [f"{label}{place}" for place in range(values.shape[1])]
    if values.dtype.kind in "biuf":
        return [(name, "numbers") for name in names]
    return [(name, _kind(own)) for name, own in zip(names, values.T, strict=True)]


def _facts(table: Any, answers: dict[str, Any]) -> _Facts:
    columns, rows = _columns(table, "x"), table.shape[0]
    for use, own in answers.items():
        if own.shape[0] != rows:
            raise DataError(
                f"it has {rows:,} rows, but its {use} has {own.shape[0]:,}. Cut both alike"
            )
        columns += _columns(own, use)
    return _Facts(rows, sum(map(sizeof, [table, *answers.values()])), columns)


def _check_agreement(facts: dict[int, _Facts]) -> None:
    (first, usual), kinds = next(iter(facts.items())), dict[int, tuple[int, str]]()
    names = [name for name, _ in usual.columns]
    for number, own in facts.items():
        if (found := [name for name, _ in own.columns]) != names:
            lacks = [f'lacks the column "{own}" of' for own in names if own not in found]
            adds = [f'has a column "{own}" that is not in' for own in found if own not in names]
            problem = [*lacks, *adds, "has its columns in another order than"][0]
            raise DataError(
                f"partition {number} {problem} partition {first}. Give all the same columns"
            )
        for place, (name, kind) in enumerate(own.columns):
            if kind and (known := kinds.setdefault(place, (number, kind)))[1] != kind:
                raise DataError(
                    f'partition {number} has {kind} in column "{name}", and partition {known[0]} '
                    f"has {known[1]}. Give the column one type, as with astype"
                )


class Partitions:
    """Those that have rows, by their numbers."""

    def __init__(self, client: Client, frame: Any, answers: dict[str, Any]) -> None:
        require_table(frame)
        if answers["target"] is None:
            raise ParameterError("target is None. Give the name of a column, or its values")
        self._client, self._frame = client, by_rows(frame)
        self._spread = {use: own for use, own in answers.items() if is_dask_collection(own)}
        for use, own in self._spread.items():
            _require_rows(use, own)
        self.names = {use: own for use, own in answers.items() if _names_columns(own, frame)}
        self._given = {
            use: _array(use, own, frame)
            for use, own in answers.items()
            if use not in self._spread and use not in self.names
        }
        self.uses, self.bytes = list(answers), 0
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
        """Frames are joined first. Dask would else read, cut and shuffle each in its own way."""
        given = {"table": self._frame, **self._spread}
        frames = {
            use: own
            for use, own in given.items()
            if not hasattr(own, "chunks")
            if own.npartitions == self._frame.npartitions
        }
        blocks = {use: self._blocks(use, own) for use, own in given.items() if use not in frames}
        if len(frames) > 1:
            from dask.dataframe import map_partitions

            alone: Any = {"align_dataframes": False, "enforce_metadata": False}
            both = map_partitions(_together, *frames.values(), meta=(None, object), **alone)
            parts = both.to_delayed()
            blocks |= {use: [own[place] for own in parts] for place, use in enumerate(frames)}
        else:
            blocks |= {use: self._blocks(use, own) for use, own in frames.items()}
        return {use: blocks[use] for use in given}

    def _computed(self) -> list[Piece]:
        """What is persisted stays where it is, and the rest is dealt out evenly."""
        blocks = self._all_blocks()
        count = len(blocks["table"])
        for use, own in blocks.items():
            if len(own) != count:
                raise DataError(
                    f"the {use} has {len(own)} partitions, and the table {count}. Cut both alike"
                )
        homes: list[Any] = [None] if futures_of(self._frame) else list(workers_of(self._client))
        pieces = []
        for home, numbers in zip(homes, np.array_split(range(count), len(homes)), strict=True):
            wanted = [own[number] for number in numbers for own in blocks.values()]
            where: Any = {"workers": [home], "allow_other_workers": True} if home else {}
            futures = iter(self._client.compute(wanted, **where))
            pieces += [
                Piece(next(futures), {use: next(futures) for use in self._spread}) for _ in numbers
            ]
        return pieces

    def place(self) -> None:
        pieces = self._computed()
        futures = [self._client.submit(_facts, *own, pure=False) for own in pieces]
        facts = {number: _result(number, own) for number, own in enumerate(futures)}
        facts = {number: own for number, own in facts.items() if own.rows}
        if not facts:
            raise DataError("the table has no rows. Give one that has some")
        _check_agreement(facts)
        self._rows = {number: own.rows for number, own in facts.items()}
        self.bytes, ends = (
            sum(own.size for own in facts.values()),
            np.cumsum([0, *self._rows.values()]),
        )
        for use, own in self._given.items():
            if own.shape[0] != ends[-1]:
                raise DataError(
                    f"the {use} has {own.shape[0]:,} rows, but the table has {ends[-1]:,}"
                )
        for number, start, end in zip(facts, ends, ends[1:], strict=False):
            given = {use: getattr(own, "iloc", own)[start:end] for use, own in self._given.items()}
            self.pieces[number] = Piece(pieces[number].table, pieces[number].answers | given)

    def shares(self) -> dict[str, list[int]]:
        """Each worker's partitions, the largest share first. Lost ones are computed again."""
        tables = {number: own.table for number, own in self.pieces.items()}
        wait(list(tables.values()))
        for number, own in tables.items():
            if own.status != "finished":
                _result(number, own)
        shares: dict[str, list[int]] = {own: [] for own in workers_of(self._client)}
        holders, loads = self._client.who_has(list(tables.values())), dict.fromkeys(shares, 0)
        fair, homeless = sum(self._rows.values()) / len(shares), []

        def give(number: int, workers: Sequence[str]) -> None:
            worker = min(workers, key=loads.__getitem__)
            shares[worker].append(number)
            loads[worker] += self._rows[number]

        for number in sorted(tables, key=lambda own: -self._rows[own]):
            room = _TOLERANCE * fair - self._rows[number]
            homes = [own for own in holders.get(tables[number].key, ()) if own in loads]
            if homes := [own for own in homes if loads[own] <= max(room, 0)]:
                give(number, homes)
            else:
                homeless.append(number)
        for number in homeless:
            give(number, list(shares))
        ordered = sorted(shares, key=lambda own: -loads[own])
        return {own: sorted(shares[own]) for own in ordered if shares[own]}


def _together(*parts: Any) -> tuple[Any, ...]:
    return parts


def _require_rows(use: str, values: Any) -> None:
    if not isinstance(getattr(values, "ndim", 0), int) or getattr(values, "ndim", 0) == 0:
        raise DataTypeError(
            f"the {use} has no rows. Give the name of a column, a Dask Series or Array, or an array"
        )


def _array(use: str, given: Any, frame: Any) -> Any:
    if hasattr(given, "shape"):
        return given
    values, names = np.asarray(given), list(getattr(frame, "columns", ()))
    _require_rows(use, values)
    if values.dtype.kind != "U":
        return values
    if len(values) <= len(names) and any(own in names for own in given):
        absent = next(own for own in given if own not in names)
        raise DataError(f'there is no column "{absent}". Give the {use} among {names}')
    # NumPy would turn a gap among words into the word "nan".
    return np.array(given, object)


def _names_columns(given: Any, frame: Any) -> bool:
    if is_dask_collection(given) or not isinstance(given, list | tuple):
        return not is_dask_collection(given) and is_cell(given)
    return all(isinstance(own, str) and own in getattr(frame, "columns", ()) for own in given)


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
