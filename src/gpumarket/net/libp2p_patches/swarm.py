"""libp2p's connections: only Noise and yamux, only those that it is handed, and only so many."""

import ipaddress
import logging
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast
from weakref import WeakSet

import trio
from libp2p.abc import IMuxedConn, INetConn, INetStream
from libp2p.crypto import ed25519, x25519
from libp2p.custom_types import TProtocol
from libp2p.io.abc import ReadWriteCloser
from libp2p.io.trio import TrioTCPStream
from libp2p.network.config import ConnectionConfig, RetryConfig
from libp2p.network.connection.swarm_connection import SwarmConn
from libp2p.network.exceptions import SwarmException
from libp2p.network.swarm import Swarm
from libp2p.peer.id import ID
from libp2p.peer.peerstore import PeerStore
from libp2p.security.noise import transport as noise
from libp2p.stream_muxer.yamux import yamux
from libp2p.transport.tcp.tcp import TCP
from multiaddr import Multiaddr
from typing_extensions import override

from gpumarket.net.addresses import endpoint_at, peer_id_of
from gpumarket.net.libp2p_patches.bans import Bans
from gpumarket.net.libp2p_patches.connection import Connection, Upgrader, Way
from gpumarket.net.libp2p_patches.locks import with_quick_lock
from gpumarket.net.libp2p_patches.socket_pipe import SocketPipe
from gpumarket.records.keys import Identity

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 512
MAX_RELAY_CONNECTIONS = 4096
MAX_HANDSHAKES = 128
MAX_HANDSHAKES_PER_SOURCE = 32
HANDSHAKE_WITHIN_S = 10.0
SAME_MOMENT_S = 2.0  # Two peers that dial each other at once end up with two good connections.


class QuietSwarm(Swarm):
    """Owns every connection. None is to a banned peer, and at its limit strangers give way to known peers."""

    upgrader: Upgrader

    def __init__(
        self,
        identity: Identity,
        counts: Counter[str],
        is_known: Callable[[str], bool],
        limit: int = MAX_CONNECTIONS,
    ) -> None:
        keys = ed25519.create_new_key_pair(identity.seed)
        peer_id, peerstore = ID.from_pubkey(keys.public_key), PeerStore()
        peerstore.add_key_pair(peer_id, keys)
        # The default host also accepts plaintext, in which a peer may claim any identity.
        security = noise.Transport(keys, noise_privkey=x25519.create_new_key_pair().private_key)
        upgrader = Upgrader({noise.PROTOCOL_ID: security}, {TProtocol(yamux.PROTOCOL_ID): Connection})
        # Its own limit refuses whoever comes last, so that a flood would lock everyone else out.
        never = ConnectionConfig(
            max_connections=2**30, high_watermark=2**30, low_watermark=0, min_connections=0
        )
        super().__init__(peer_id, peerstore, upgrader, [TCP()], RetryConfig(max_retries=0), never)
        self.auto_connector.maybe_connect = trio.lowlevel.checkpoint  # type: ignore[method-assign]
        # It notes every peer that leaves, and forgets them only as it dials.
        self.auto_connector.record_disconnect = lambda peer_id: None  # type: ignore[method-assign]
        self.key = identity.key
        self.limit = limit
        self.sockets: WeakSet[Connection] = WeakSet()
        self.bans = Bans()
        self.fresh_start_watchers: list[Callable[[ID], None]] = []  # Before a peer's only direct connection.
        self.connection_watchers: list[Callable[[], None]] = []
        self._is_known = is_known
        self._counts = counts
        self._handshakes: dict[trio.CancelScope, str] = {}

    @override
    async def dial_peer(self, peer_id: ID) -> list[INetConn]:
        # libp2p would dial, unasked, addresses that strangers put into its peerstore. It also tries only one
        # address, waits 250 ms, and then blocks the peer for a minute. `Dialer` does the dialling instead.
        raise SwarmException(f"not connected to {peer_id}")

    async def adopt(self, pipe: ReadWriteCloser, way: Way, *, dialled: str | None = None) -> Connection:
        """Make a connection of a socket or a circuit. The side that names its peer speaks first."""
        pipe = SocketPipe(pipe.stream) if isinstance(pipe, TrioTCPStream) else pipe
        try:
            with trio.move_on_after(HANDSHAKE_WITHIN_S) as scope:
                try:
                    if not dialled:
                        self._begin_handshake(scope, _source(way))
                    secured = await self.upgrader.secure(pipe, peer_id_of(dialled) if dialled else None)
                    conn = await self.upgrader.upgrade_connection(secured, secured.get_remote_peer())
                finally:
                    self._handshakes.pop(scope, None)
            if scope.cancelled_caught:
                raise SwarmException("the handshake took too long")
            assert isinstance(conn, Connection)
            conn.way = way
            await self.add_conn(conn, "outbound" if dialled else "inbound")
        except BaseException:
            with trio.CancelScope(shield=True, deadline=trio.current_time() + 1), suppress(Exception):
                await pipe.close()
            raise
        return conn

    @override
    async def add_conn(self, muxed_conn: IMuxedConn, direction: str = "unknown") -> SwarmConn:
        peer_id = muxed_conn.peer_id
        assert isinstance(muxed_conn, Connection)
        self.sockets.add(muxed_conn)
        if self.bans.is_banned(peer_id) or peer_id == self.self_id or not await self._make_room(muxed_conn):
            await muxed_conn.close()
            raise SwarmException(f"{peer_id} is refused")
        # A peer dials only when it has no connection, or none that is direct. So an older one is what is left
        # of a frozen or dead predecessor. Gossip would go on being written to it.
        for old in self.get_connections(peer_id):
            before = cast(Connection, old.muxed_conn)
            is_bettered = before.way.relay and not muxed_conn.way.relay
            if trio.current_time() - before.opened_at > SAME_MOMENT_S and not is_bettered:
                await old.close()
        if not self.direct(muxed_conn.key):
            for forget in self.fresh_start_watchers:
                forget(peer_id)
        added = await super().add_conn(muxed_conn, direction)
        for watcher in self.connection_watchers:
            watcher()
        return added

    @override
    async def new_stream(self, peer_id: ID) -> INetStream:
        # libp2p takes a peer's connections in turn, and keeps a counter for every peer that it ever met.
        if not (live := self._live(peer_id)):
            raise SwarmException(f"not connected to {peer_id}")
        return with_quick_lock(await live[0].new_stream())

    def is_connected(self, peer_id: ID) -> bool:
        return bool(self._live(peer_id))

    def best(self, key: str) -> Connection | None:
        """The connection that new streams to a peer use."""
        return next((cast(Connection, conn.muxed_conn) for conn in self._live(peer_id_of(key))), None)

    def direct(self, key: str) -> Connection | None:
        return conn if (conn := self.best(key)) and not conn.way.relay else None

    def everyone(self) -> list[Connection]:
        conns = (cast(Connection, conn.muxed_conn) for conn in self.get_connections())
        return [conn for conn in conns if not conn.is_closed]

    @override
    async def close_peer(self, peer_id: ID) -> None:
        # libp2p's own ends by forgetting the peer's connections, also one that was made in the meantime.
        for conn in self.get_connections(peer_id):
            await conn.close()

    def _live(self, peer_id: ID) -> list[INetConn]:
        live = [c for c in self.get_connections(peer_id) if not (c.is_closed or c.muxed_conn.is_closed)]
        return sorted(live, key=lambda conn: cast(Connection, conn.muxed_conn).way.relay is not None)

    def _begin_handshake(self, scope: trio.CancelScope, source: str) -> None:
        """The one that has waited longest gives way, so that silent sockets cannot keep others out."""
        own = [each for each, its in self._handshakes.items() if its == source and source]
        crowd = own if len(own) >= MAX_HANDSHAKES_PER_SOURCE else [*self._handshakes]
        if crowd is own or len(crowd) >= MAX_HANDSHAKES:
            self._counts["connections_refused"] += 1
            del self._handshakes[crowd[0]]
            crowd[0].cancel()
        self._handshakes[scope] = source

    async def _make_room(self, new: Connection) -> bool:
        """When it is full, the newest stranger from the most crowded source goes, which may be the newcomer."""
        if len(conns := self.everyone()) < self.limit:
            return True
        strangers = [conn for conn in (*conns, new) if not (conn.is_initiator or self._is_known(conn.key))]
        sources = Counter(_source(conn.way) for conn in strangers)
        last = max(strangers, key=lambda conn: (sources[_source(conn.way)], conn.opened_at), default=new)
        self._counts["connections_refused"] += 1
        if last is not new:
            await last.cut()
        return last is not new

    @override
    async def _do_handle_inbound_connection(
        self, read_write_closer: ReadWriteCloser, maddr: Multiaddr, failure_event: Any
    ) -> None:
        # libp2p keeps this task, and its place among the inbound connections, until the host stops. So a
        # node went deaf after a few hundred visitors had come and gone.
        try:
            conn = await self.adopt(read_write_closer, way_of(cast(TrioTCPStream, read_write_closer).stream))
            await conn.event_closed.wait()
        except Exception as error:
            log.debug("an inbound connection failed: %r", error)
            await read_write_closer.close()


def way_of(stream: trio.SocketStream) -> Way:
    return Way(endpoint_at(stream.socket.getsockname()), endpoint_at(stream.socket.getpeername()))


def _source(way: Way) -> str:
    """What it costs something to have many of: a relay, an IPv4 address or an IPv6 network. Loopback is none."""
    if way.remote is None or ipaddress.ip_address(way.remote.host).is_loopback:
        return way.relay or ""
    bits = 32 if way.remote.kind == "ip4" else 56
    return str(ipaddress.ip_network((way.remote.host, bits), strict=False))
