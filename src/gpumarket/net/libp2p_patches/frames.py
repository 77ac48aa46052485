"""Frames with an unsigned varint in front, as libp2p protocols write them."""

from libp2p.abc import INetStream
from libp2p.utils.varint import encode_varint_prefixed

from gpumarket.records.errors import BadInput


class Frames:
    """Reads in chunks. libp2p reads a length byte by byte, and takes a lock for each."""

    def __init__(self, stream: INetStream, max_bytes: int, chunk_bytes: int = 65_536) -> None:
        self.stream = stream
        self._max_bytes = max_bytes
        self._chunk_bytes = chunk_bytes
        self._buffer = bytearray()

    async def write(self, data: bytes, ahead: bytes = b"") -> None:
        await self.stream.write(ahead + encode_varint_prefixed(data))

    async def read(self) -> bytes:
        """Raises `BadInput` for a frame past the limit, before any of it is read."""
        while (frame := self._take()) is None:
            chunk = await self.stream.read(self._chunk_bytes)
            if not chunk:
                raise EOFError
            self._buffer += chunk
        return frame

    def unread(self) -> bytes:
        """What has come after the last frame."""
        return bytes(self._buffer)

    def _take(self) -> bytes | None:
        length = 0
        for at, byte in enumerate(self._buffer[:5]):
            length |= (byte & 0x7F) << (7 * at)
            if length > self._max_bytes or at == 4:
                raise BadInput(f"a frame may have {self._max_bytes} bytes.")
            if byte < 0x80:
                end = at + 1 + length
                if len(self._buffer) < end:
                    return None
                frame = bytes(self._buffer[at + 1 : end])
                del self._buffer[:end]
                return frame
        return None
