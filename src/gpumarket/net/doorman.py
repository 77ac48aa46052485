"""Keeps a private market's outsiders from every protocol that is not open to all."""

from collections.abc import Collection
from contextlib import suppress
from weakref import WeakKeyDictionary, WeakValueDictionary

import trio

from gpumarket.net.addresses import peer_id_of
from gpumarket.net.calls import Calls
from gpumarket.net.connection import Connection
from gpumarket.net.gossip import Gossip
from gpumarket.net.swarm import QuietSwarm
from gpumarket.ports.network import Door, NoAnswer

DOOR_PROTOCOL = "/gpumarket/door/1.0.0"
WAIT_S = 2.0  # A member's first stream may overtake the answer that holds its credentials.

_ANSWER_WITHIN_MS = 5000


class Doorman:
    """Until it is given a door, the market is open."""

    def __init__(self, swarm: QuietSwarm, calls: Calls, gossip: Gossip) -> None:
        self._swarm = swarm
        self._calls = calls
        self._gossip = gossip
        self._door: Door | None = None
        self._open = {DOOR_PROTOCOL}
        self._shown: WeakKeyDictionary[Connection, bytes] = WeakKeyDictionary()
        self._inside: set[str] = set()
        self._locks: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()
        self._someone_came = trio.Event()
        gossip.admits = self.admits

    def guard(self, door: Door, open_protocols: Collection[str]) -> None:
        self._door = door
        self._open.update(open_protocols)
        self._calls.serve(DOOR_PROTOCOL, self._answer)

    def admits(self, key: str) -> bool:
        """Whoever is told yes is watched from then on, in case that changes."""
        if self._door and self._door.admits(key):
            self._inside.add(key)
            return True
        return self._door is None

    def standing(self, key: str) -> object:
        """It changes whenever one of the two may have come to admit the other."""
        return self._door and (self._door.admits(key), self._door.credentials())

    async def may_use(self, key: str, protocol: str) -> bool:
        if protocol in self._open or self.admits(key):
            return True
        with trio.move_on_after(WAIT_S):
            while not self.admits(key):
                await self._someone_came.wait()
        return self.admits(key)

    def owes(self, conn: Connection) -> bool:
        """Whether that peer has yet to see this node's current credentials."""
        if self._door is None or conn is not self._swarm.best(conn.key):
            return False
        is_welcome = conn.is_initiator or self.admits(conn.key)
        return is_welcome and self._shown.get(conn) != self._door.credentials()

    async def introduce(self, key: str) -> None:
        if self._door is None:
            return
        lock = self._locks.setdefault(key, trio.Lock())
        async with lock:
            if (conn := self._swarm.best(key)) and self.owes(conn):
                own = self._door.credentials()
                with suppress(NoAnswer):
                    self._examine(
                        key, await self._calls.request(key, DOOR_PROTOCOL, own, (), _ANSWER_WITHIN_MS)
                    )
                self._shown[conn] = own

    def review(self) -> None:
        """Hang up on those who are members no longer. They may come back, as outsiders."""
        before, self._inside = self._inside, set()
        for key in before:
            if self._swarm.best(key) and not self.admits(key):
                self._gossip.hang_up(peer_id_of(key))

    async def _answer(self, key: str, credentials: bytes) -> bytes:
        assert self._door
        self._examine(key, credentials)
        if not (self.admits(key) and (conn := self._swarm.best(key))):
            return b""
        self._shown[conn] = own = self._door.credentials()
        return own

    def _examine(self, key: str, credentials: bytes) -> None:
        assert self._door
        self._door.examine(key, credentials)
        if self.admits(key):
            self._gossip.greet(peer_id_of(key))
            self._someone_came.set()
            self._someone_came = trio.Event()
