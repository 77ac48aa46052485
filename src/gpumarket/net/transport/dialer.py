"""Dials peers at each of their addresses, directly or through relays, and keeps those that the user named."""

import logging
import random
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from weakref import WeakValueDictionary

import trio
from attrs import define
from libp2p.io.trio import TrioTCPStream

from gpumarket.net.addresses import DNSADDR, Endpoint, Route
from gpumarket.net.dnsaddr import endpoints_of
from gpumarket.net.libp2p_patches.swarm import QuietSwarm, way_of
from gpumarket.net.transport.circuits import Circuits
from gpumarket.net.zones import Zones, resolve
from gpumarket.ports.network import NoAnswer

log = logging.getLogger(__name__)

HEAD_START_S = 0.25  # For each address over the next, unless it fails sooner.
DIAL_WITHIN_S = 10.0
LONGEST_PAUSE_S = 15.0

Connect = Callable[[str, Sequence[str], str], Awaitable[None]]  # By a key, its addresses and a protocol.


async def open_socket(endpoint: Endpoint, local: Endpoint | None = None) -> trio.SocketStream:
    """Its port can be used again by a socket that punches a hole, since a router has mapped that one already."""
    sock = trio.socket.socket(socket.AF_INET if endpoint.kind == "ip4" else socket.AF_INET6)
    try:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        if local:
            await sock.bind((local.host, local.port))
        await sock.connect((endpoint.host, endpoint.port))
        return trio.SocketStream(sock)
    except BaseException:
        sock.close()
        raise


@define(eq=False, slots=False)
class Dialer:
    _swarm: QuietSwarm
    _circuits: Circuits
    named: dict[str, list[Route]]  # By the user, so they may be anywhere.
    _heard_of: Callable[[str], Sequence[Route]]  # Where one of those may have moved.
    _introduce: Callable[[str], Awaitable[None]]  # To a relay, before it is used.

    def __attrs_post_init__(self) -> None:
        self._locks: WeakValueDictionary[tuple[str, bool], trio.Lock] = WeakValueDictionary()
        self.zones = Zones()
        self.trouble: dict[str, str] = {}  # For each named peer that is out of reach, why.

    async def connect(self, key: str, routes: Sequence[Route] = (), *, directly: bool = False) -> None:
        is_done = self._swarm.direct if directly else self._swarm.best
        if is_done(key):
            return
        lock = self._locks.setdefault((key, directly), trio.Lock())
        async with lock:
            if is_done(key):
                return
            own = [
                r for r in (*self.named.get(key, ()), *routes) if r.key == key and not (directly and r.relay)
            ]
            causes = await self._race(sorted(dict.fromkeys(own), key=lambda route: bool(route.relay)))
        if not is_done(key):
            raise NoAnswer("; ".join([*dict.fromkeys(causes)][-3:]) or "the connection closed at once")

    async def keep(self, key: str, tried_once: trio.Event) -> None:
        """Stay connected for ever."""
        pause_s, addr = 0.2, str(self.named[key][0])
        while True:
            try:
                with trio.fail_after(DIAL_WITHIN_S):
                    await self.connect(key, self._heard_of(key), directly=True)
                self.trouble.pop(addr, None)
            except (NoAnswer, trio.TooSlowError) as error:
                if addr not in self.trouble:
                    log.warning("cannot reach %s, and will keep trying: %s", addr, error)
                self.trouble[addr] = str(error) or f"{self.named[key][0].endpoint}: it did not answer"
            tried_once.set()
            began = trio.current_time()
            while conn := self._swarm.direct(key):
                await conn.event_closed.wait()
            pause_s = 0.2 if trio.current_time() - began > 1 and addr not in self.trouble else pause_s * 1.5
            pause_s = min(pause_s, LONGEST_PAUSE_S)
            await trio.sleep(pause_s * random.uniform(0.5, 1))

    async def _race(self, routes: list[Route]) -> list[str]:
        """Returns why each failed."""
        causes = [] if routes else ["it has no address that can be dialled"]

        async def attempt(route: Route, failed: trio.Event) -> None:
            try:
                await self._dial(route)
                nursery.cancel_scope.cancel()
            except Exception as error:
                causes.append(
                    str(error) if isinstance(error, NoAnswer) else f"{route.endpoint}: {_cause(error)}"
                )
                failed.set()

        async with trio.open_nursery() as nursery:
            for number, route in enumerate(routes):
                nursery.start_soon(attempt, route, failed := trio.Event())
                # Many addresses that lead nowhere must not use up a caller's time before a relay is tried.
                with trio.move_on_after(HEAD_START_S if number < 2 or route.relay else 0):
                    await failed.wait()
        return causes

    async def _dial(self, route: Route) -> None:
        if route.relay:
            await self.connect(route.relay, [Route(route.endpoint, route.relay)], directly=True)
            await self._introduce(route.relay)
            return await self._circuits.dial(route.relay, route.key)
        # A name is resolved once, here, so that what is checked is what is dialled.
        *others, last = await _places_of(route)
        for endpoint in others:
            with suppress(OSError, NoAnswer), trio.move_on_after(DIAL_WITHIN_S / 4):
                return await self._dial_at(route, endpoint)
        return await self._dial_at(route, last)

    async def _dial_at(self, route: Route, endpoint: Endpoint) -> None:
        if route in self.named.get(route.key, ()):
            self.zones.note_named(endpoint.host)
        if obstacle := self.zones.obstacle(endpoint.host):
            raise NoAnswer(f"{route.endpoint} is not dialled: {obstacle}")
        stream = await open_socket(endpoint)
        await self._swarm.adopt(TrioTCPStream(stream), way_of(stream), dialled=route.key)


async def _places_of(route: Route) -> list[Endpoint]:
    if route.endpoint.kind != DNSADDR:
        return await resolve(route.endpoint)
    found: list[Endpoint] = []
    for endpoint in await endpoints_of(route):
        with suppress(OSError):
            found += await resolve(endpoint)
    if not found:
        raise NoAnswer(f"{route.endpoint}: the names in its records do not resolve")
    return found[:4]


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
