"""Passes messages between the workers of a sharded fit, through a Dask actor on each."""

import asyncio
import threading
from collections import defaultdict, deque
from typing import Any

import numpy as np
from distributed import get_worker
from distributed.protocol import to_serialize
from numpy.typing import NDArray

from .._errors import TabmillError

_Message = NDArray[np.uint8]
_POLL_SECONDS = 0.2
_MAX_SPARE_BUFFERS = 8
# A shorter message is cheaper to copy into the call than to serialise by itself.
_MAX_INLINE_BYTES = 1 << 16


class WorkerLostError(TabmillError):
    """Another worker has failed or was lost, which ends this worker's attempt."""


class Mailbox:
    """A worker's incoming messages.

    Its methods are asynchronous, so that they run while the fit occupies the worker's only thread.
    """

    def __init__(self) -> None:
        self.messages: dict[int, deque[Any]] = defaultdict(deque)
        self.changed = threading.Condition()
        self.is_closed = False
        self.trees: bytes | None = None

    async def put(self, sender: int, message: _Message | bytes) -> None:
        with self.changed:
            self.messages[sender].append(message)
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
        self._outboxes: dict[int, asyncio.Queue[_Message | None]] = {}
        self._spares: deque[_Message] = deque(maxlen=_MAX_SPARE_BUFFERS)
        self.bytes_sent = 0
        self._failure = ""

    def check(self) -> None:
        if self._inbox.is_closed or self._failure:
            raise WorkerLostError(self._failure or "the fit was abandoned")

    def buffer(self, length: int) -> _Message:
        """Memory for a message. That of one received is reused, since allocating is slow."""
        for index, spare in enumerate(self._spares):
            if length <= len(spare) <= 2 * length:
                del self._spares[index]
                return spare[:length]
        return np.empty(length, np.uint8)

    def close(self) -> None:
        for outbox in self._outboxes.values():
            self._worker.loop.add_callback(outbox.put_nowait, None)

    async def _deliver(self, receiver: int, outbox: asyncio.Queue[_Message | None]) -> None:
        """Calls the receiver's actor for each message, over one connection and with no replies."""
        # Creating a `distributed.Actor` on a worker would start a client there, which can deadlock
        # with the worker's event loop.
        address, key = self._mailboxes[receiver]
        call = {"op": "actor_execute", "function": "put", "actor": key, "reply": False}
        try:
            comm = await self._worker.rpc.connect(address)
            try:
                while (message := await outbox.get()) is not None:
                    is_short = len(message) <= _MAX_INLINE_BYTES
                    content = message.tobytes() if is_short else to_serialize(message)
                    await comm.write(call | {"args": [self.rank, content]})
            finally:
                await comm.close()
        except Exception as error:
            self._failure = f"the worker {address} cannot be reached ({error!r})"

    def send(self, receiver: int, message: _Message) -> None:
        self.check()
        if receiver not in self._outboxes:
            self._outboxes[receiver] = asyncio.Queue()
            self._worker.loop.add_callback(self._deliver, receiver, self._outboxes[receiver])
        self._worker.loop.add_callback(self._outboxes[receiver].put_nowait, message)
        self.bytes_sent += len(message)

    def receive(self, sender: int) -> _Message:
        messages = self._inbox.messages[sender]
        with self._inbox.changed:
            while not messages:
                self.check()
                self._inbox.changed.wait(_POLL_SECONDS)
            message = np.frombuffer(messages.popleft(), np.uint8)
        if message.flags.writeable:
            self._spares.append(message)
        return message

    def save_trees(self, trees: bytes) -> None:
        self._inbox.trees = trees
