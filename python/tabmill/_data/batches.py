"""Reads batches of rows, checks each against the first, and spools them to disk."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from .. import _native
from .._errors import DataError, DataTypeError, ParameterError
from .base import SPECIAL_COLUMNS, BaseDataset
from .columns import quote_names
from .interop import is_sparse
from .parts import is_cell
from .tables import Parts, is_path, labels_of

_KEYWORDS = {"X", *SPECIAL_COLUMNS, "feature_names", "roles", "categories", "metadata"}


def spool(
    batches: Iterable[Any],
    directory: str | os.PathLike[str] | None,
    memory: str | int,
    columns: Mapping[str, Any],
) -> BaseDataset:
    """Builds the result of `Dataset.from_batches`. `columns` applies to every batch."""
    if unknown := sorted(set(columns) - (_KEYWORDS - {"X"})):
        raise ParameterError(f'there is no argument "{unknown[0]}". Give those of Dataset')
    if is_path(batches) or hasattr(batches, "columns") or not isinstance(batches, Iterable):
        raise DataTypeError("give the batches as an iterable of tables, such as a generator")
    spooled = _native.Spool(str(memory), directory)
    try:
        dataset = _fill(spooled, batches, columns)
    finally:
        # A traceback would otherwise hold on to the disk space.
        spooled.close()
    dataset._running = {"memory": str(memory), "spill_dir": directory}
    return dataset


def _fill(
    spooled: _native.Spool, batches: Iterable[Any], columns: Mapping[str, Any]
) -> BaseDataset:
    first: BaseDataset | None = None
    layout: Parts | None = None
    for number, raw_batch in enumerate(batches, 1):
        try:
            batch = _as_dataset(raw_batch, columns)
            first = first or _without_rows(batch)
            _check_agreement(first, batch)
            source = batch._source(batch._is_read, first._uses)
            if isinstance(source, str):
                raise DataTypeError("it is a path. Read the file, and give its rows")
            layout = layout or Parts([], source.unnamed)
            _check_width(layout.unnamed, source.unnamed)
            categorical = {
                name
                for name, role in first._facts.get("roles", {}).items()
                if role == "categorical"
            }
            spooled.push(source, categorical | set(first._facts.get("categories", ())))
            first._copied_from |= batch._copied_from
        except (DataError, ParameterError) as error:
            raise type(error)(f"batch {number}: {error}") from None
    if first is None or layout is None:
        raise DataError("there are no batches. If they come from a generator, make it afresh")
    first._X = spooled.finish()
    first._names = None
    first._unnamed = layout.unnamed
    return first


def _as_dataset(batch: Any, columns: Mapping[str, Any]) -> BaseDataset:
    # A data loader gives a list where others give a tuple.
    if isinstance(batch, list) and batch and len(getattr(batch[0], "shape", ())) == 2:
        batch = tuple(batch)
    if isinstance(batch, tuple) and 1 <= len(batch) <= 3 and _is_table(batch[0]):
        batch = dict(zip(("X", "y", "weight"), batch, strict=False))
    if isinstance(batch, Mapping) and not is_sparse(batch) and _is_table(batch.get("X")):
        if unknown := sorted(map(str, set(batch) - _KEYWORDS)):
            raise ParameterError(f'it has the key "{unknown[0]}". Give the arguments of Dataset')
        arguments = {key: value for key, value in batch.items() if value is not None}
        if repeated := sorted(set(arguments) & set(columns)):
            raise ParameterError(f"it has its own {repeated[0]}. Give that only once")
        return BaseDataset(**arguments, **columns)
    return BaseDataset(batch, **columns)


def _is_table(data: Any) -> bool:
    if isinstance(data, list) and data:
        return not is_cell(data[0])
    is_matrix = len(getattr(data, "shape", ())) == 2 or hasattr(data, "__dlpack__")
    is_named = isinstance(data, BaseDataset) or labels_of(data) is not None
    return is_named or (is_matrix and getattr(data, "ndim", 2) == 2)


def _without_rows(batch: BaseDataset) -> BaseDataset:
    """Copies a batch's column names and options, which later batches must agree with."""
    first = BaseDataset(batch)
    first._names = batch.feature_names
    first._X = None
    first._frame = None
    first._values = {}
    return first


def _check_agreement(first: BaseDataset, batch: BaseDataset) -> None:
    for use in SPECIAL_COLUMNS:
        count = len(batch._uses.get(use, ()))
        expected_count = len(first._uses.get(use, ()))
        description = {
            "y": "labels",
            "weight": "weights",
            "group": "groups",
            "query": "queries",
            "event": "events",
            "exposure": "an exposure",
            "noise": "noises",
        }.get(use, "a baseline")
        if bool(count) != bool(expected_count):
            in_batch, in_first = ("has", "has none") if count else ("lacks", "has")
            raise DataError(
                f"it {in_batch} {description}, but batch 1 {in_first}. Give them in all or in none"
            )
        if count != expected_count:
            raise DataError(
                f"its {use} has {count} columns, but that of batch 1 has {expected_count}. "
                "Make them the same"
            )
        others = {
            name for other in SPECIAL_COLUMNS if other != use for name in first._uses.get(other, ())
        }
        if swapped := others.intersection(batch._uses.get(use, ())):
            raise DataError(
                f"it takes {description} from {quote_names(swapped)}, which has another use in "
                "batch 1. Give every batch the same"
            )
    names = batch.feature_names
    expected = first._names
    if (names is None) != (expected is None):
        in_batch, in_first = ("no names", "some") if names is None else ("names", "none")
        raise DataError(
            f"its columns have {in_batch}, but batch 1 has {in_first}. Name all or none"
        )
    if names is not None and expected is not None and sorted(names) != sorted(expected):
        lacking = quote_names(set(expected) - set(names))
        extra = quote_names(set(names) - set(expected))
        raise DataError(
            f"its columns are not those of batch 1 (lacking: {lacking}; extra: {extra}). "
            "Give every batch the same columns, each once"
        )
    for kind in ("roles", "categories", "metadata"):
        current = batch._facts.get(kind, {})
        original = first._facts.get(kind, {})
        if differing := {
            name for name in {*current, *original} if current.get(name) != original.get(name)
        }:
            raise DataError(
                f"its {kind} differ from those of batch 1 for {quote_names(differing)}. "
                "Give every batch the same"
            )


def _check_width(expected: int | None, width: int | None) -> None:
    if width != expected:
        raise DataError(
            f"it has {width} columns, but batch 1 has {expected}. Give every batch the same"
        )
