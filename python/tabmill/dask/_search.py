"""Runs a search whose trials and folds are Dask tasks, each of which gets the whole table."""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from distributed import Client, Future, get_worker, wait, worker_client
from distributed.worker import thread_state

from .. import _fit
from .._data.interop import is_sparse
from .._errors import TabmillError
from .._fit.hooks import as_callback_list
from .._model import Model
from ._partitions import OpaqueDict, Partitions

_POLL_SECONDS = 0.1


def _concatenate(parts: list[Any]) -> Any:
    if hasattr(parts[0], "iloc"):
        from dask.dataframe.dispatch import concat

        return concat(parts, ignore_index=True)
    if is_sparse(parts[0]):
        from scipy.sparse import vstack

        return vstack(parts)
    is_masked = any(isinstance(part, np.ma.MaskedArray) for part in parts)
    return (np.ma if is_masked else np).concatenate(parts)


def _concatenate_table(
    pieces: list[tuple[Any, dict[str, Any]]], options: dict[str, Any]
) -> OpaqueDict:
    """Concatenates the partitions into the arguments of `tabmill.fit`."""
    special_columns = {
        use: _concatenate([piece[1][use] for piece in pieces]) for use in pieces[0][1]
    }
    table = _concatenate([piece[0] for piece in pieces])
    return OpaqueDict(options, data=table, n_jobs=options.get("n_jobs") or 1, **special_columns)


def _cancellation_check() -> Callable[..., None]:
    """Returns a check that raises once this task is cancelled. Dask cannot stop a running task."""
    tasks = get_worker().state.tasks
    key = thread_state.key

    def check(_: object = None) -> None:
        if key not in tasks or tasks[key].state == "cancelled":
            raise TabmillError("the task was cancelled")

    return check


def _perform_task(arguments: dict[str, Any], task: bytes, dependencies: list[bytes]) -> bytes:
    job = _fit.create_job(**arguments | {"callbacks": _cancellation_check()})
    return job.trainer.run_task(job.tables, job.hooks, task, dependencies)


class Executor:
    """Runs the engine's remote tasks on the cluster. Each future is known by a ticket number."""

    def __init__(self, client: Client, arguments: Future[Any]) -> None:
        self._client = client
        self._arguments = arguments
        # How many tasks can run at once.
        self.slots = sum(client.nthreads().values())
        self._futures: dict[int, Future[bytes]] = {}
        self._tickets = itertools.count()
        self._check = _cancellation_check()

    def start(self, task: bytes, dependencies: list[int]) -> int:
        self._check()
        ticket = next(self._tickets)
        earlier = [self._futures[dependency] for dependency in dependencies]
        self._futures[ticket] = self._client.submit(
            _perform_task, self._arguments, task, earlier, pure=False, priority=-ticket
        )
        return ticket

    def poll(self, ticket: int) -> bytes | None:
        self._check()
        with contextlib.suppress(TimeoutError):
            wait([self._futures[ticket]], _POLL_SECONDS)
            return bytes(self._futures[ticket].result())
        return None

    def release(self, ticket: int) -> None:
        self._futures.pop(ticket).release()

    def close(self) -> None:
        self._client.cancel(list(self._futures.values()))


def _lead(arguments: dict[str, Any], names: dict[str, str]) -> Model:
    callbacks = [_cancellation_check(), *as_callback_list(arguments.get("callbacks"))]
    job = _fit.create_job(**arguments | {"callbacks": callbacks})
    # `worker_client` frees this task's thread, since the leader mostly waits.
    with (
        worker_client() as client,
        contextlib.closing(Executor(client, Future(names["key"], client))) as executor,
    ):
        return job.model(job.trainer.fit(job.tables, job.hooks, executor))


def fit(client: Client, partitions: Partitions, options: dict[str, Any], reason: str) -> Model:
    pieces = [tuple(piece) for piece in partitions.pieces.values()]
    arguments = client.submit(
        _concatenate_table, pieces, OpaqueDict(options | partitions.names), pure=False
    )
    lead = client.submit(_lead, arguments, OpaqueDict(key=arguments.key), pure=False)
    try:
        model: Model = lead.result()
    finally:
        client.cancel([lead, arguments])
    return Model(model._native.annotated("[]", f"the whole table on each worker, {reason}"))
