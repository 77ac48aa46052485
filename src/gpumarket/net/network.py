"""The network port, put together from the hardened parts of this package."""

import errno
import ipaddress
import os
import socket
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import trio
from libp2p.tools.anyio_service import background_trio_service
from multiaddr import Multiaddr

from gpumarket.net.addresses import Endpoint, peer_id_of, reachable_at, read_listen, read_peer
from gpumarket.net.calls import Calls
from gpumarket.net.dialer import Dialer
from gpumarket.net.gossip import Gossip
from gpumarket.net.host import GuardedHost, QuietSwarm
from gpumarket.net.reach import Reach, Reached
from gpumarket.net.streams import Streams
from gpumarket.ports.network import Handler, Judge, Stream, StreamHandler
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.keys import Identity


def topic_of(market: str) -> str:
    return f"/gpumarket/asks/1.0.0/{market}"


class Libp2pNetwork:
    """It accepts connections after `listen`, and makes its own after `join`."""

    def __init__(
        self,
        identity: Identity,
        market: str,
        peers: Sequence[str],
        nursery: trio.Nursery,
        counts: Counter[str],
    ) -> None:
        self._kept: dict[str, list[str]] = {}
        for addr in peers:
            self._kept.setdefault(read_peer(addr)[1], []).append(addr)
        if identity.key in self._kept:
            raise BadInput("--peer names this node itself. Give the address of another node.")
        self._nursery = nursery
        self.host = GuardedHost(QuietSwarm(identity), counts)
        self.gossip = Gossip(self.host, topic_of(market), set(map(peer_id_of, self._kept)), counts)
        self.dialer = Dialer(self.host.swarm)
        self._calls = Calls(self.host, self.dialer, nursery, counts)
        self._streams = Streams(self.host, self.dialer, nursery, counts)
        self._reach = Reach(self.host.swarm, self._calls)
        self.listening: Endpoint | None = None

    async def listen(self, endpoint: Endpoint) -> int:
        """Returns the port."""
        _require_free(endpoint)
        if not await self.host.swarm.listen(Multiaddr(str(endpoint))):
            raise CannotDo("cannot_listen", f"cannot listen on {endpoint}.")
        self.listening = read_listen(str(self.host.get_transport_addrs()[0]))
        return self.listening.port

    async def join(self, within_s: float = 2.0) -> None:
        """Start keeping the known peers. Returns when each has been tried once, or the time is up."""
        tried = [trio.Event() for _ in self._kept]
        for (key, addrs), event in zip(self._kept.items(), tried, strict=True):
            self._nursery.start_soon(self.dialer.keep, key, addrs, event)
        with trio.move_on_after(within_s):
            for event in tried:
                await event.wait()

    def addrs(self) -> Sequence[str]:
        endpoints = reachable_at(self.listening) if self.listening else []
        return [f"{endpoint}/p2p/{self.host.get_id()}" for endpoint in endpoints]

    def peers(self) -> Sequence[str]:
        return list(self.gossip.followers.values())

    def is_remote(self, peer: str) -> bool:
        address = self.host.swarm.address_of(peer_id_of(peer))
        return address is not None and ipaddress.ip_address(address).is_global

    def unreachable(self) -> Mapping[str, str]:
        return self.dialer.trouble

    async def check_reach(self) -> list[Reached]:
        """Peers on the internet are asked first, since they are the ones that a router keeps out."""
        peers = sorted(self.peers(), key=lambda key: not self.is_remote(key))[:3]
        found = [await self._reach.ask(peer, self.listening.port) for peer in peers] if self.listening else []
        return [each for each in found if each]

    def receive(self, judge: Judge, on_join: Callable[[str], None]) -> None:
        self.gossip.judge, self.gossip.on_join = judge, on_join
        for key in self.peers():
            on_join(key)

    async def publish(self, data: bytes) -> None:
        await self.gossip.publish(self.gossip.topic, data)
        await trio.lowlevel.checkpoint()  # libp2p's never yields, so a burst would starve its own senders.

    def serve(self, protocol: str, handler: Handler) -> None:
        self._calls.serve(protocol, handler)

    async def request(
        self, peer: str, protocol: str, data: bytes, *, addrs: Sequence[str] = (), timeout_ms: int
    ) -> bytes:
        return await self._calls.request(
            peer, protocol, data, [*self._kept.get(peer, ()), *addrs], timeout_ms
        )

    def serve_streams(self, protocol: str, handler: StreamHandler) -> None:
        self._streams.serve(protocol, handler)

    def open_stream(
        self, peer: str, protocol: str, *, addrs: Sequence[str] = ()
    ) -> AbstractAsyncContextManager[Stream]:
        return self._streams.open(peer, protocol, [*self._kept.get(peer, ()), *addrs])


@asynccontextmanager
async def open_network(
    identity: Identity, market: str, peers: Sequence[str], counts: Counter[str]
) -> AsyncIterator[Libp2pNetwork]:
    async with trio.open_nursery() as nursery:
        network = Libp2pNetwork(identity, market, peers, nursery, counts)
        gossip, swarm = network.gossip, network.host.swarm
        try:
            async with (
                background_trio_service(swarm),
                background_trio_service(gossip),
                background_trio_service(gossip.router),
            ):
                await gossip.wait_until_ready()
                await gossip.subscribe(gossip.topic)
                yield network
                with trio.move_on_after(1):
                    await gossip.drained()
        finally:
            gossip.seen_messages.stop()  # It has a thread.
            with trio.CancelScope(shield=True):
                await _close_sockets(swarm)
            nursery.cancel_scope.cancel()


async def _close_sockets(swarm: QuietSwarm) -> None:
    """libp2p's listeners run outside every nursery, and a cancelled host leaves them and its sockets open."""
    for listener in swarm.listeners.values():
        await listener.close()
    for conn in list(swarm.sockets):
        await conn.cut()


def _require_free(endpoint: Endpoint) -> None:
    """libp2p binds with SO_REUSEPORT, so a second node would share the port without a word."""
    try:
        family = socket.AF_INET if endpoint.kind == "ip4" else socket.AF_INET6
        socket.create_server((endpoint.host, endpoint.port), family=family).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise CannotDo(
                "port_in_use", f"{endpoint} is in use. Choose another port, or 0 for any."
            ) from None
        raise CannotDo(
            "cannot_listen", f"cannot listen on {endpoint}: {os.strerror(error.errno or 0)}."
        ) from None
