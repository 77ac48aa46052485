"""From a circuit to a direct connection: both ends dial at once, so that each router takes the other's packets
for an answer. It fails where a router picks a new port for every destination, and then the circuit stays."""

import logging
from contextlib import suppress

import trio
from attrs import define
from libp2p.io.trio import TrioTCPStream

from gpumarket.net.addresses import read_listen, routes_in
from gpumarket.net.discovery.neighbours import Neighbours
from gpumarket.net.libp2p_patches.swarm import QuietSwarm, way_of
from gpumarket.net.nat.presence import Presence
from gpumarket.net.transport.dialer import Dialer, open_socket
from gpumarket.net.transport.requests import Requests
from gpumarket.ports.network import NoAnswer
from gpumarket.records.errors import BadInput
from gpumarket.records.fields import Fields
from gpumarket.records.keys import short_id
from gpumarket.records.packing import pack, unpack

log = logging.getLogger(__name__)

PUNCH_PROTOCOL = "/gpumarket/punch/1.0.0"
PUNCH_WITHIN_S = 4.0
MAX_AT_ONCE = 8
TRIES = 2

_ANSWER_WITHIN_MS = 5000


@define(eq=False, slots=False)
class Puncher:
    _swarm: QuietSwarm
    _dialer: Dialer
    _requests: Requests
    _nursery: trio.Nursery
    _neighbours: Neighbours
    _presence: Presence

    def __attrs_post_init__(self) -> None:
        self._answering: set[str] = set()
        self._turns = trio.Semaphore(MAX_AT_ONCE)
        self._requests.serve(PUNCH_PROTOCOL, self._answer)

    async def go_direct(self, key: str) -> None:
        """For the end that dialled the circuit."""
        async with self._turns:
            for _ in range(TRIES):
                if self._swarm.direct(key):
                    break
                with suppress(NoAnswer, BadInput):
                    began_s = trio.current_time()
                    theirs = Fields(unpack(await self._ask(key, {})))
                    one_way_s = (trio.current_time() - began_s) / 2
                    async with trio.open_nursery() as nursery:
                        nursery.start_soon(self._say_go, key)
                        await trio.sleep(one_way_s)
                        await self._punch(key, theirs, is_client=True)

    async def _ask(self, key: str, request: dict[str, object]) -> bytes:
        return await self._requests.request(key, PUNCH_PROTOCOL, pack(request), (), _ANSWER_WITHIN_MS)

    async def _say_go(self, key: str) -> None:
        with suppress(NoAnswer):
            await self._ask(
                key, {**self._own_end(key), "go": True, "addrs": [*map(str, self._presence.own())]}
            )

    async def _answer(self, key: str, data: bytes) -> bytes:
        request = Fields(unpack(data))
        request.texts("addrs", 16)
        is_free = key not in self._answering and len(self._answering) < MAX_AT_ONCE
        if request.flag("go") and is_free and not self._swarm.direct(key):
            self._answering.add(key)
            self._nursery.start_soon(self._meet, key, request)
        return pack(self._own_end(key))

    def _own_end(self, key: str) -> dict[str, object]:
        relay = conn.way.relay if (conn := self._swarm.best(key)) else None
        neighbour = self._neighbours.of(relay) if relay else None
        return {"at": str(neighbour.seen_as) if neighbour and neighbour.seen_as else None}

    async def _meet(self, key: str, request: Fields) -> None:
        """The other end may be reachable itself, and then no hole is needed."""

        async def dial_back() -> None:
            with suppress(NoAnswer):
                await self._dialer.connect(key, routes_in(request.texts("addrs", 16)), directly=True)

        with trio.move_on_after(PUNCH_WITHIN_S):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(dial_back)
                await self._punch(key, request, is_client=False)
        self._answering.remove(key)

    async def _punch(self, key: str, theirs: Fields, *, is_client: bool) -> None:
        circuit = self._swarm.best(key)
        relay = self._swarm.direct(circuit.way.relay) if circuit and circuit.way.relay else None
        with trio.move_on_after(PUNCH_WITHIN_S), suppress(Exception):
            far = theirs.parsed("at", read_listen)
            if not (relay and relay.is_initiator) or self._dialer.zones.obstacle(far.host):
                return
            while not self._swarm.direct(key):
                try:
                    stream = await open_socket(far, relay.way.local)
                except ConnectionError:  # Its packet came first, and was turned away.
                    await trio.sleep(0.2)
                    continue
                way = way_of(stream)._replace(is_punched=True)
                await self._swarm.adopt(TrioTCPStream(stream), way, dialled=key if is_client else None)
                log.info("%s is now reached directly, through a punched hole", short_id(key))
