"""The network port, put together from the hardened parts of this package."""

import resource
import socket
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import trio
from libp2p.host import ping
from libp2p.tools.anyio_service import background_trio_service
from multiaddr import Multiaddr

from gpumarket.market.interest import Interest
from gpumarket.net.addresses import (
    Endpoint,
    Route,
    peer_id_of,
    read_announced,
    read_listen,
    read_peer,
    routes_in,
)
from gpumarket.net.discovery.address_book import AddressBook, Entry
from gpumarket.net.discovery.neighbours import PEERS_PROTOCOL, Neighbours
from gpumarket.net.libp2p_patches.connection import Connection
from gpumarket.net.libp2p_patches.gossip import Gossip
from gpumarket.net.libp2p_patches.host import GuardedHost
from gpumarket.net.libp2p_patches.swarm import MAX_CONNECTIONS, MAX_RELAY_CONNECTIONS, QuietSwarm
from gpumarket.net.nat.presence import Presence
from gpumarket.net.nat.punch import Puncher
from gpumarket.net.nat.reach import Reach, Reached
from gpumarket.net.nat.relay import Relay
from gpumarket.net.transport.circuits import STOP_PROTOCOL, Circuits
from gpumarket.net.transport.dialer import Dialer
from gpumarket.net.transport.member_check import DOOR_PROTOCOL, MemberCheck
from gpumarket.net.transport.requests import Requests
from gpumarket.net.transport.streams import WINDOW_BYTES, Streams
from gpumarket.net.upkeep import Upkeep
from gpumarket.net.zones import Zone, scope_of, widest
from gpumarket.ports.network import Gate, Handler, Judge, Link, Stream, StreamHandler, Subscriber
from gpumarket.records.errors import BadInput, CannotDo, cannot_listen
from gpumarket.records.keys import Identity

_MOST_IN_AN_INVITE = 4


def topic_of(market: str) -> str:
    return f"/gpumarket/asks/1.0.0/{market}"


def short_topic_of(market: str) -> str:
    return f"/gpumarket/asks/2.0.0/{market}"


@dataclass(frozen=True)
class Options:
    peers: Sequence[str] = ()
    announce: Sequence[str] = ()
    is_relay: bool = False
    uses_lan: bool = False
    discovers: bool = False  # Otherwise it keeps to its named peers.
    peers_file: Path | None = None
    relay_rate: float = float("inf")  # Bytes a second, each way, on each circuit.


class Libp2pNetwork:
    """It accepts connections after `listen`, and makes its own after `join`."""

    def __init__(
        self, identity: Identity, market: str, options: Options, nursery: trio.Nursery, counts: Counter[str]
    ) -> None:
        named: dict[str, list[Route]] = {}
        for endpoint, key in map(read_peer, options.peers):
            named.setdefault(key, []).append(Route(endpoint, key))
        if identity.key in named:
            raise BadInput("--peer names this node itself. Give the address of another node.")
        self._market = market
        self._options = options
        self._nursery = nursery
        self._favoured: list[Callable[[str], bool]] = [named.__contains__]
        most = MAX_RELAY_CONNECTIONS if options.is_relay else MAX_CONNECTIONS
        most = min(most, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)
        # Parts that need each other meet through this object. None is called before all are built.
        swarm = QuietSwarm(identity, counts, lambda key: any(each(key) for each in self._favoured), most)
        self.host = host = GuardedHost(swarm, counts, lambda *asked: self._member_check.may_use(*asked))
        kept = set(map(peer_id_of, named))
        self.gossip = Gossip(
            host,
            topic_of(market),
            short_topic_of(market),
            kept,
            counts,
            lambda key: self._member_check.may_gossip_with(key),
        )
        self.relay = Relay(host, options.relay_rate) if options.is_relay else None
        self._requests = requests = Requests(host, self._connect, nursery, counts)
        self._streams = Streams(host, self._connect, nursery, counts)
        self._member_check: MemberCheck = MemberCheck(swarm, requests, self.gossip)
        members, known = self._member_check, AddressBook(options.peers_file)
        circuits = Circuits(host, nursery, lambda key: key in self.presence.relays())
        self.dialer = Dialer(swarm, circuits, named, known.routes_to, members.introduce)
        self._reach = Reach(swarm, requests)
        self.neighbours = Neighbours(
            market,
            swarm,
            self.dialer,
            requests,
            members,
            known,
            self._own_entry,
            self._follows,
            circuits.are_offered_by,
        )
        announced = [*map(read_announced, options.announce)]
        self.presence: Presence = Presence(swarm, self.neighbours, circuits, self._reach, announced)
        puncher = Puncher(swarm, self.dialer, requests, nursery, self.neighbours, self.presence)
        self._upkeep = Upkeep(swarm, self.dialer, requests, members, self.neighbours, self.presence, puncher)

    @property
    def listening(self) -> Endpoint | None:
        return self.presence.listening

    async def listen(self, endpoint: Endpoint) -> int:
        """Returns the port."""
        _require_free(endpoint)
        if not await self.host.swarm.listen(Multiaddr(str(endpoint))):
            raise CannotDo("cannot_listen", f"cannot listen on {endpoint}.")
        self.presence.listen_at(bound := read_listen(str(self.host.get_transport_addrs()[0])))
        self._upkeep.look_at_addrs()
        return bound.port

    async def join(self, within_s: float = 2.0) -> None:
        """Start keeping peers. Returns when each named one has been tried once, or the time is up."""
        tried = [trio.Event() for _ in self.dialer.named]
        for key, event in zip(self.dialer.named, tried, strict=True):
            self._nursery.start_soon(self.dialer.keep, key, event)
        self._nursery.start_soon(self._upkeep.run, self._options.discovers)
        if self._options.uses_lan:
            from gpumarket.net.discovery.lan import share_the_lan

            self.dialer.zones.allow_lan()
            self._nursery.start_soon(
                share_the_lan,
                self._market,
                self.dialer.zones,
                self.presence.own,
                self.neighbours.address_book.hear_of,
            )
        with trio.move_on_after(within_s):
            for event in tried:
                await event.wait()

    async def settled(self) -> None:
        """Returns when it has heard from the peers that it has dialled, and knows how it can be reached."""
        await self._upkeep.settled()

    def addrs(self) -> Sequence[str]:
        return [*map(str, self.presence.routes())]

    def watch_addrs(self, on_change: Callable[[], None]) -> None:
        self._upkeep.addr_watchers.append(on_change)

    def guard(self, gate: Gate, open_protocols: Collection[str]) -> None:
        """A stock relay is no member, and hangs up unless its pings are answered."""
        self._member_check.guard(gate, [*open_protocols, PEERS_PROTOCOL, STOP_PROTOCOL, ping.ID])

    def favour(self, is_known: Callable[[str], bool]) -> None:
        self._favoured.append(is_known)

    def strike(self, peer: str) -> None:
        self.gossip.strike(peer_id_of(peer))

    async def follow(self, is_wanted: bool) -> None:
        await self.gossip.follow(is_wanted)

    def peers(self) -> Sequence[str]:
        return list(self.gossip.followers.values())

    def quiet_peers(self) -> Sequence[str]:
        return self.neighbours.quiet()

    def is_remote(self, peer: str) -> bool:
        conn = self.host.swarm.direct(peer)
        return bool(conn and conn.way.remote and scope_of(conn.way.remote.host) is Zone.INTERNET)

    def unreachable(self) -> Mapping[str, str]:
        found = dict(self.dialer.trouble)
        for key, routes in self.dialer.named.items():
            if (neighbour := self.neighbours.of(key)) and neighbour.refusal:
                found[str(routes[0])] = f"{routes[0].endpoint}: {neighbour.refusal}"
        return found

    def link(self, peer: str) -> Link | None:
        conn = self.host.swarm.best(peer)
        return Link(peer, conn.way.relay, conn.way.is_punched) if conn else None

    def route(self) -> str:
        return self.presence.route()

    def relays(self) -> Sequence[str]:
        return self.presence.relays()

    def relaying(self) -> tuple[int, int, int] | None:
        return (relay.reservations, relay.circuits, relay.carried_bytes) if (relay := self.relay) else None

    def meeting_points(self, *, own_first: bool) -> list[str]:
        """For an invite, whose reader will trust the zones that it names. So it names no nearer one than it must,
        and of other relays only the address at which this node has itself reached them."""
        own = [] if self.presence.route() != "direct" and not own_first else self.presence.own()
        own, named = own[: len(self._options.announce) or None], [*self.dialer.named.values()]
        groups = [own, *named] if self.relay or own_first else [*named, own]
        zone = widest(route.endpoint for group in groups for route in group)
        conns = filter(None, map(self.host.swarm.direct, self.neighbours.relays()))
        groups += [
            [Route(c.way.remote, c.key)]
            for c in conns
            if c.is_initiator and c.way.remote and not c.way.is_punched
        ]
        wide = [
            [str(route) for route in group if scope_of(route.endpoint.host) is zone][:2] for group in groups
        ]
        return [*dict.fromkeys(addr for group in wide for addr in group)][:_MOST_IN_AN_INVITE]

    async def check_reach(self) -> list[Reached]:
        """Peers on the internet are asked first, since they are the ones that a router keeps out."""
        peers = sorted(self.peers(), key=lambda key: not self.is_remote(key))[:3]
        found = [await self._reach.ask(peer, self.listening.port) for peer in peers] if self.listening else []
        return [each for each in found if each]

    def receive(self, judge: Judge, on_join: Callable[[str], None]) -> None:
        self.gossip.judge = judge
        self.gossip.join_watchers.append(on_join)
        for key in self.peers():
            on_join(key)

    async def publish(self, data: bytes) -> None:
        await self.gossip.publish(self.gossip.topic, data)
        await trio.lowlevel.checkpoint()  # libp2p's never yields, so a burst would starve its own senders.

    def subscribe_short(self, judge: Judge, interest: Interest) -> None:
        self.gossip.subscribe_short(judge, interest)

    def subscribers(self) -> Mapping[str, Subscriber]:
        return self.gossip.subscribers()

    def tell(self, peer: str, data: bytes) -> None:
        self.gossip.tell(peer, data)

    async def make_room(self) -> None:
        await self.gossip.make_room_for_short()
        await trio.lowlevel.checkpoint()

    def serve(self, protocol: str, handler: Handler) -> None:
        self._requests.serve(protocol, handler)

    async def request(
        self, peer: str, protocol: str, data: bytes, *, addrs: Sequence[str] = (), timeout_ms: int
    ) -> bytes:
        return await self._requests.request(peer, protocol, data, addrs, timeout_ms)

    def serve_streams(self, protocol: str, handler: StreamHandler, window_bytes: int | None = None) -> None:
        self._streams.serve(protocol, handler, window_bytes or WINDOW_BYTES)

    def open_stream(
        self, peer: str, protocol: str, *, addrs: Sequence[str] = (), window_bytes: int | None = None
    ) -> AbstractAsyncContextManager[Stream]:
        return self._streams.open(peer, protocol, addrs, window_bytes or WINDOW_BYTES)

    async def _connect(self, peer: str, addrs: Sequence[str], protocol: str) -> None:
        if not self.host.swarm.best(peer):
            await self.dialer.connect(peer, routes_in(addrs))
        if protocol != DOOR_PROTOCOL:
            await self._member_check.introduce(peer)

    def _follows(self, conn: Connection) -> bool:
        return conn.peer_id in self.gossip.followers

    def _own_entry(self) -> Entry:
        """A node that cannot be dialled, or carries no gossip, is of no use to others as a peer."""
        is_of_use = self.relay or (self.gossip.follows_all() and self.presence.route() == "direct")
        return Entry(self.presence.own() if is_of_use else [], self.relay is not None)


@asynccontextmanager
async def open_network(
    identity: Identity, market: str, options: Options, counts: Counter[str]
) -> AsyncIterator[Libp2pNetwork]:
    async with trio.open_nursery() as nursery:
        network = Libp2pNetwork(identity, market, options, nursery, counts)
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
            network.neighbours.address_book.save()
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
        raise cannot_listen(endpoint, error) from None
