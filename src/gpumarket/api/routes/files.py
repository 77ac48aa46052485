"""The WebSocket that stages a job's inputs on the node."""

from fastapi import APIRouter, WebSocket

from gpumarket.api.access import open_to, token_name_of
from gpumarket.api.sockets import Frames, take_order
from gpumarket.api.staging import Staging
from gpumarket.jobs.folder import read_parts
from gpumarket.jobs.receiving import Receiver
from gpumarket.jobs.transfer import Progress, naming_the_file
from gpumarket.jobs.wire import Wire
from gpumarket.lease.token import Scope
from gpumarket.records.fields import Fields

_SILENT_FOR_S = 900  # The client may be hashing a large file. Meanwhile its room is set aside.


def add_file_routes(router: APIRouter, staging: Staging) -> None:
    @router.websocket("/staged/{stage}")
    @open_to(Scope.BUY)
    async def upload(socket: WebSocket, stage: str) -> None:
        async def receive(order: Fields) -> None:
            order.only(("bytes", "name"))
            size, name = order.integer("bytes"), order.maybe("name", order.text)
            if name and read_parts(name) != (name,):
                order.refuse("name", "a file's name, with no folder")
            with naming_the_file():
                async with staging.upload(token_name_of(socket), stage, size) as (folder, room):
                    await socket.send_json({"max_bytes": size})
                    receiver = Receiver(Wire(Frames(socket, _SILENT_FOR_S)), folder, Progress(), size)
                    receiver.room = room
                    await receiver.run(name, durably=True)
            await socket.send_json({"staged": f"staged:{stage}"})

        await take_order(socket, receive)
