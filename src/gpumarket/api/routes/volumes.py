"""Routes for a buyer's volumes."""

from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from fastapi import APIRouter, Request, Response, WebSocket

from gpumarket.api.access import open_to, open_to_all, require_owner_for, token_name_of
from gpumarket.api.sockets import Frames, copy_with_progress, take_order
from gpumarket.api.staging import Staging
from gpumarket.jobs.folder import Folder, read_parts
from gpumarket.jobs.sending import send
from gpumarket.jobs.transfer import Progress, naming_the_file
from gpumarket.jobs.trees.packs import require_room
from gpumarket.jobs.trees.store import Pin
from gpumarket.jobs.wire import Wire
from gpumarket.lease.token import Scope
from gpumarket.node.buyer_jobs.volumes import Volume
from gpumarket.node.node import Node
from gpumarket.records.fields import Fields
from gpumarket.records.units import format_instant
from gpumarket.schema.jobs import VolumeJson
from gpumarket.web.bodies import answer


def add_volume_routes(router: APIRouter, node: Node, staging: Staging) -> None:
    volumes = node.jobs.volumes

    def shown(volume: Volume, pin: Pin) -> VolumeJson:
        return {
            "name": volume.name,
            "token": volume.token,
            "bytes": pin.root.size,
            "changed_at": format_instant(pin.at_ms),
            "writer": next((run.id for run in volumes.users(volume)), None),
        }

    @router.get("/volumes", response_model=list[VolumeJson])
    @open_to_all
    async def all_volumes(request: Request) -> Response:
        """Your volumes. Each named token has its own, and the owner sees them all."""
        return answer([shown(*each) for each in volumes.all(token_name_of(request))])

    @router.delete("/volumes/{name:path}", response_model=VolumeJson)
    @open_to(Scope.BUY)
    async def delete_volume(name: str, request: Request) -> Response:
        """Delete a volume and all that it holds. The owner names a token's as TOKEN/NAME."""
        found = shown(volume := Volume.parse(name, token_name_of(request)), volumes.pin(volume))
        await volumes.delete(volume)
        return answer(found)

    @router.websocket("/volumes/{name:path}/{action}")
    @open_to(Scope.BUY)
    async def session(socket: WebSocket, name: str, action: str) -> None:
        async def copy(order: Fields) -> None:
            """`local` is a path on the node's machine, or for a put the stage that has the files."""
            order.only(("local", "remote", "put", "name"))
            local, progress = order.text("local", 4096), Progress()
            volume, path = Volume.parse(name, token_name_of(socket)), _path(order)
            if order.flag("put") and local.startswith("staged:"):
                local = (await staging.placed({"inputs": local}, token_name_of(socket), is_repeat=False))[
                    "inputs"
                ]
                local += "".join(f"/{each}" for each in read_parts(order.maybe("name", order.text) or "")[:1])
            else:
                require_owner_for(socket, order.raw, ["local"])
            if not local.startswith("/") or "\0" in local:
                order.refuse("local", "an absolute path")

            act = (
                partial(volumes.copy_in, volume, Path(local), path, progress)
                if order.flag("put")
                else partial(volumes.copy_out, volume, path, Path(local), progress)
            )
            with staging.holding([local]):
                await copy_with_progress(socket, act, progress)
            copied = {"files": progress.files, "bytes": progress.done, "moved": progress.moved}
            await socket.send_json({**copied, "left_out": progress.left_out})

        async def get(order: Fields) -> None:
            order.only(["remote"])
            volume, path, progress = Volume.parse(name, token_name_of(socket)), _path(order), Progress()
            async with AsyncExitStack() as stack:
                with naming_the_file():
                    place = await stack.enter_async_context(staging.temporary_folder())
                    require_room(place, await volumes.size_of(volume, path))
                await volumes.copy_out(volume, path, place / "files", progress)
                await socket.send_json({"max_bytes": progress.total + 2**20})
                frames = Frames(socket)
                await frames.while_connected(
                    partial(send, Wire(frames), Folder(place, ("files",)), Progress())
                )

        if action in ("copy", "get"):
            await take_order(socket, copy if action == "copy" else get)
        else:
            await socket.close()


def _path(order: Fields) -> tuple[str, ...]:
    return read_parts(order.text("remote", 4096).lstrip("/"))
