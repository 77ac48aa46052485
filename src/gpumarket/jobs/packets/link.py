"""One direction between two ranks, on a stream of its own: frames of packets one way, and receipts the other."""

from collections.abc import Callable
from functools import partial

import trio

from gpumarket.jobs.packets.checks import may_pass, packets_in
from gpumarket.jobs.packets.fair_queue import FairQueue
from gpumarket.jobs.packets.window import Window
from gpumarket.jobs.relay import together
from gpumarket.jobs.wire import Wire
from gpumarket.ports.clock import Alarm, Clock
from gpumarket.ports.network import MAX_FRAME_BYTES

LEAST_QUEUE_BYTES = 256 * 1024

_PLAIN, _MARKED = b"p", b"r"
_MOST_AT_ONCE = 64
_ENOUGH_BYTES = MAX_FRAME_BYTES - 2**16 - 1  # So that one more packet always fits.


class PacketSender:
    """Owns the packets for one rank. They wait here, up to a limit, while its link is full or down."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._queue = FairQueue()
        self._window = Window()
        self._alarm = Alarm(clock)

    def put(self, packet: bytes) -> None:
        self._queue.put(packet, max(LEAST_QUEUE_BYTES, self._window.size))
        self._alarm.ring()

    async def send_on(self, wire: Wire) -> None:
        self._window = Window()
        await together(partial(self._send, wire), partial(self._hear_receipts, wire))

    async def _send(self, wire: Wire) -> None:
        queue, window = self._queue, self._window
        packets: list[bytes] = []
        while True:
            is_marked = window.note_sent(1 + sum(map(len, packets)), self._clock.steady_ms())
            await wire.stream.send(b"".join([_MARKED if is_marked else _PLAIN, *packets]))
            while not (queue.size and window.is_open):
                await self._alarm.sleep()
            packets = queue.take(min(window.step_bytes, _ENOUGH_BYTES))

    async def _hear_receipts(self, wire: Wire) -> None:
        while True:
            self._window.note_receipt((await wire.hear()).integer("ms"), self._clock.steady_ms())
            self._alarm.ring()


async def receive_packets(
    wire: Wire, addresses: bytes, deliver: Callable[[bytes], None], clock: Clock
) -> None:
    """Only those between these addresses."""
    began_ms = clock.steady_ms()
    while True:
        frame = await wire.stream.receive()
        for count, packet in enumerate(packets_in(frame, 1), 1):
            if may_pass(packet, addresses):
                deliver(packet)
            if not count % _MOST_AT_ONCE:
                await trio.lowlevel.checkpoint()
        if frame[:1] == _MARKED:
            await wire.tell(ms=clock.steady_ms() - began_ms)
        else:  # Reading a frame that has already arrived does not yield, so a flood would starve other tasks.
            await trio.lowlevel.checkpoint()
