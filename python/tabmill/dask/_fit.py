"""Chooses between sharded training and a distributed search."""

import os
from typing import Any

from dask.base import is_dask_collection
from dask.utils import format_bytes
from distributed import Client

from .. import _fit, _options
from .._errors import ParameterError
from .._fit.hooks import progress_printer
from .._fit.job import SPECIAL_COLUMN_ARGUMENTS
from .._fit.keywords import refuse_unknown, with_keywords_of
from .._model import Model
from . import _search, _shards
from ._partitions import Partitions, workers_of

# A search needs about this many times its table's size in memory: for the partitions, their
# concatenation, the bins and the scores.
_MEMORY_FACTOR = 4


@with_keywords_of(_fit.fit)
def fit(
    client: Client, frame: Any, target: Any = None, *, sharded: bool | None = None, **options: Any
) -> Model:
    """`tabmill.fit` on the workers of a `client`.

    Parameters
    ----------
    client : a `distributed.Client`
    frame : a Dask DataFrame or Array
    target : the name of a column; or values, as a Dask collection with the same partitions or as
        an array. The same goes for `weight` and the like.
    sharded : if True, the rows stay on their workers, and the model is one booster. If False, each
        worker gets the whole table, and the search is spread over them. If absent, it is True for a
        table of over a quarter of the smallest worker's memory.
    options : those of `tabmill.fit`, which follow. Callbacks run on a worker. `n_jobs` is for each
        task: by default all of a worker's threads if `sharded`, and else one.
    """
    if not isinstance(client, Client):
        raise ParameterError(
            f"client is a {type(client).__name__}. Give a distributed.Client first; "
            "with no cluster at hand, distributed.Client() starts one here"
        )
    if sharded not in (None, True, False):
        raise ParameterError(f"sharded is {sharded!r}. Give True or False, or leave it out")
    refuse_unknown(options, _fit.fit)
    report = options.pop("report", None)
    print_line = progress_printer(options.pop("verbose", None), True)
    _fit.check_report(report)
    special_columns = {
        use: options.pop(use) for use in SPECIAL_COLUMN_ARGUMENTS if options.get(use) is not None
    }
    partitions = Partitions(client, frame, {"target": target, **special_columns})
    # The seed is drawn here, or each task would draw a different one.
    options["random_state"] = _options.seed(options.get("random_state", 0))
    options["valid"] = _computed(client, options.get("valid"))
    if sharded:
        _shards.check_options(client, partitions, options)
    partitions.compute()

    workers = workers_of(client)
    min_memory = min(worker["memory_limit"] or float("inf") for worker in workers.values())
    is_large = _MEMORY_FACTOR * partitions.bytes > min_memory
    reason = "as requested"
    if sharded is None:
        size = format_bytes(partitions.bytes)
        comparison = "over" if is_large else "at most"
        reason = f"as the table's {size} are {comparison} a quarter of a worker's memory"
        if sharded := is_large:
            try:
                _shards.check_options(client, partitions, options)
            except ParameterError as error:
                raise ParameterError(f"the table is sharded, {reason}, but {error}") from error
    if print_line:
        print_line(f"plan: {'sharded' if sharded else 'the whole table on each worker'}, {reason}")
    train = _shards.fit if sharded else _search.fit
    model = train(client, partitions, options | {"verbose": False}, reason)
    if report is not None:
        model.report(os.fspath(report))
    return model


def _computed(client: Client, valid: Any) -> Any:
    """Computes any Dask collections in `valid`, since every worker needs all validation rows."""
    if is_dask_collection(valid):
        return client.compute(valid).result()
    is_several = type(valid) in (list, tuple) and any(
        is_dask_collection(part) or type(part) in (list, tuple) for part in valid
    )
    return type(valid)(_computed(client, part) for part in valid) if is_several else valid
