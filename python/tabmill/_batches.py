"""Batches of rows, checked against the first and spooled to disk."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from . import _native, _options
from ._dataset import USES, Dataset
from ._errors import DataError, DataTypeError, ParameterError
from ._foreign import is_sparse
from ._parts import is_cell
from ._tables import Parts, is_path, labels_of

_KEYWORDS = {"X", *USES, "feature_names", "roles", "categories", "metadata"}


def spool(
    batches: Iterable[Any],
    directory: str | os.PathLike[str] | None,
    memory: str | int,
    columns: Mapping[str, Any],
) -> Dataset:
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


def _fill(spooled: _native.Spool, batches: Iterable[Any], columns: Mapping[str, Any]) -> Dataset:
    first: Dataset | None = None
    shape: Parts | None = None
    for number, given in enumerate(batches, 1):
        try:
            batch = _as_dataset(given, columns)
            first = first or _without_rows(batch)
            _check_agreement(first, batch)
            source = batch._source(batch._is_read, first._uses)
            if isinstance(source, str):
                raise DataTypeError("it is a path. Read the file, and give its rows")
            shape = shape or Parts([], source.unnamed)
            _check_width(shape.unnamed, source.unnamed)
            levels = {
                n for n, role in first._facts.get("roles", {}).items() if role == "categorical"
            }
            spooled.push(source, levels | set(first._facts.get("categories", ())))
            first._copied_from |= batch._copied_from
        except (DataError, ParameterError) as error:
            raise type(error)(f"batch {number}: {error}") from None
    if first is None or shape is None:
        raise DataError("there are no batches. If they come from a generator, make it afresh")
    first._X, first._names, first._unnamed = spooled.finish(), None, shape.unnamed
    return first


def _as_dataset(batch: Any, columns: Mapping[str, Any]) -> Dataset:
    # A data loader gives a list where others give a tuple.
    if isinstance(batch, list) and batch and len(getattr(batch[0], "shape", ())) == 2:
        batch = tuple(batch)
    if isinstance(batch, tuple) and 1 <= len(batch) <= 3 and _is_table(batch[0]):
        batch = dict(zip(("X", "y", "weight"), batch, strict=False))
    if isinstance(batch, Mapping) and not is_sparse(batch) and _is_table(batch.get("X")):
        if unknown := sorted(map(str, set(batch) - _KEYWORDS)):
            raise ParameterError(f'it has the key "{unknown[0]}". Give the arguments of Dataset')
        given = {key: value for key, value in batch.items() if value is not None}
        if twice := sorted(set(given) & set(columns)):
            raise ParameterError(f"it has its own {twice[0]}. Give that only once")
        return Dataset(**given, **columns)
    return Dataset(batch, **columns)


def _is_table(data: Any) -> bool:
    if isinstance(data, list) and data:
        return not is_cell(data[0])
    is_matrix = len(getattr(data, "shape", ())) == 2 or hasattr(data, "__dlpack__")
    is_named = isinstance(data, Dataset) or labels_of(data) is not None
    return is_named or (is_matrix and getattr(data, "ndim", 2) == 2)


def _without_rows(batch: Dataset) -> Dataset:
    """What later batches must agree with."""
    first = Dataset(batch)
    first._names, first._X, first._frame, first._values = batch.feature_names, None, None, {}
    return first


def _check_agreement(first: Dataset, batch: Dataset) -> None:
    for use in USES:
        has, had = len(batch._uses.get(use, ())), len(first._uses.get(use, ()))
        what = {
            "y": "labels",
            "weight": "weights",
            "group": "groups",
            "query": "queries",
            "event": "events",
            "exposure": "an exposure",
            "noise": "noises",
        }.get(use, "a baseline")
        if bool(has) != bool(had):
            mine, theirs = ("has", "has none") if has else ("lacks", "has")
            raise DataError(f"it {mine} {what}, but batch 1 {theirs}. Give them in all or in none")
        if has != had:
            raise DataError(
                f"its {use} has {has} columns, but that of batch 1 has {had}. Make them the same"
            )
        others = {name for other in USES if other != use for name in first._uses.get(other, ())}
        if swapped := others.intersection(batch._uses.get(use, ())):
            raise DataError(
                f"it takes {what} from {_options.listed(swapped)}, which has another use in "
                "batch 1. Give every batch the same"
            )
    names, known = batch.feature_names, first._names
    if (names is None) != (known is None):
        mine, theirs = ("no names", "some") if names is None else ("names", "none")
        raise DataError(f"its columns have {mine}, but batch 1 has {theirs}. Name all or none")
    if names is not None and known is not None and sorted(names) != sorted(known):
        lacking, extra = (
            _options.listed(set(a) - set(b)) for a, b in ((known, names), (names, known))
        )
        raise DataError(
            f"its columns are not those of batch 1 (lacking: {lacking}; extra: {extra}). "
            "Give every batch the same columns, each once"
        )
    for kind in ("roles", "categories", "metadata"):
        mine_, theirs_ = batch._facts.get(kind, {}), first._facts.get(kind, {})
        if differing := {n for n in {*mine_, *theirs_} if mine_.get(n) != theirs_.get(n)}:
            raise DataError(
                f"its {kind} differ from those of batch 1 for {_options.listed(differing)}. "
                "Give every batch the same"
            )


def _check_width(known: int | None, width: int | None) -> None:
    if width != known:
        raise DataError(
            f"it has {width} columns, but batch 1 has {known}. Give every batch the same"
        )
