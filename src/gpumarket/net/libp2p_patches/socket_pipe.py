"""A socket as libp2p reads it, with a buffer. Otherwise each length, and each byte of a varint, is a system call."""

import trio
from libp2p.io.trio import TrioTCPStream
from typing_extensions import override

from gpumarket.net.libp2p_patches.locks import replace_locks

_READ_BYTES = 65_536


class SocketPipe(TrioTCPStream):
    def __init__(self, stream: trio.SocketStream) -> None:
        super().__init__(stream)
        replace_locks(self, "read_lock", "write_lock")
        self._unread = bytearray()

    @override
    async def read(self, n: int | None = None) -> bytes:
        if not self._unread and n != 0:
            self._unread += await super().read(_READ_BYTES)
        data = bytes(self._unread[:n])
        del self._unread[:n]
        return data
