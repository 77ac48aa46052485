"""A libp2p stream as a pipe of bytes whose writer waits for its reader, for as long as that takes."""

from contextlib import suppress
from typing import Any

import trio
from libp2p.abc import INetStream
from libp2p.io.abc import ReadWriteCloser
from typing_extensions import override

_PIECE_BYTES = 32_768


def set_window(stream: Any, window_bytes: int) -> None:
    """Until then it has yamux's 256 KiB."""
    stream.muxed_stream.target_recv_window = window_bytes


class Pipe(ReadWriteCloser):
    def __init__(self, stream: INetStream, window_bytes: int, unread: bytes = b"") -> None:
        self._stream = stream
        self._window_bytes = window_bytes
        self._unread = memoryview(unread)
        self._sending = trio.Lock()
        self._muxed: Any = stream.muxed_stream  # type: ignore[attr-defined]
        set_window(stream, window_bytes)

    @override
    async def write(self, data: bytes) -> None:
        """Raises `BrokenPipeError` once it is closed."""
        rest, muxed, nap_s = memoryview(data), self._muxed, 0.0005
        try:
            async with self._sending:
                while rest:
                    # libp2p gives up on a reader that pauses for 5 s, so it is never handed more than fits.
                    if (room := muxed.send_window) > 0:
                        if muxed.conn.way.relay:  # It may be slow, and a voucher must not wait behind a file.
                            async with muxed.conn.bulk_turn:
                                await self._stream.write(bytes(rest[: (room := min(room, _PIECE_BYTES))]))
                        else:
                            await self._stream.write(bytes(rest[:room]))
                        rest = rest[room:]
                    elif muxed.closed or muxed.conn.event_shutting_down.is_set():
                        raise EOFError
                    else:
                        await trio.sleep(nap_s := min(nap_s * 1.5, 0.1))
        except Exception as error:
            raise BrokenPipeError from error

    @override
    async def read(self, n: int | None = None) -> bytes:
        """Empty at its end. It reads ahead, since each read in libp2p is slow, however short."""
        if not self._unread and n != 0:
            with suppress(Exception):
                self._unread = memoryview(await self._stream.read(self._window_bytes))
        data = bytes(self._unread[:n])
        self._unread = self._unread[len(data) :]
        return data

    async def end(self, linger_s: float) -> None:
        """A reset would drop what the other end has not read yet, so this first waits for it to close too."""
        if linger_s:
            with trio.move_on_after(linger_s), suppress(Exception):
                await self._muxed.close()
                while await self._stream.read(self._window_bytes):
                    pass
        await self.close()

    @override
    async def close(self) -> None:
        events = self._muxed.conn.stream_events
        awaited = events.get(self._muxed.stream_id)
        with suppress(Exception):
            await self._stream.reset()
        # libp2p leaves a reader asleep when its own side resets the stream.
        for event in (awaited, events.get(self._muxed.stream_id)):
            if event is not None:
                event.set()

    @override
    def get_remote_address(self) -> None:
        return None
