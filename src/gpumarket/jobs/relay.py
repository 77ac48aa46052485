"""Carrying a connection over a job's stream."""

from collections.abc import Awaitable, Callable
from functools import partial

import trio

from gpumarket.jobs.wire import CHUNK_BYTES, Wire
from gpumarket.ports.network import NoAnswer
from gpumarket.records.errors import BadInput, CannotDo

BROKEN = (trio.BrokenResourceError, trio.ClosedResourceError, OSError)


async def together(*tasks: Callable[[], Awaitable[None]]) -> None:
    """Until all have returned. The first error ends the others, and is raised as itself."""
    try:
        async with trio.open_nursery() as nursery:
            for task in tasks:
                nursery.start_soon(task)
    except BaseExceptionGroup as group:
        known, others = group.split((NoAnswer, BadInput, CannotDo, *BROKEN))
        if others is not None and others.split(trio.Cancelled)[1] is None:
            raise others from None  # It was being cancelled anyway, and no caller would catch a group.
        if known is None or others is not None:
            raise
        raise known.exceptions[0] from None


class WireStream(trio.abc.HalfCloseableStream):
    """One connection that has a job's stream to itself. Empty data stands for the end of a direction."""

    def __init__(self, wire: Wire) -> None:
        self._wire = wire

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        try:
            for at in range(0, len(data) or 1, CHUNK_BYTES):
                await self._wire.put(bytes(data[at : at + CHUNK_BYTES]))
        except NoAnswer as error:
            raise trio.BrokenResourceError from error

    async def send_eof(self) -> None:
        await self.send_all(b"")

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        """A whole frame, which is never longer than the `CHUNK_BYTES` that `splice` asks for."""
        try:
            return await self._wire.take()
        except NoAnswer as error:
            raise trio.BrokenResourceError from error

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()

    async def aclose(self) -> None:
        await trio.lowlevel.checkpoint()


async def relay(wire: Wire, connection: trio.abc.HalfCloseableStream) -> None:
    async with connection:
        try:
            await splice(WireStream(wire), connection)
        except BROKEN:
            raise NoAnswer("the connection broke") from None


async def splice(one: trio.abc.HalfCloseableStream, other: trio.abc.HalfCloseableStream) -> None:
    """Both ways, until each has ended."""

    async def copy(source: trio.abc.HalfCloseableStream, target: trio.abc.HalfCloseableStream) -> None:
        while data := await source.receive_some(CHUNK_BYTES):
            await target.send_all(data)
        await target.send_eof()

    await together(partial(copy, one, other), partial(copy, other, one))
