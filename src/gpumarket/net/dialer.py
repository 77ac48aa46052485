"""Dials peers at each of their addresses, and keeps the connections that the user asked for."""

import logging
import random
from collections.abc import Sequence
from contextlib import suppress
from weakref import WeakValueDictionary

import trio
from libp2p.peer.id import ID
from multiaddr import Multiaddr

from gpumarket.net.addresses import Endpoint, peer_id_of, read_peer
from gpumarket.net.host import QuietSwarm
from gpumarket.ports.network import NoAnswer
from gpumarket.records.errors import BadInput

log = logging.getLogger(__name__)

HEAD_START_S = 0.25  # For each address over the next, unless it fails sooner.
DIAL_WITHIN_S = 10.0
LONGEST_PAUSE_S = 15.0


class Dialer:
    def __init__(self, swarm: QuietSwarm) -> None:
        self._swarm = swarm
        self._locks: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()
        self.trouble: dict[str, str] = {}  # For each kept peer that is out of reach, why.

    async def connect(self, key: str, addrs: Sequence[str]) -> None:
        peer_id = peer_id_of(key)
        if self._swarm.is_connected(peer_id):
            return
        lock = self._locks.setdefault(key, trio.Lock())
        async with lock:
            if not self._swarm.is_connected(peer_id):
                await self._race(peer_id, _endpoints(key, addrs))

    async def keep(self, key: str, addrs: Sequence[str], tried_once: trio.Event) -> None:
        """Stay connected for ever."""
        pause_s = 0.2
        while True:
            try:
                with trio.fail_after(DIAL_WITHIN_S):
                    await self.connect(key, addrs)
                self.trouble.pop(addrs[0], None)
            except (NoAnswer, trio.TooSlowError) as error:
                if addrs[0] not in self.trouble:
                    log.warning("cannot reach %s, and will keep trying: %s", addrs[0], error)
                self.trouble[addrs[0]] = str(error) or "it did not answer"
            tried_once.set()
            began = trio.current_time()
            for conn in self._swarm.get_connections(peer_id_of(key)):
                await conn.event_closed.wait()  # type: ignore[attr-defined]
            pause_s = 0.2 if trio.current_time() - began > 1 else min(pause_s * 1.5, LONGEST_PAUSE_S)
            await trio.sleep(pause_s * random.uniform(0.5, 1))

    async def _race(self, peer_id: ID, endpoints: list[Endpoint]) -> None:
        causes = [] if endpoints else ["it has no address that can be dialled"]

        async def attempt(endpoint: Endpoint, failed: trio.Event) -> None:
            try:
                await self._swarm.dial_addr(Multiaddr(str(endpoint)), peer_id)
                nursery.cancel_scope.cancel()
            except Exception as error:
                causes.append(f"{endpoint}: {_cause(error)}")
                failed.set()

        async with trio.open_nursery() as nursery:
            for endpoint in endpoints:
                nursery.start_soon(attempt, endpoint, failed := trio.Event())
                with trio.move_on_after(HEAD_START_S):
                    await failed.wait()
        if not self._swarm.is_connected(peer_id):
            raise NoAnswer("; ".join(causes[:3]) or "the connection closed at once")


def _endpoints(key: str, addrs: Sequence[str]) -> list[Endpoint]:
    """Addresses of other kinds or other peers are passed over: a later version may list them."""
    endpoints = []
    for addr in addrs:
        with suppress(BadInput):
            endpoint, named = read_peer(addr)
            if named == key:
                endpoints.append(endpoint)
    return endpoints


def _cause(error: BaseException) -> str:
    while True:
        if "mismatch" in repr(error).lower():
            return "another node answers there"
        if isinstance(error, OSError) and error.strerror:
            return "connection refused" if isinstance(error, ConnectionRefusedError) else error.strerror
        inner = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__
        if inner is None:
            return "it could not be reached, or is not a node"
        error = inner
