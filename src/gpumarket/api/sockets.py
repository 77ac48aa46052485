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
from gpumarket.ports.network import MAX_FRAME_BYTES, NoAnswer, Stream
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.fields import Fields
from gpumarket.records.jsontext import load_json

_SILENT_FOR_S = 900  # The other end of a transfer may be hashing a large file.
_GOODBYE_WITHIN_S = 10


class Frames:
    """A socket's binary messages, as a `Stream`."""

    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket

    async def send(self, data: bytes) -> None:
        await self._socket.send_bytes(data)

    async def receive(self) -> bytes:
        with trio.move_on_after(_SILENT_FOR_S):
            data = await self._socket.receive_bytes()
            if data is None or len(data) > MAX_FRAME_BYTES:
                raise BadInput(f"each message here is binary, with at most {MAX_FRAME_BYTES} bytes.")
            return data
        raise CannotDo("no_answer", "the transfer has stood still for too long.")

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


async def take_order(socket: WebSocket, act: Callable[[Fields], Awaitable[None]]) -> None:
    with suppress(WebSocketDisconnect, RuntimeError, KeyError, *BROKEN):  # The client has gone.
        await socket.accept()
        try:
            await act(Fields(load_json(await socket.receive_text() or "")))
        except (BadInput, CannotDo) as error:
            await socket.send_text(json.dumps({"code": error.code, "detail": str(error)}))
        except NoAnswer as error:
            await socket.send_json({"code": "no_answer", "detail": f"the seller did not answer: {error}."})
        await socket.close()
    # hypercorn never frees a connection whose messages are left unread.
    with suppress(RuntimeError), trio.move_on_after(_GOODBYE_WITHIN_S):
        await until_it_leaves(socket)


async def until_it_leaves(socket: WebSocket) -> None:
    while (await socket.receive())["type"] == "websocket.receive":
        pass


async def until_one_ends(*tasks: Callable[[], Awaitable[object]]) -> None:
    async def run(task: Callable[[], Awaitable[object]]) -> None:
        with suppress(WebSocketDisconnect):
            await task()
        scope.cancel()

    with trio.CancelScope() as scope:
        await together(*(partial(run, task) for task in tasks))
