"""A request's body on its way to a replica. It is passed on as it comes, and kept if it may have to be sent again."""

from collections import deque
from dataclasses import dataclass

import h11
import trio

from gpumarket.node.pools.http_peer import HttpPeer

MAX_KEPT_BYTES = 16 * 2**20

_AHEAD_BYTES = 2**17


@dataclass
class Room:
    """For all the bodies that one endpoint keeps."""

    free_bytes: int = 256 * 2**20


class RequestBody:
    """It reads only a little ahead of the replica, and keeps a copy only while that fits in the `Room`."""

    def __init__(self, room: Room, *, is_kept: bool) -> None:
        self._room = room
        self.is_kept = is_kept
        self._unsent: deque[h11.Data | h11.EndOfMessage] = deque()
        self._sent: list[h11.Data | h11.EndOfMessage] = []
        self._unsent_bytes = self._kept_bytes = 0
        self._changed = trio.lowlevel.ParkingLot()

    async def read_from(self, client: HttpPeer) -> None:
        while isinstance(event := await client.next(), h11.Data):
            self._put(event)
            while self._unsent_bytes > _AHEAD_BYTES:
                await self._changed.park()
        self._put(h11.EndOfMessage())

    async def send_to(self, upstream: HttpPeer, head: h11.Request) -> None:
        """From its start, if it has been kept."""
        self._unsent.extendleft(reversed(self._sent))
        self._unsent_bytes += self._kept_bytes
        self._let_go()
        events: list[h11.Event] = [head]
        while True:
            while self._unsent:
                events.append(self._take())
            await upstream.send(*events)
            if upstream.http.our_state is not h11.SEND_BODY:
                return
            events = []
            while not self._unsent:
                await self._changed.park()

    def close(self) -> None:
        """It will not be sent again."""
        self.is_kept = False
        self._let_go()

    def _put(self, event: h11.Data | h11.EndOfMessage) -> None:
        self._unsent.append(event)
        self._unsent_bytes += _size(event)
        self._changed.unpark_all()

    def _take(self) -> h11.Event:
        size = _size(event := self._unsent.popleft())
        self._unsent_bytes -= size
        self._changed.unpark_all()
        if size > min(self._room.free_bytes, MAX_KEPT_BYTES - self._kept_bytes):
            self.close()
        if self.is_kept:
            self._sent.append(event)
            self._kept_bytes += size
            self._room.free_bytes -= size
        return event

    def _let_go(self) -> None:
        self._room.free_bytes += self._kept_bytes
        self._sent, self._kept_bytes = [], 0


def _size(event: h11.Data | h11.EndOfMessage) -> int:
    return len(event.data) if isinstance(event, h11.Data) else 0
