"""One booster on rows that stay on their workers. Each runs the engine's fit on its own."""

import contextlib
import json
import re
import uuid
from typing import Any

import numpy as np
from distributed import Client, get_worker, wait

from .. import _fit, _native, _steering
from .._errors import DataError, TabmillError
from .._job import Job
from .._model import Model
from ._crew import Crew, CrewBrokenError, Mailbox
from ._partitions import Partitions, Piece, Sealed, workers_of

_MOST_ATTEMPTS = 5
_SECONDS_TO_ANSWER = 5


def _job(table: Any, answers: dict[str, Any], options: dict[str, Any]) -> Job:
    threads = options.get("n_jobs") or get_worker().state.nthreads
    return _fit.job(
        table,
        **answers,
        **options | {"models": options.get("models") or "boost", "n_jobs": threads},
    )


def _admit(uses: list[str], options: dict[str, Any]) -> None:
    _job(np.zeros((1, 1)), {use: np.zeros(1) for use in uses}, options).trainer.check_shardable()


def admit(client: Client, partitions: Partitions, options: dict[str, Any]) -> None:
    """Checks the options before the table is computed, on a worker since that has the devices."""
    workers_of(client)
    client.submit(_admit, partitions.uses, Sealed(options), pure=False).result()


def _located(message: str, pieces: dict[int, Any]) -> str:
    """The engine counts a worker's rows through all of its partitions."""

    def within(found: re.Match[str]) -> str:
        row = int(found[1].replace(",", ""))
        for number, (table, _) in pieces.items():
            if row <= table.shape[0]:
                return f", row {row:,} of partition {number}"
            row -= table.shape[0]
        return found[0]

    return (
        message
        if message.startswith("valid")
        else re.sub(r", row (\d+(?:,\d{3})*)", within, message, count=1)
    )


def _train(mailboxes: dict[str, str], pieces: dict[int, Any], job: dict[str, Any]) -> Model | str:
    """The first worker returns the model, and the others its fingerprint."""
    crew, sent = Crew(mailboxes), []
    place = crew.place

    def watch(_: _steering.Round) -> None:
        crew.check()
        sent.append(crew.bytes_sent)

    callbacks = _steering.listed(job["options"].get("callbacks")) if place == 0 else []
    options = job["options"] | {"callbacks": [watch, *callbacks]}
    first, *others = (Piece(table, job["names"] | answers) for table, answers in pieces.values())
    own = _job(*first, options)
    tables = [own.tables[0], *(own.source_of(table, answers) for table, answers in others)]
    try:
        native = own.trainer.fit_share(
            tables + own.tables[1:],
            list(pieces),
            own.hooks,
            (crew, (place, crew.size)),
            job["trees"],
        )
    except DataError as error:
        raise DataError(_located(str(error), pieces)) from error
    per_round = (sent[-1] - sent[0]) / (len(sent) - 1) if len(sent) > 1 else None
    traffic = {"bytes_sent": crew.bytes_sent, "bytes_per_round": per_round}
    get_worker().log_event("tabmill", {"partitions": list(pieces), **traffic})
    model = own.model(native)
    return model.fingerprint if place else model


class _Attempt:
    def __init__(self, client: Client, partitions: Partitions, job: dict[str, Any]) -> None:
        self._client, self._partitions, self._job = client, partitions, job
        self.shares = partitions.shares()
        self._futures: list[Any] = []
        self._mailboxes: list[Any] = []

    def _finish(self, futures: list[Any]) -> list[Any]:
        """Their results. A task that is bound to a lost worker would wait for ever."""
        self._futures += futures
        while True:
            with contextlib.suppress(TimeoutError):
                wait([own for own in futures if not own.done()] or futures, 0.2, "FIRST_COMPLETED")
            is_whole = set(self.shares) <= set(self._client.nthreads())
            errors = [own.exception() for own in futures if own.status == "error"]
            for error in errors if is_whole else []:
                if not isinstance(error, CrewBrokenError):
                    raise error
            if errors or not is_whole or any(own.cancelled() for own in futures):
                raise CrewBrokenError(str(errors[0]) if errors else "a worker was lost")
            if all(own.status == "finished" for own in futures):
                return [own.result() for own in futures]

    def run(self) -> Model:
        submit, pieces = self._client.submit, self._partitions.pieces
        keys = Sealed({home: f"tabmill-mailbox-{uuid.uuid4().hex}" for home in self.shares})
        self._mailboxes = self._finish(
            [submit(Mailbox, actor=True, workers=[home], key=key) for home, key in keys.items()]
        )
        tasks = []
        for home, numbers in self.shares.items():
            own = {number: tuple(pieces[number]) for number in numbers}
            tasks.append(submit(_train, keys, own, Sealed(self._job), workers=[home], pure=False))
        model, *fingerprints = self._finish(tasks)
        if set(fingerprints) - {model.fingerprint}:
            raise TabmillError("the workers' models differ. Install one version of tabmill on all")
        assert isinstance(model, Model)
        return model

    def close(self) -> list[bytes]:
        """Ends its tasks, and gives the trees that the workers which are left have kept."""
        kept, left = [], self._client.nthreads()
        for home, mailbox in zip(self.shares, self._mailboxes, strict=False):
            with contextlib.suppress(Exception):
                kept += [mailbox.close().result(_SECONDS_TO_ANSWER)] if home in left else []
        self._client.cancel(self._futures)
        return list(filter(None, kept))


def fit(client: Client, partitions: Partitions, options: dict[str, Any], why: str) -> Model:
    job = {"options": options, "names": partitions.names}
    kept: list[bytes] = []
    for losses in range(_MOST_ATTEMPTS):
        attempt = _Attempt(client, partitions, job | {"trees": max(kept, key=len, default=None)})
        try:
            model = attempt.run()
        except CrewBrokenError as error:
            cause = error
            continue
        finally:
            kept = [max(own, key=len)] if (own := kept + attempt.close()) else []
        message = (
            f"training was broken off {losses} time{'s' * (losses > 1)} by the loss of a worker. "
            "The shards were made again, and the trees so far were replayed"
        )
        note = {"code": "worker_lost", "message": message, "column": None, "count": losses}
        workers = f"{len(attempt.shares)} worker{'s' * (len(attempt.shares) > 1)}"
        native: _native.Model = model._native
        return Model(
            native.annotated(json.dumps([note] * bool(losses)), f"sharded over {workers}, {why}")
        )
    raise TabmillError(
        f"training was broken off {_MOST_ATTEMPTS} times, last as {cause}. See the workers' logs; "
        "if they ran out of memory, add workers"
    )
