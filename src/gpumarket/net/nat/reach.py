"""Whether others can dial this node, found by asking a peer to try. libp2p's AutoNAT calls dead ports reachable."""

import ipaddress
from contextlib import suppress
from typing import NamedTuple

import trio
from libp2p.io.trio import TrioTCPStream
from libp2p.network.connection.raw_connection import RawConnection

from gpumarket.net.addresses import peer_id_of
from gpumarket.net.libp2p_patches.swarm import QuietSwarm
from gpumarket.net.transport.requests import Requests
from gpumarket.ports.network import NoAnswer
from gpumarket.records.fields import Fields
from gpumarket.records.packing import pack, unpack

REACH_PROTOCOL = "/gpumarket/reach/1.0.0"
DIAL_WITHIN_S = 3.0
MAX_AT_ONCE = 8


class Reached(NamedTuple):
    peer: str
    seen_as: str
    port: int
    is_reachable: bool


class Reach:
    def __init__(self, swarm: QuietSwarm, requests: Requests) -> None:
        self._swarm = swarm
        self._requests = requests
        self._dialling: set[str] = set()
        requests.serve(REACH_PROTOCOL, self._answer)

    async def ask(self, peer: str, port: int) -> Reached | None:
        with suppress(NoAnswer, ValueError):
            data = await self._requests.request(peer, REACH_PROTOCOL, pack({"port": port}), (), 6000)
            fields = Fields(unpack(data))
            return Reached(
                peer, str(ipaddress.ip_address(fields.text("seenAs"))), port, fields.flag("reachable")
            )
        return None

    async def _answer(self, peer: str, data: bytes) -> bytes:
        """It dials only the address that the request came from, and says yes only if the caller's key answers."""
        port, conn = Fields(unpack(data)).integer("port", 1, 65_535), self._swarm.direct(peer)
        address = conn.way.remote.host if conn and conn.way.remote else None
        if address is None or address in self._dialling or len(self._dialling) >= MAX_AT_ONCE:
            return pack({"refused": "busy"})
        self._dialling.add(address)
        try:
            return pack({"seenAs": address, "reachable": await self._answers_at(peer, address, port)})
        finally:
            self._dialling.remove(address)

    async def _answers_at(self, peer: str, address: str, port: int) -> bool:
        with trio.move_on_after(DIAL_WITHIN_S), suppress(Exception):
            async with await trio.open_tcp_stream(address, port) as stream:
                raw = RawConnection(TrioTCPStream(stream), True)
                secured = await self._swarm.upgrader.upgrade_security(raw, True, peer_id_of(peer))
                return secured.get_remote_peer() == peer_id_of(peer)
        return False
