"""A search whose trials and folds are tasks, each of which is given the whole table."""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from distributed import Client, Future, get_worker, wait, worker_client
from distributed.worker import thread_state

from .. import _fit, _steering
from .._errors import TabmillError
from .._foreign import is_sparse
from .._model import Model
from ._partitions import Partitions, Sealed

_SECONDS_TO_WAIT = 0.1


def _stacked(parts: list[Any]) -> Any:
    if hasattr(parts[0], "iloc"):
        from dask.dataframe.dispatch import concat

        return concat(parts, ignore_index=True)
    if is_sparse(parts[0]):
        from scipy.sparse import vstack

        return vstack(parts)
    is_masked = any(isinstance(own, np.ma.MaskedArray) for own in parts)
    return (np.ma if is_masked else np).concatenate(parts)


def _whole(pieces: list[tuple[Any, dict[str, Any]]], given: dict[str, Any]) -> Sealed:
    """The arguments of `tabmill.fit`."""
    answers = {use: _stacked([own[1][use] for own in pieces]) for use in pieces[0][1]}
    table = _stacked([own[0] for own in pieces])
    return Sealed(given, data=table, n_jobs=given.get("n_jobs") or 1, **answers)


def _unless_cancelled() -> Callable[..., None]:
    """Dask cannot stop a task that runs, but the task can see that it is no longer wanted."""
    tasks, key = get_worker().state.tasks, thread_state.key

    def check(_: object = None) -> None:
        if key not in tasks or tasks[key].state == "cancelled":
            raise TabmillError("the task was cancelled")

    return check


def _perform(arguments: dict[str, Any], errand: bytes, after: list[bytes]) -> bytes:
    job = _fit.job(**arguments | {"callbacks": _unless_cancelled()})
    return job.trainer.perform(job.tables, job.hooks, errand, after)


class Hands:
    """The engine calls it. A ticket stands for a future."""

    def __init__(self, client: Client, arguments: Future[Any]) -> None:
        self._client, self._arguments = client, arguments
        self._futures: dict[int, Future[bytes]] = {}
        self._tickets, self._check = itertools.count(), _unless_cancelled()

    def start(self, errand: bytes, after: list[int]) -> int:
        self._check()
        ticket, earlier = next(self._tickets), [self._futures[own] for own in after]
        self._futures[ticket] = self._client.submit(
            _perform, self._arguments, errand, earlier, pure=False, priority=-ticket
        )
        return ticket

    def poll(self, ticket: int) -> bytes | None:
        self._check()
        with contextlib.suppress(TimeoutError):
            wait([self._futures[ticket]], _SECONDS_TO_WAIT)
            return bytes(self._futures[ticket].result())
        return None

    def release(self, ticket: int) -> None:
        self._futures.pop(ticket).release()

    def close(self) -> None:
        self._client.cancel(list(self._futures.values()))


def _lead(arguments: dict[str, Any], names: dict[str, str]) -> Model:
    callbacks = [_unless_cancelled(), *_steering.listed(arguments.get("callbacks"))]
    job = _fit.job(**arguments | {"callbacks": callbacks})
    # It gives up its thread, since it mostly waits.
    with (
        worker_client() as client,
        contextlib.closing(Hands(client, Future(names["key"], client))) as hands,
    ):
        threads = sum(client.nthreads().values())
        return job.model(job.trainer.fit(job.tables, job.hooks, (hands, threads)))


def fit(client: Client, partitions: Partitions, options: dict[str, Any], why: str) -> Model:
    pieces = [tuple(own) for own in partitions.pieces.values()]
    arguments = client.submit(_whole, pieces, Sealed(options | partitions.names), pure=False)
    lead = client.submit(_lead, arguments, Sealed(key=arguments.key), pure=False)
    try:
        model: Model = lead.result()
    finally:
        client.cancel([lead, arguments])
    return Model(model._native.annotated("[]", f"the whole table on each worker, {why}"))
