"""Trains one booster on rows that stay on their workers. Every worker runs the engine's fit."""

import contextlib
import json
import re
import uuid
from typing import Any

import numpy as np
from distributed import Client, get_worker, wait

from .. import _fit, _native
from .._errors import DataError, TabmillError
from .._fit.hooks import Round, as_callback_list
from .._fit.job import Job
from .._model import Model
from ._communicator import Communicator, Mailbox, WorkerLostError
from ._partitions import OpaqueDict, Partitions, Piece, workers_of

_MAX_ATTEMPTS = 5
_CLOSE_TIMEOUT_SECONDS = 5


def _job(table: Any, special_columns: dict[str, Any], options: dict[str, Any]) -> Job:
    threads = options.get("n_jobs") or get_worker().state.nthreads
    return _fit.create_job(
        table,
        **special_columns,
        **options | {"models": options.get("models") or "boost", "n_jobs": threads},
    )


def _check_on_worker(uses: list[str], options: dict[str, Any]) -> None:
    _job(np.zeros((1, 1)), {use: np.zeros(1) for use in uses}, options).trainer.check_shardable()


def check_options(client: Client, partitions: Partitions, options: dict[str, Any]) -> None:
    """Checks the options before the table is computed, on a worker since that has the devices."""
    workers_of(client)
    client.submit(_check_on_worker, partitions.uses, OpaqueDict(options), pure=False).result()


def _with_partition_row(message: str, pieces: dict[int, Any]) -> str:
    """Rewrites a row number within a worker's shard as a row of one of its partitions."""

    def within(match: re.Match[str]) -> str:
        row = int(match[1].replace(",", ""))
        for number, (table, _) in pieces.items():
            if row <= table.shape[0]:
                return f", row {row:,} of partition {number}"
            row -= table.shape[0]
        return match[0]

    if message.startswith("valid"):
        return message
    return re.sub(r", row (\d+(?:,\d{3})*)", within, message, count=1)


def _train(
    mailboxes: dict[str, str], pieces: dict[int, Any], shared: dict[str, Any]
) -> Model | str:
    """The first worker returns the model, and the others its fingerprint."""
    communicator = Communicator(mailboxes)
    sent = []

    def watch(_: Round) -> None:
        communicator.check()
        sent.append(communicator.bytes_sent)

    callbacks = (
        as_callback_list(shared["options"].get("callbacks")) if communicator.rank == 0 else []
    )
    options = shared["options"] | {"callbacks": [watch, *callbacks]}
    first, *others = (
        Piece(table, shared["names"] | special_columns)
        for table, special_columns in pieces.values()
    )
    job = _job(*first, options)
    tables = [
        job.tables[0],
        *(job.source_of(table, special_columns) for table, special_columns in others),
    ]
    try:
        native = job.trainer.fit_shard(
            tables + job.tables[1:],
            list(pieces),
            job.hooks,
            communicator,
            shared["trees"],
        )
    except DataError as error:
        raise DataError(_with_partition_row(str(error), pieces)) from error
    finally:
        communicator.close()
    per_round = (sent[-1] - sent[0]) / (len(sent) - 1) if len(sent) > 1 else None
    traffic = {"bytes_sent": communicator.bytes_sent, "bytes_per_round": per_round}
    get_worker().log_event("tabmill", {"partitions": list(pieces), **traffic})
    model = job.model(native)
    return model.fingerprint if communicator.rank else model


class _Attempt:
    """One run of the fit on the current workers. The loss of a worker ends it."""

    def __init__(self, client: Client, partitions: Partitions, shared: dict[str, Any]) -> None:
        self._client = client
        self._partitions = partitions
        self._shared = shared
        self.shards = partitions.shards()
        self._futures: list[Any] = []
        self._mailboxes: list[Any] = []

    def _finish(self, futures: list[Any]) -> list[Any]:
        """Waits for results, and polls since a task bound to a lost worker would never finish."""
        self._futures += futures
        while True:
            with contextlib.suppress(TimeoutError):
                wait(
                    [future for future in futures if not future.done()] or futures,
                    0.2,
                    "FIRST_COMPLETED",
                )
            has_all_workers = set(self.shards) <= set(self._client.nthreads())
            errors = [future.exception() for future in futures if future.status == "error"]
            for error in errors if has_all_workers else []:
                if not isinstance(error, WorkerLostError):
                    raise error
            if errors or not has_all_workers or any(future.cancelled() for future in futures):
                raise WorkerLostError(str(errors[0]) if errors else "a worker was lost")
            if all(future.status == "finished" for future in futures):
                return [future.result() for future in futures]

    def run(self) -> Model:
        submit = self._client.submit
        pieces = self._partitions.pieces
        keys = OpaqueDict({worker: f"tabmill-mailbox-{uuid.uuid4().hex}" for worker in self.shards})
        self._mailboxes = self._finish(
            [submit(Mailbox, actor=True, workers=[worker], key=key) for worker, key in keys.items()]
        )
        tasks = []
        for worker, numbers in self.shards.items():
            shard = {number: tuple(pieces[number]) for number in numbers}
            tasks.append(
                submit(_train, keys, shard, OpaqueDict(self._shared), workers=[worker], pure=False)
            )
        model, *fingerprints = self._finish(tasks)
        if set(fingerprints) - {model.fingerprint}:
            raise TabmillError(
                "the workers' models differ. Install the same version on all workers"
            )
        assert isinstance(model, Model)
        return model

    def close(self) -> list[bytes]:
        """Cancels the tasks, and returns the trees that the remaining workers have saved."""
        kept = []
        remaining = self._client.nthreads()
        for worker, mailbox in zip(self.shards, self._mailboxes, strict=False):
            with contextlib.suppress(Exception):
                kept += (
                    [mailbox.close().result(_CLOSE_TIMEOUT_SECONDS)] if worker in remaining else []
                )
        self._client.cancel(self._futures)
        return list(filter(None, kept))


def fit(client: Client, partitions: Partitions, options: dict[str, Any], reason: str) -> Model:
    shared = {"options": options, "names": partitions.names}
    kept: list[bytes] = []
    for retries in range(_MAX_ATTEMPTS):
        attempt = _Attempt(client, partitions, shared | {"trees": max(kept, key=len, default=None)})
        try:
            model = attempt.run()
        except WorkerLostError as error:
            cause = error
            continue
        finally:
            kept = [max(snapshots, key=len)] if (snapshots := kept + attempt.close()) else []
        message = (
            f"training was interrupted {retries} time{'s' * (retries > 1)} by the loss of a "
            "worker. The shards were made again, and the trees so far were replayed"
        )
        note = {"code": "worker_lost", "message": message, "column": None, "count": retries}
        workers = f"{len(attempt.shards)} worker{'s' * (len(attempt.shards) > 1)}"
        native: _native.Model = model._native
        return Model(
            native.annotated(
                json.dumps([note] * bool(retries)), f"sharded over {workers}, {reason}"
            )
        )
    raise TabmillError(
        f"training was interrupted {_MAX_ATTEMPTS} times, last as {cause}. See the workers' logs; "
        "if they ran out of memory, add workers"
    )
