"""A lock that lets no other task run while it is free.

libp2p takes ten locks to send a message and read its answer, and each of trio's costs a turn of the event loop. The
socket beneath them still yields at every call.
"""

from typing import Any, Self

import trio
from libp2p.abc import INetStream


class QuickLock:
    def __init__(self, holders: int = 1) -> None:
        self._lock = trio.Semaphore(holders)

    async def __aenter__(self) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        try:
            self._lock.acquire_nowait()
        except trio.WouldBlock:
            await self._lock.acquire()

    async def __aexit__(self, *_: object) -> None:
        self._lock.release()

    def write_lock(self) -> Self:
        """In place of a yamux stream's lock for readers and writers, which only its writers take."""
        return self


def replace_locks(owner: Any, *names: str) -> None:
    """Before anything holds them."""
    for name in names:
        assert hasattr(owner, name), name
        setattr(owner, name, QuickLock())


def with_quick_lock(stream: INetStream) -> INetStream:
    replace_locks(stream, "_state_lock")
    return stream
