"""A table together with its target and the other facts about its rows and columns."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from ._binning import Binning
from ._data.base import BaseDataset
from ._data.batches import spool
from ._data.cuda import describe_cuda_array
from ._errors import ParameterError


class Dataset(BaseDataset):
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
        return Dataset(spool(batches, directory, memory, columns))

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
        if not isinstance(binning, Binning):
            raise ParameterError(f"binning is a {type(binning).__name__}. Give model.binning")
        bins = binning._native.import_bins(describe_cuda_array(array))
        return Dataset(bins, y, **columns)
