"""Which way a table is trained on."""

import inspect
import os
from typing import Any

from dask.base import is_dask_collection
from dask.utils import format_bytes
from distributed import Client

from .. import _fit, _options, _steering
from .._errors import ParameterError
from .._job import ANSWERS
from .._model import Model
from . import _errands, _shards
from ._partitions import Partitions, workers_of

# A search needs about so many times its table: the partitions, their copy as one, bins and scores.
_ROOM = 4


def fit(
    client: Client, frame: Any, target: Any = None, *, sharded: bool | None = None, **options: Any
) -> Model:
    """`tabmill.fit` on the workers of a `client`.

    Parameters
    ----------
    frame : a Dask DataFrame or Array
    target : the name of a column; or values, as a Dask collection with the same partitions or as
        an array. The same goes for `weight` and the like.
    sharded : if True, the rows stay on their workers, and the model is one booster. If False, each
        worker gets the whole table, and the search is spread over them. If absent, it is True for a
        table of over a quarter of the smallest worker's memory.
    options : those of `tabmill.fit`. Callbacks run on a worker. `n_jobs` is for each task: by
        default all of a worker's threads if `sharded`, and else one.
    """
    if not isinstance(client, Client):
        raise ParameterError(
            f"client is a {type(client).__name__}. Give a distributed.Client first; "
            "with no cluster at hand, distributed.Client() starts one here"
        )
    if sharded not in (None, True, False):
        raise ParameterError(f"sharded is {sharded!r}. Give True or False, or leave it out")
    known = inspect.signature(_fit.fit).parameters
    _options.refuse_unknown([own for own in options if own not in known], _fit.fit)
    report, tell = options.pop("report", None), _steering.teller(options.pop("verbose", None), True)
    _fit.check_report(report)
    answers = {use: options.pop(use) for use in ANSWERS if options.get(use) is not None}
    partitions = Partitions(client, frame, {"target": target, **answers})
    # Each task would else draw a seed of its own.
    options["random_state"] = _options.seed(options.get("random_state", 0))
    options["valid"] = _computed(client, options.get("valid"))
    if sharded:
        _shards.admit(client, partitions, options)
    partitions.place()

    workers = workers_of(client)
    least = min(own["memory_limit"] or float("inf") for own in workers.values())
    is_large, why = _ROOM * partitions.bytes > least, "as requested"
    if sharded is None:
        size, share = format_bytes(partitions.bytes), "over" if is_large else "at most"
        why = f"as the table's {size} are {share} a quarter of a worker's memory"
        if sharded := is_large:
            try:
                _shards.admit(client, partitions, options)
            except ParameterError as error:
                raise ParameterError(f"the table is sharded, {why}, but {error}") from error
    if tell:
        tell(f"plan: {'sharded' if sharded else 'the whole table on each worker'}, {why}")
    way = _shards.fit if sharded else _errands.fit
    model = way(client, partitions, options | {"verbose": False}, why)
    if report is not None:
        model.report(os.fspath(report))
    return model


def _computed(client: Client, valid: Any) -> Any:
    """Every worker gets the whole of a validation table."""
    if is_dask_collection(valid):
        return client.compute(valid).result()
    is_several = type(valid) in (list, tuple) and any(
        is_dask_collection(own) or type(own) in (list, tuple) for own in valid
    )
    return type(valid)(_computed(client, own) for own in valid) if is_several else valid
