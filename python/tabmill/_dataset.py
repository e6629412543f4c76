"""A table together with what is known of its rows and columns."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _cuda, _native, _options, _parts
from ._errors import DataError, ParameterError
from ._foreign import adopt, is_sparse, library
from ._parts import is_cell
from ._tables import Source, column_name, is_frame, is_path, labels_of, to_parts

if TYPE_CHECKING:
    from ._binning import Binning

# What a column may be used as, and its name if it is given as values that have none.
USES = {"y": "target", "weight": "sample_weight"} | {
    use: use for use in ("group", "baseline", "exposure", "query", "event", "noise")
}


class Dataset:
    """A table with its target, weights, groups and baseline, and facts about its columns.

    `tabmill.fit`, the estimators and a model's methods take one wherever they take a frame.
    It refers to `X` and copies nothing.

    Parameters
    ----------
    X : any table, or the path of one
    y, weight, group : the name of a column of `X`, or a value for each row. Rows that share a
        group are held out together. `y` may also be several names, or a matrix.
    query, event, exposure : the same, for ranking, for survival, and for counts and amounts
    noise : the same, for a Gaussian process: the variance of each row's noise
    baseline : scores on the link scale for the model to add to, which every table to be predicted
        needs too. As for `y`, or with over two classes a name or a column of values for each.
    feature_names : a name for each column of `X`
    roles : column name to "numeric", "categorical", "text", "datetime", "id" or "dropped"
    categories : column name to all the levels that it may have; any other is refused at fit
    metadata : column name to anything that JSON can hold, for the model's schema
    """

    def __init__(
        self,
        X: Any,
        y: Any = None,
        *,
        weight: Any = None,
        group: Any = None,
        baseline: Any = None,
        query: Any = None,
        event: Any = None,
        exposure: Any = None,
        noise: Any = None,
        feature_names: Iterable[object] | None = None,
        roles: Mapping[Any, str] | None = None,
        categories: Mapping[Any, Iterable[object]] | None = None,
        metadata: Mapping[Any, object] | None = None,
    ) -> None:
        if isinstance(X, Dataset):
            shared = ("_X", "_frame")
            self.__dict__.update(
                {k: v if k in shared else copy.copy(v) for k, v in vars(X).items()}
            )
        else:
            self._copied_from: set[str] = set()
            self._X: Any = adopt(X, self._copied_from)
            self._frame = X if is_frame(X) or library(X) == "polars" else None
            self._names: list[str] | None = None
            # The leading columns of a spooled table that came from arrays.
            self._unnamed: int | None = None
            self._uses: dict[str, list[str]] = {}
            self._values: dict[str, object] = {}
            self._facts: dict[str, dict[str, Any]] = {}
            # Defaults for the options of fit.
            self._running: dict[str, object] = {}
        if feature_names is not None:
            if is_path(X) or isinstance(X, Dataset) or isinstance(feature_names, str):
                raise ParameterError("give feature_names as a list, with a table in memory")
            self._names = [column_name(name) for name in feature_names]
        for use, given in zip(
            USES, (y, weight, group, baseline, exposure, query, event, noise), strict=True
        ):
            if given is not None:
                self._assign(
                    use, [_name_if_own(own, self._frame) for own in self._columns(use, given)]
                )
        for kind, facts in {"roles": roles, "categories": categories, "metadata": metadata}.items():
            if facts is not None:
                self._facts[kind] = self._facts.get(kind, {}) | _options.by_column(kind, facts)

    @staticmethod
    def from_batches(
        batches: Iterable[Any],
        directory: str | os.PathLike[str] | None = None,
        *,
        memory: str | int = "1GB",
        **columns: Any,
    ) -> Dataset:
        """Reads `batches` once, and keeps their rows on disk, in a file that has no name.

        A batch is a table, a `Dataset`, a tuple `(X, y)` or `(X, y, weight)`, or a dict of the
        arguments of `Dataset`. `columns` are such arguments for every batch, as in `y="churn"`.
        `directory` is the system's temporary folder by default. It and the budget `memory` also
        serve `tabmill.fit`, unless that is given its own.
        """
        from ._batches import spool

        return spool(batches, directory, memory, columns)

    @staticmethod
    def from_cuda_bins(
        array: object,
        binning: Binning,
        y: Any = None,
        **columns: Any,
    ) -> Dataset:
        """Takes a copy, on their CUDA device, of bins that `binning` describes.

        `array` offers DLPack, or version 2 or 3 of the CUDA Array Interface: a matrix of uint8 or
        uint16 in C or Fortran order. Pending writes are waited for, and it may be changed once
        this returns. Training and prediction then run on that device. `y` and the other `columns`
        of `Dataset` are a value for each row.
        """
        from ._binning import Binning

        if not isinstance(binning, Binning):
            raise ParameterError(f"binning is a {type(binning).__name__}. Give model.binning")
        bins = binning._native.import_bins(_cuda.declared(array))
        return Dataset(bins, y, **columns)

    @property
    def feature_names(self) -> list[str] | None:
        """The names of the columns that have no other use; None for a path or a bare array."""
        names = None if self._unnamed is not None else self._column_names()
        used = {name for names in self._uses.values() for name in names}
        return None if names is None else [name for name in names if name not in used]

    def __repr__(self) -> str:
        uses = "".join(f", {use}={', '.join(names)}" for use, names in self._uses.items())
        table = "batches" if isinstance(self._X, _native.Spooled) else type(self._X).__name__
        return f"<tabmill.Dataset of {table}{uses}>"

    def _column_names(self) -> list[str] | None:
        labels = self._names or (None if is_path(self._X) else labels_of(self._X))
        return None if labels is None else [column_name(label) for label in labels]

    def _is_read(self, name: str) -> bool:
        return bool(self._facts.get("roles", {}).get(name) != "dropped")

    def _columns(self, use: str, given: Any) -> list[Any]:
        """The one or more columns, or names, that are given for a use."""
        if use == "baseline":
            return _several(given, use, self._copied_from)
        if use != "y":
            return [given]
        if isinstance(given, list | tuple) and given and isinstance(given[0], str):
            # A list of words is the labels of the rows, unless it can only be names.
            names = self._column_names() or ()
            rows = getattr(self._X, "shape", [None])[0]
            are_names = len(given) != rows and all(
                isinstance(own, str) and own in names for own in given
            )
            return (
                list(given) if are_names or is_path(self._X) or len(given) == 1 != rows else [given]
            )
        is_nested = isinstance(given, list | tuple) and given and not is_cell(given[0])
        shape: Any = (len(given), len(given[0])) if is_nested else getattr(given, "shape", ())
        return (
            _several(given, use, self._copied_from) if len(shape) == 2 and shape[1] > 1 else [given]
        )

    def _assign(self, use: str, columns: list[Any]) -> None:
        """Notes which columns have a use. Values get a name that the table does not have."""
        if use in self._uses:
            if all(map(is_cell, columns)) and list(map(column_name, columns)) == self._uses[use]:
                return
            raise ParameterError(f"the Dataset already has its {use}. Give it only once")
        known = self._column_names()
        self._uses[use] = []
        for index, column in enumerate(columns):
            if isinstance(column, Iterator):
                column = list(column)
            if is_cell(column):
                self._uses[use].append(column_name(column))
                continue
            if is_path(self._X):
                raise DataError(f"the table is a file, so give {use} as the name of a column")
            own = getattr(column, "name", None)
            name = USES[use] if len(columns) == 1 else f"{USES[use]}_{index}"
            name = own if isinstance(own, str) and own and known is not None else name
            while name in self._values or name in (known or ()):
                name += "_"
            self._uses[use].append(name)
            self._values[name] = adopt(column, self._copied_from)

    def _name_target(self, names: list[str]) -> None:
        """Gives a target that came as values the names that a model has for it."""
        own = self._uses["y"]
        if len(own) == len(names) and set(own) <= set(self._values) and set(own) != set(names):
            renamed = dict(zip(own, names, strict=True))
            self._values = {renamed.get(name, name): v for name, v in self._values.items()}
            self._uses["y"] = names

    def _source(
        self, is_wanted: Callable[[str], bool], names: Mapping[str, Sequence[str]] | None = None
    ) -> Source:
        """The table for the engine. `names` says what a model calls the columns of each use."""
        renamed: dict[str, str] = {}
        for use, wanted in (names or {}).items():
            own = self._uses.get(use, wanted)
            own = wanted if sorted(own) == sorted(wanted) else own
            if len(own) != len(wanted):
                raise DataError(
                    f"the {use} has {len(own)} columns, but the model's had {len(wanted)}. "
                    "Give it as it was at fit"
                )
            renamed |= zip(own, wanted, strict=True)
        aliases = [(new, old) for old, new in renamed.items() if new != old]
        aliases = [(new, old) for new, old in aliases if old not in self._values]
        if is_path(self._X):
            if aliases:
                raise DataError(f'the model needs "{aliases[0][1]}" to be called "{aliases[0][0]}"')
            return str(os.fspath(self._X))
        table = to_parts(self._X, self._names, lambda name: name in renamed or is_wanted(name))
        given = [
            _parts.of_column(renamed.get(name, name), values)
            for name, values in self._values.items()
            if names is None or name in renamed
        ]
        return table._replace(
            parts=table.parts + given,
            unnamed=table.unnamed if self._unnamed is None else self._unnamed,
            replacing=len(given),
            aliases=aliases,
        )

    def _notes(self) -> list[dict[str, object]]:
        message = "the data of {} was copied from the GPU to the host"
        return [
            {
                "code": "copied_to_host",
                "message": message.format(name),
                "column": None,
                "count": None,
            }
            for name in sorted(self._copied_from)
        ]


def _name_if_own(given: Any, frame: Any) -> Any:
    """`frame.y` means that column, which would otherwise stay among the features."""
    name = getattr(given, "name", None)
    is_named = (
        isinstance(name, str) and library(given) == library(frame) and hasattr(frame, "shape")
    )
    return name if is_named and name in list(frame.columns) and given.equals(frame[name]) else given


def _several(given: Any, use: str, copied: set[str]) -> list[Any]:
    if is_frame(given):
        return [series for _, series in given.items()]
    if library(given) == "polars" and hasattr(given, "get_columns"):
        return list(given.get_columns())
    if is_sparse(given):
        given = given.toarray()
    if isinstance(given, list | tuple) and given and all(isinstance(v, str) for v in given):
        return list(given)
    if is_cell(given) or (getattr(given, "ndim", 2) == 1 or len(getattr(given, "shape", "")) == 1):
        return [given]
    is_arrow = hasattr(given, "__arrow_c_stream__") and hasattr(given, "__array__")
    try:
        matrix = np.asanyarray(given if is_arrow else adopt(given, copied))
    except ValueError as error:
        raise DataError(f"the rows of {use} differ in length. Give a matrix") from error
    return list(matrix.T) if matrix.ndim == 2 else [matrix]
