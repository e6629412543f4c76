"""Messages between the workers of a sharded fit, by way of an actor on each."""

import threading
from typing import Any

import numpy as np
from distributed import get_worker
from distributed.protocol import to_serialize
from numpy.typing import NDArray

from .._errors import TabmillError

_Letter = NDArray[np.uint8]
_SECONDS_BETWEEN_LOOKS = 0.2


class CrewBrokenError(TabmillError):
    """Another worker has failed or gone, so this one's part of the attempt is over."""


class Mailbox:
    """Its methods are asynchronous, so they run while the fit has the worker's only thread."""

    def __init__(self) -> None:
        self.letters: dict[tuple[int, int], _Letter] = {}
        self.changed, self.is_closed = threading.Condition(), False
        self.trees: bytes | None = None

    async def put(self, sender: int, number: int, letter: _Letter) -> None:
        with self.changed:
            self.letters[sender, number] = letter
            self.changed.notify()

    async def close(self) -> bytes | None:
        """Ends the fit on its worker, and gives the trees so far."""
        with self.changed:
            self.is_closed = True
            self.changed.notify()
        return self.trees


class Crew:
    """One worker's end. The engine calls it. `mailboxes` has each actor's key by its worker."""

    def __init__(self, mailboxes: dict[str, str]) -> None:
        self._worker, self._mailboxes = get_worker(), list(mailboxes.items())
        self.place, self.size = list(mailboxes).index(self._worker.address), len(mailboxes)
        self._own: Mailbox = self._worker.state.actors[mailboxes[self._worker.address]]
        self._sent, self._received = [0] * self.size, [0] * self.size
        self.bytes_sent, self._failure = 0, ""
        self._envelopes: list[Any] = []

    def check(self) -> None:
        if self._own.is_closed or self._failure:
            raise CrewBrokenError(self._failure or "the fit was given up")

    def envelope(self, length: int) -> _Letter:
        """Room for a letter. Fresh memory would cost more than sending it does."""
        room = self._envelopes.pop() if self._envelopes else None
        return (room if room is not None and len(room) >= length else np.empty(length, np.uint8))[
            :length
        ]

    async def _deliver(self, to: int, number: int, letter: _Letter) -> None:
        # It is what an `Actor` does. But making one of those on a worker starts a client there,
        # which can deadlock with the worker's own loop.
        address, key = self._mailboxes[to]
        call = {"function": "put", "actor": key, "args": [self.place, number, to_serialize(letter)]}
        try:
            answer = await self._worker.rpc(address).actor_execute(**call, kwargs={})
            problem = None if answer["status"] == "OK" else answer["exception"]
        except Exception as error:
            problem = error
        # Within one process a letter is not copied, and the other worker may not have read it yet.
        if not address.startswith("inproc"):
            self._envelopes.append(letter.base)
        if problem is not None:
            self._failure = f"the worker {address} cannot be reached ({problem!r})"

    def send(self, to: int, letter: _Letter) -> None:
        self.check()
        self._worker.loop.add_callback(self._deliver, to, self._sent[to], letter)
        self._sent[to] += 1
        self.bytes_sent += len(letter)

    def receive(self, sender: int) -> _Letter:
        key = (sender, self._received[sender])
        self._received[sender] += 1
        with self._own.changed:
            while key not in self._own.letters:
                self.check()
                self._own.changed.wait(_SECONDS_BETWEEN_LOOKS)
            return self._own.letters.pop(key)

    def keep(self, trees: bytes) -> None:
        self._own.trees = trees
