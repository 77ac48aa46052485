"""A yamux connection that survives cancellation, notices a dead peer, and bounds what it buffers."""

import struct
from typing import NamedTuple, cast

import trio
from libp2p.abc import IMuxedConn, IMuxedStream, ISecureConn
from libp2p.io.abc import ReadWriteCloser
from libp2p.io.utils import read_exactly
from libp2p.network.connection.raw_connection import RawConnection
from libp2p.peer.id import ID
from libp2p.security.noise import transport as noise
from libp2p.stream_muxer.yamux.yamux import (
    FLAG_SYN,
    PROTOCOL_ID,
    TYPE_PING,
    YAMUX_HEADER_FORMAT,
    Yamux,
    YamuxStream,
)
from libp2p.transport.exceptions import MuxerUpgradeFailure
from libp2p.transport.upgrader import TransportUpgrader
from typing_extensions import override

from gpumarket.net.addresses import Endpoint, key_of
from gpumarket.net.libp2p_patches.locks import replace_locks
from gpumarket.net.libp2p_patches.multistream import OfferingConnection, offer_of, require_taken

PING_EVERY_S = 10.0
SILENCE_S = 15.0  # How long a ping or a write may go unanswered.
MAX_BUFFERED_BYTES = 32 * 2**20
CIRCUIT_WINDOW_BYTES = 256 * 1024
LEAST_GRANT_BYTES = 16 * 1024


class Way(NamedTuple):
    """How a connection came about."""

    local: Endpoint | None = None  # A circuit has neither end.
    remote: Endpoint | None = None
    relay: str | None = None
    is_punched: bool = False


class FixedWindow(YamuxStream):
    """Its sender may be `target_recv_window` ahead of its reader, and no more.

    libp2p doubles a window at each quick read, so it has megabytes once the protocol is agreed, and a few
    stalled streams would fill the connection. It also grants after every read, which doubles small frames.
    """

    @classmethod
    def of(cls, stream: IMuxedStream) -> "FixedWindow":
        stream.__class__ = cls  # libp2p builds its own class in the middle of its reader.
        replace_locks(stream, "rw_lock", "window_lock")
        return cast(FixedWindow, stream)

    @override
    async def _auto_tune_and_send_window_update(self, *, bytes_read: int = 0) -> None:
        unread = len(self.conn.stream_buffers.get(self.stream_id, b""))
        if (grant := self.target_recv_window - self.recv_window - unread) >= LEAST_GRANT_BYTES:
            self.recv_window += grant
            await self.send_window_update(grant)


class Connection(Yamux):
    def __init__(self, secured_conn: ISecureConn, peer_id: ID) -> None:
        super().__init__(secured_conn, peer_id)
        replace_locks(self, "streams_lock", "_write_lock")
        self.opened_at = trio.current_time()
        self.used_at = self.opened_at  # By a request of the node itself, either way.
        self.key = key_of(peer_id) or ""
        self.way = Way()
        self.circuits = 0  # Those of its streams that each carry another connection.
        self.long_streams = 0
        self.bulk_turn = trio.Lock()  # Those queue here, so that only one is ever ahead of a request.

    @override
    async def handle_incoming(self) -> None:
        if self.is_initiator:
            try:
                await require_taken(self.secured_conn, PROTOCOL_ID)
            except Exception:
                return await self._cleanup_on_error()
        return await super().handle_incoming()

    @override
    async def open_stream(self) -> YamuxStream:
        return FixedWindow.of(await super().open_stream())

    @override
    async def accept_stream(self) -> IMuxedStream:
        return FixedWindow.of(await super().accept_stream())

    @override
    async def _write_frame(self, data: bytes) -> None:
        # A write that is cancelled halfway leaves Noise out of step, which kills every stream. So it is
        # shielded, and the deadline keeps the shield from holding a task for ever.
        async with self._write_lock:
            with trio.CancelScope(shield=True, deadline=trio.current_time() + SILENCE_S) as limit:
                await self.secured_conn.write(data)
        if limit.cancelled_caught:
            await self.cut()

    @override
    async def _measure_rtt_loop(self) -> None:
        # libp2p pings but never acts on silence, so a peer that lost power would stay connected for hours.
        while not self.event_shutting_down.is_set():
            await trio.sleep(PING_EVERY_S)
            # A reader that its stream's end wakes puts a new event here, which libp2p never removes.
            for stream_id in self.stream_events.keys() - self.streams.keys():
                del self.stream_events[stream_id]
            self._ping_id += 1
            self._ping_event, self._ping_sent_time = trio.Event(), trio.current_time()
            try:
                await self._write_frame(
                    struct.pack(YAMUX_HEADER_FORMAT, 0, TYPE_PING, FLAG_SYN, 0, self._ping_id)
                )
                # In steps, so that time in which this process was itself frozen counts as one step.
                for _ in range(5):
                    with trio.move_on_after(SILENCE_S / 5):
                        await self._ping_event.wait()
            except Exception:
                break
            if not self._ping_event.is_set():
                break
        await self.cut()

    @override
    async def _read_data_body(self, length: int) -> bytes:
        # libp2p does not hold a sender to the window, so a stream that nobody reads would grow without end.
        most = MAX_BUFFERED_BYTES + self.circuits * CIRCUIT_WINDOW_BYTES
        if length + sum(map(len, self.stream_buffers.values())) > most:
            raise trio.TooSlowError  # The one error on which the reader closes the whole connection.
        return await read_exactly(self.secured_conn, length)  # A body that stalls also holds up the pings.

    async def cut(self) -> None:
        """Close the socket. The reader then fails, and cleans up as it does after any broken connection."""
        with trio.CancelScope(shield=True):
            await self.secured_conn.close()


class Upgrader(TransportUpgrader):
    """A dialler offers Noise and yamux without waiting for either answer, which saves four round trips."""

    async def secure(self, pipe: ReadWriteCloser, dialled: ID | None) -> ISecureConn:
        if dialled is None:
            return await self.upgrade_security(RawConnection(pipe, False), False)
        # The handshake fails if another key answers.
        security = self.security_multistream.transports[noise.PROTOCOL_ID]
        return await security.secure_outbound(OfferingConnection(pipe, noise.PROTOCOL_ID), dialled)

    @override
    async def upgrade_connection(self, conn: ISecureConn, peer_id: ID) -> IMuxedConn:
        if key_of(peer_id) is None:
            raise MuxerUpgradeFailure("only Ed25519 identities take part")
        if conn.is_initiator:
            await conn.write(offer_of(PROTOCOL_ID))
        else:  # It negotiates, but then builds its own Yamux whichever class it was given.
            await super().upgrade_connection(conn, peer_id)
        return Connection(conn, peer_id)
