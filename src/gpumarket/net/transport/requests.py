"""Requests and answers over libp2p streams. A stream is kept for the next call, and a new one costs no round trip."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from weakref import WeakValueDictionary

import trio
from libp2p.abc import INetStream
from libp2p.custom_types import TProtocol
from libp2p.exceptions import BaseLibp2pError

from gpumarket.net.addresses import key_of, peer_id_of
from gpumarket.net.libp2p_patches.frames import Frames
from gpumarket.net.libp2p_patches.host import GuardedHost, connection_of
from gpumarket.net.libp2p_patches.locks import QuickLock
from gpumarket.net.libp2p_patches.multistream import offer_of, require_taken
from gpumarket.net.transport.dialer import Connect
from gpumarket.ports.network import MAX_FRAME_BYTES, Handler, NoAnswer
from gpumarket.records.errors import BadInput

log = logging.getLogger(__name__)

SERVER_IDLE_S = 60.0
MAX_IDLE_STREAMS = 1024
MAX_CALLS_PER_PEER = 16  # At once. Further ones wait, so that the peer's limit on streams is never met.


class Requests:
    def __init__(
        self, host: GuardedHost, connect: Connect, nursery: trio.Nursery, counts: Counter[str]
    ) -> None:
        self._host = host
        self._connect = connect
        self._nursery = nursery
        self._counts = counts
        self._idle: dict[tuple[str, str], Frames] = {}
        self._turns: WeakValueDictionary[str, QuickLock] = WeakValueDictionary()

    def serve(self, protocol: str, handler: Handler) -> None:
        async def answer_all(stream: INetStream) -> None:
            peer, frames = key_of(stream.muxed_conn.peer_id) or "", Frames(stream, MAX_FRAME_BYTES)
            try:
                while True:
                    with trio.fail_after(SERVER_IDLE_S):
                        request = await frames.read()
                    _note_use(stream, protocol)
                    await frames.write(await handler(peer, request))
            except BadInput:
                self._counts["rejected_frame"] += 1
            except (BaseLibp2pError, EOFError, trio.TooSlowError):
                pass
            except Exception:
                log.exception("a request on %s could not be answered", protocol)
                self._counts["internal_errors"] += 1
            await stream.reset()

        self._host.set_stream_handler(TProtocol(protocol), answer_all)

    async def request(
        self, peer: str, protocol: str, data: bytes, addrs: Sequence[str], timeout_ms: int
    ) -> bytes:
        turns = self._turns.setdefault(peer, QuickLock(MAX_CALLS_PER_PEER))
        with trio.move_on_after(timeout_ms / 1000):
            async with turns:
                kept = self._idle.pop((peer, protocol), None)
                if kept and kept.stream.muxed_conn is not self._host.swarm.best(peer):
                    self._discard(kept)
                elif kept:
                    with suppress(NoAnswer):  # The peer may have closed it since, or restarted.
                        return await self._call(peer, protocol, kept, data)
                await self._connect(peer, addrs, protocol)
                try:
                    stream = await self._host.swarm.new_stream(peer_id_of(peer))
                except Exception as error:
                    raise NoAnswer("it hung up") from error
                return await self._call(peer, protocol, Frames(stream, MAX_FRAME_BYTES), data, is_new=True)
        raise NoAnswer(f"nothing came within {timeout_ms / 1000:g} s")

    def forget_closed(self) -> None:
        """A kept stream would keep all that its connection held."""
        self._idle = {key: kept for key, kept in self._idle.items() if not kept.stream.muxed_conn.is_closed}

    async def _call(
        self, peer: str, protocol: str, frames: Frames, data: bytes, *, is_new: bool = False
    ) -> bytes:
        _note_use(frames.stream, protocol)
        try:
            await frames.write(data, offer_of(protocol) if is_new else b"")
            if is_new:
                await require_taken(frames.stream, protocol)
            answer = await frames.read()
        except BaseException as error:
            self._discard(frames)  # A late answer must not be taken for that of the next request.
            if isinstance(error, Exception):
                why = f"it does not take {protocol}, or hung up" if is_new else "it hung up"
                raise NoAnswer(why) from error
            raise
        if displaced := self._idle.pop((peer, protocol), None):
            self._discard(displaced)
        self._idle[peer, protocol] = frames
        if len(self._idle) > MAX_IDLE_STREAMS:
            self._discard(self._idle.pop(next(iter(self._idle))))
        return answer

    def _discard(self, frames: Frames) -> None:
        self._nursery.start_soon(frames.stream.reset)


def _note_use(stream: INetStream, protocol: str) -> None:
    """Any peer is asked for these now and then, so they are no reason to keep one."""
    if not protocol.startswith(
        ("/gpumarket/sync/", "/gpumarket/fetch/", "/gpumarket/peers/", "/gpumarket/door/")
    ):
        connection_of(stream).used_at = trio.current_time()
