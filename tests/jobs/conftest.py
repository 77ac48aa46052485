"""Two ends of a stream that the test can cut or spoil."""

import pytest
import trio

from gpumarket.jobs.relay import together
from gpumarket.jobs.wire import Wire
from gpumarket.ports.network import NoAnswer


class End:
    def __init__(self, outward, inward, on_send):
        self.outward, self.inward, self.on_send = outward, inward, on_send

    async def send(self, data):
        await self.outward.send(self.on_send(data))

    async def receive(self):
        try:
            return await self.inward.receive()
        except trio.EndOfChannel:
            raise NoAnswer("it hung up") from None


@pytest.fixture
def exchange():
    """Runs the two sides, and raises the first error of either."""

    async def run(sender, receiver, on_send=lambda data: data):
        there, back = trio.open_memory_channel(0), trio.open_memory_channel(0)
        ends = End(there[0], back[1], on_send), End(back[0], there[1], lambda data: data)
        await together(lambda: sender(Wire(ends[0])), lambda: receiver(Wire(ends[1])))

    return run
