"""A libp2p host that serves only what it is told to, only to whom it should, and survives any stream."""

import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import cast

from libp2p.abc import INetStream
from libp2p.custom_types import StreamHandlerFn, TProtocol
from libp2p.host import ping
from libp2p.host.basic_host import BasicHost
from libp2p.identity.identify import identify
from libp2p.peer.id import ID
from typing_extensions import override

from gpumarket.net.libp2p_patches.connection import Connection
from gpumarket.net.libp2p_patches.locks import with_quick_lock
from gpumarket.net.libp2p_patches.swarm import QuietSwarm

log = logging.getLogger(__name__)

MAX_STREAMS_PER_CONNECTION = 64


def connection_of(stream: INetStream) -> Connection:
    return cast(Connection, stream.muxed_conn)


class GuardedHost(BasicHost):
    def __init__(
        self, swarm: QuietSwarm, counts: Counter[str], may_use: Callable[[str, str], Awaitable[bool]]
    ) -> None:
        self._may_use = may_use  # By a peer's key and a protocol.
        super().__init__(swarm, disable_identify_address_discovery=True)
        self.swarm = swarm
        self._counts = counts
        # The default set lets peers push addresses into the peerstore, and its ping remembers every peer.
        self.multiselect.handlers.clear()
        self.set_stream_handler(identify.ID, identify.identify_handler_for(self, use_varint_format=True))
        self.set_stream_handler(ping.ID, ping.handle_ping)

    @override
    def set_stream_handler(self, protocol_id: TProtocol, stream_handler: StreamHandlerFn) -> None:
        async def guarded(stream: INetStream) -> None:
            if await self._may_use(connection_of(stream).key, protocol_id):
                await stream_handler(stream)
            else:
                self._counts["outsiders_refused"] += 1
                await stream.reset()

        super().set_stream_handler(protocol_id, guarded)

    @override
    def _schedule_identify(self, peer_id: ID, *, reason: str) -> None:
        """Others may ask who we are, but nothing here uses their answer, and asking slows every dial."""

    @override
    async def _swarm_stream_handler(self, net_stream: INetStream) -> None:
        # An exception that leaves a stream's handler takes the whole host down.
        try:
            conn = connection_of(net_stream)
            if len(conn.streams) - conn.circuits > MAX_STREAMS_PER_CONNECTION:
                self._counts["streams_refused"] += 1
                await net_stream.reset()
            else:
                await super()._swarm_stream_handler(with_quick_lock(net_stream))
        except Exception as error:
            self._counts["streams_failed"] += 1
            log.debug("a stream failed: %r", error)
            await net_stream.reset()
