"""A libp2p host that speaks only Noise and yamux over TCP, and dials only when it is told to."""

import logging
from collections import Counter
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

import trio
from libp2p.abc import IMuxedConn, INetConn, INetStream
from libp2p.crypto import ed25519, x25519
from libp2p.custom_types import TProtocol
from libp2p.host import ping
from libp2p.host.basic_host import BasicHost
from libp2p.identity.identify import identify
from libp2p.io.abc import ReadWriteCloser
from libp2p.network.config import ConnectionConfig, RetryConfig
from libp2p.network.connection.raw_connection import RawConnection
from libp2p.network.connection.swarm_connection import SwarmConn
from libp2p.network.exceptions import SwarmException
from libp2p.network.swarm import Swarm
from libp2p.peer.id import ID
from libp2p.peer.peerstore import PeerStore
from libp2p.security.noise import transport as noise
from libp2p.stream_muxer.yamux import yamux
from libp2p.transport.tcp.tcp import TCP
from multiaddr import Multiaddr

from gpumarket.net.connection import Connection, Upgrader
from gpumarket.records.keys import Identity

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 512
MAX_STREAMS_PER_CONNECTION = 64
SAME_MOMENT_S = 2.0  # Two peers that dial each other at once end up with two good connections.


class QuietSwarm(Swarm):
    def __init__(self, identity: Identity) -> None:
        keys = ed25519.create_new_key_pair(identity.seed)
        peer_id, peerstore = ID.from_pubkey(keys.public_key), PeerStore()
        peerstore.add_key_pair(peer_id, keys)
        # The default host also accepts plaintext, in which a peer may claim any identity.
        security = noise.Transport(keys, noise_privkey=x25519.create_new_key_pair().private_key)
        upgrader = Upgrader({noise.PROTOCOL_ID: security}, {TProtocol(yamux.PROTOCOL_ID): Connection})
        limits = ConnectionConfig(
            max_connections=MAX_CONNECTIONS,
            high_watermark=MAX_CONNECTIONS,
            low_watermark=0,
            min_connections=0,
        )
        super().__init__(peer_id, peerstore, upgrader, [TCP()], RetryConfig(max_retries=0), limits)
        self.sockets: WeakSet[Connection] = WeakSet()
        self.is_banned: Callable[[ID], bool] = lambda _: False
        self.on_fresh_start: Callable[[ID], None] = lambda _: None

    async def dial_peer(self, peer_id: ID) -> list[INetConn]:
        # libp2p would dial, unasked, addresses that strangers put into its peerstore. It also tries only one
        # address, waits 250 ms, and then blocks the peer for a minute. `Dialer` uses `dial_addr` instead.
        raise SwarmException(f"not connected to {peer_id}")

    async def add_conn(self, muxed_conn: IMuxedConn, direction: str = "unknown") -> SwarmConn:
        peer_id = muxed_conn.peer_id
        assert isinstance(muxed_conn, Connection)
        self.sockets.add(muxed_conn)
        if self.is_banned(peer_id):
            await muxed_conn.close()
            raise SwarmException(f"{peer_id} is banned")
        # A peer dials only when it has no connection, so an older one is what is left of a frozen or dead
        # predecessor. Gossip would go on being written to it.
        now = trio.current_time()
        for old in self.get_connections(peer_id):
            if isinstance(old.muxed_conn, Connection) and now - old.muxed_conn.opened_at > SAME_MOMENT_S:
                await old.close()
        if not self.is_connected(peer_id):
            self.on_fresh_start(peer_id)
        return await super().add_conn(muxed_conn, direction)

    def is_connected(self, peer_id: ID) -> bool:
        return any(
            not conn.is_closed and not conn.muxed_conn.is_closed for conn in self.get_connections(peer_id)
        )

    def address_of(self, peer_id: ID) -> str | None:
        """The IP address at the other end of its connection."""
        conns = (conn.muxed_conn for conn in self.get_connections(peer_id))
        places = (conn.get_remote_address() for conn in conns if isinstance(conn, Connection))
        return next((place[0] for place in places if place), None)

    async def close_peer(self, peer_id: ID) -> None:
        # libp2p's own ends by forgetting the peer's connections, also one that was made in the meantime.
        for conn in self.get_connections(peer_id):
            await conn.close()

    async def _do_handle_inbound_connection(
        self, read_write_closer: ReadWriteCloser, maddr: Multiaddr, failure_event: Any
    ) -> None:
        # libp2p keeps this task, and its place among the inbound connections, until the host stops. So a
        # node went deaf after a few hundred visitors had come and gone.
        try:
            muxed_conn = await self.upgrade_inbound_raw_conn(RawConnection(read_write_closer, False), maddr)
            assert isinstance(muxed_conn, Connection)
            await muxed_conn.event_closed.wait()
        except Exception as error:
            log.debug("an inbound connection failed: %r", error)
            await read_write_closer.close()


class GuardedHost(BasicHost):
    def __init__(self, swarm: QuietSwarm, counts: Counter[str]) -> None:
        super().__init__(swarm, disable_identify_address_discovery=True)
        self.swarm = swarm
        self._counts = counts
        # The default set lets peers push addresses into the peerstore, and its ping remembers every peer.
        self.multiselect.handlers.clear()
        self.set_stream_handler(identify.ID, identify.identify_handler_for(self, use_varint_format=True))
        self.set_stream_handler(ping.ID, ping.handle_ping)

    def _schedule_identify(self, peer_id: ID, *, reason: str) -> None:
        """Others may ask who we are, but nothing here uses their answer, and asking slows every dial."""

    async def _swarm_stream_handler(self, net_stream: INetStream) -> None:
        # An exception that leaves a stream's handler takes the whole host down.
        try:
            muxed_conn = net_stream.muxed_conn
            if isinstance(muxed_conn, Connection) and len(muxed_conn.streams) > MAX_STREAMS_PER_CONNECTION:
                self._counts["streams_refused"] += 1
                await net_stream.reset()
            else:
                await super()._swarm_stream_handler(net_stream)
        except Exception as error:
            self._counts["streams_failed"] += 1
            log.debug("a stream failed: %r", error)
            await net_stream.reset()
