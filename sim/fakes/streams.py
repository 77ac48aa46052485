"""A stream in memory. As with TCP, nothing is lost or reordered: it arrives, or the stream breaks."""

from collections import deque
from collections.abc import Callable

from gpumarket.ports.clock import Alarm, Clock
from gpumarket.ports.network import MAX_FRAME_BYTES, NoAnswer

_WINDOW_FRAMES = 4
_LOOK_EVERY_MS = 5000  # How soon a reader finds that the other side is gone.


class MemoryStream:
    def __init__(self, clock: Clock, is_connected: Callable[[], bool]) -> None:
        self.other = self
        self._is_connected = is_connected
        self._frames: deque[bytes] = deque()
        self._arrived, self._room = Alarm(clock), Alarm(clock)
        self._ended = False

    async def send(self, data: bytes) -> None:
        while self._is_open() and len(self.other._frames) >= _WINDOW_FRAMES:
            await self._room.sleep(_LOOK_EVERY_MS)
        if not self._is_open():
            raise NoAnswer("it hung up")
        self.other._frames.append(data)
        self.other._arrived.ring()

    async def receive(self) -> bytes:
        while self._is_open() and not self._frames:
            await self._arrived.sleep(_LOOK_EVERY_MS)
        if not self._frames or len(self._frames[0]) > MAX_FRAME_BYTES:
            raise NoAnswer("it hung up")
        self.other._room.ring()
        return self._frames.popleft()

    def end(self) -> None:
        self._ended = True
        self.other._arrived.ring()
        self.other._room.ring()

    def _is_open(self) -> bool:
        self._ended = self._ended or not self._is_connected()
        return not (self._ended or self.other._ended)
