"""What the API's WebSockets share. The client's first message is its order, in JSON.

An error comes back as `code` and `detail`.
"""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import trio
from fastapi import WebSocket, WebSocketDisconnect

from gpumarket.jobs.relay import BROKEN, together
from gpumarket.jobs.transfer import Progress
from gpumarket.ports.network import MAX_FRAME_BYTES, NoAnswer, Stream
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.fields import Fields
from gpumarket.records.jsontext import load_json

_GOODBYE_WITHIN_S = 10
_REPORT_EVERY_S = 0.2
# BusyResourceError comes when hypercorn answers the client's close while ours is being sent.
_GONE = (WebSocketDisconnect, RuntimeError, KeyError, trio.BusyResourceError, *BROKEN)


class Frames:
    """A socket's binary messages, as a `Stream`."""

    def __init__(self, socket: WebSocket, patience_s: float = float("inf")) -> None:
        self._socket = socket
        self._patience_s = patience_s
        self._next: Callable[[], Awaitable[bytes]] = self._read

    async def send(self, data: bytes) -> None:
        await self._socket.send_bytes(data)
        await trio.lowlevel.checkpoint()  # Once the client has gone, hypercorn's send never yields.

    async def receive(self) -> bytes:
        with trio.move_on_after(self._patience_s):
            return await self._next()
        raise CannotDo("no_answer", "the transfer has made no progress for too long.")

    async def while_connected(self, task: Callable[[], Awaitable[None]]) -> None:
        """For a task that mostly sends, since only reading shows that the client has left."""
        ahead, taken = trio.open_memory_channel[bytes](0)
        self._next = taken.receive

        async def read_ahead() -> None:
            while True:
                await ahead.send(await self._read())

        await until_one_ends(task, read_ahead)

    async def join(self, stream: Stream) -> None:
        """Passes frames on both ways, until the stream breaks or the client leaves."""

        async def outward() -> None:
            while True:
                data = await self.receive()
                with suppress(NoAnswer):  # What has yet to be read may say why.
                    await stream.send(data)

        async def inward() -> None:
            while True:
                await self.send(await stream.receive())

        await until_one_ends(outward, inward)

    async def _read(self) -> bytes:
        data = await self._socket.receive_bytes()
        if data is None or len(data) > MAX_FRAME_BYTES:
            raise BadInput(f"each message here is binary, with at most {MAX_FRAME_BYTES} bytes.")
        return data


async def take_order(socket: WebSocket, act: Callable[[Fields], Awaitable[None]]) -> None:
    async def say_goodbye() -> None:
        with suppress(*_GONE):
            if problem:
                await socket.send_text(json.dumps(problem))
            await socket.close()

    async def drain() -> None:
        """hypercorn never frees a connection whose messages are left unread."""
        with suppress(*_GONE), trio.move_on_after(_GOODBYE_WITHIN_S):
            await wait_for_close(socket)

    problem = None
    try:
        await socket.accept()
        await act(Fields(load_json(await socket.receive_text() or "")))
    except (BadInput, CannotDo) as error:
        problem = {"code": error.code, "detail": str(error)}
    except NoAnswer as error:
        problem = {"code": "no_answer", "detail": f"the seller did not answer: {error}."}
    except _GONE:
        pass
    await together(say_goodbye, drain)


async def copy_with_progress(
    socket: WebSocket, copy: Callable[[], Awaitable[object]], progress: Progress
) -> None:
    """Reports how far it is until it ends, and cancels it if the client disconnects."""

    async def report() -> None:
        while True:
            await trio.sleep(_REPORT_EVERY_S)
            await socket.send_json({"what": "files", "done": progress.done, "total": progress.total})

    await until_one_ends(copy, report, partial(wait_for_close, socket))


async def wait_for_close(socket: WebSocket) -> None:
    while (await socket.receive())["type"] == "websocket.receive":
        pass


async def until_one_ends(*tasks: Callable[[], Awaitable[object]]) -> None:
    async def run(task: Callable[[], Awaitable[object]]) -> None:
        with suppress(WebSocketDisconnect):
            await task()
        scope.cancel()

    with trio.CancelScope() as scope:
        await together(*(partial(run, task) for task in tasks))
