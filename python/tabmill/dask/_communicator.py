"""Passes messages between the workers of a sharded fit, through a Dask actor on each."""

import threading
from typing import Any

import numpy as np
from distributed import get_worker
from distributed.protocol import to_serialize
from numpy.typing import NDArray

from .._errors import TabmillError

_Message = NDArray[np.uint8]
_POLL_SECONDS = 0.2


class WorkerLostError(TabmillError):
    """Another worker has failed or was lost, which ends this worker's attempt."""


class Mailbox:
    """A worker's incoming messages.

    Its methods are asynchronous, so that they run while the fit occupies the worker's only thread.
    """

    def __init__(self) -> None:
        self.messages: dict[tuple[int, int], _Message] = {}
        self.changed = threading.Condition()
        self.is_closed = False
        self.trees: bytes | None = None

    async def put(self, sender: int, number: int, message: _Message) -> None:
        with self.changed:
            self.messages[sender, number] = message
            self.changed.notify()

    async def close(self) -> bytes | None:
        """Ends the fit on its worker, and gives the trees so far."""
        with self.changed:
            self.is_closed = True
            self.changed.notify()
        return self.trees


class Communicator:
    """Sends and receives the engine's messages on one worker.

    `mailboxes` maps each worker's address to the key of its actor.
    """

    def __init__(self, mailboxes: dict[str, str]) -> None:
        self._worker = get_worker()
        self._mailboxes = list(mailboxes.items())
        self.rank = list(mailboxes).index(self._worker.address)
        self.size = len(mailboxes)
        self._inbox: Mailbox = self._worker.state.actors[mailboxes[self._worker.address]]
        self._sent = [0] * self.size
        self._received = [0] * self.size
        self.bytes_sent = 0
        self._failure = ""
        self._buffers: list[Any] = []

    def check(self) -> None:
        if self._inbox.is_closed or self._failure:
            raise WorkerLostError(self._failure or "the fit was abandoned")

    def buffer(self, length: int) -> _Message:
        """Returns a message buffer. They are reused, since allocating costs more than sending."""
        buffer = self._buffers.pop() if self._buffers else None
        if buffer is None or len(buffer) < length:
            buffer = np.empty(length, np.uint8)
        return buffer[:length]

    async def _deliver(self, receiver: int, number: int, message: _Message) -> None:
        # This repeats what `distributed.Actor` does. Creating one on a worker would start a client
        # there, which can deadlock with the worker's event loop.
        address, key = self._mailboxes[receiver]
        call = {"function": "put", "actor": key, "args": [self.rank, number, to_serialize(message)]}
        try:
            answer = await self._worker.rpc(address).actor_execute(**call, kwargs={})
            problem = None if answer["status"] == "OK" else answer["exception"]
        except Exception as error:
            problem = error
        # Within one process a message is not copied, and the receiver may not have read it yet.
        if not address.startswith("inproc"):
            self._buffers.append(message.base)
        if problem is not None:
            self._failure = f"the worker {address} cannot be reached ({problem!r})"

    def send(self, receiver: int, message: _Message) -> None:
        self.check()
        self._worker.loop.add_callback(self._deliver, receiver, self._sent[receiver], message)
        self._sent[receiver] += 1
        self.bytes_sent += len(message)

    def receive(self, sender: int) -> _Message:
        key = (sender, self._received[sender])
        self._received[sender] += 1
        with self._inbox.changed:
            while key not in self._inbox.messages:
                self.check()
                self._inbox.changed.wait(_POLL_SECONDS)
            return self._inbox.messages.pop(key)

    def save_trees(self, trees: bytes) -> None:
        self._inbox.trees = trees
