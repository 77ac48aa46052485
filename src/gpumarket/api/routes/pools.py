"""Routes for endpoints and batches."""

from functools import partial
from pathlib import Path
from typing import Annotated

import trio
from fastapi import APIRouter, Query, Request, Response, WebSocket

from gpumarket.api.access import caller_of, open_to, open_to_all, require_owner_for, token_name_of
from gpumarket.api.lists import AS_LINES, Before, Limit, answer_list
from gpumarket.api.ordering import Ordering
from gpumarket.api.sockets import Frames, take_order
from gpumarket.api.staging import Staging
from gpumarket.api.views.jobs import log_json
from gpumarket.api.views.pools import batch_json, endpoint_json
from gpumarket.jobs.folder import Folder
from gpumarket.jobs.sending import send
from gpumarket.jobs.tasks.results import NOTES
from gpumarket.jobs.transfer import Progress, naming_the_file
from gpumarket.jobs.wire import Wire
from gpumarket.lease.pool import Pool
from gpumarket.lease.token import Scope, Token
from gpumarket.node.core.ids import digits_of, only
from gpumarket.node.node import Node
from gpumarket.records.errors import CannotDo, within
from gpumarket.records.fields import Fields
from gpumarket.records.units import read_host_port
from gpumarket.schema.jobs import LogJson
from gpumarket.schema.pools import BatchJson, EndpointJson, MapJson, ServedJson, ServeJson
from gpumarket.store.pages import Listing
from gpumarket.web.bodies import answer

_From = Annotated[str, Query(alias="from", pattern=r"^0\.[0-9]{1,16}$", description="An earlier `next`.")]


def add_endpoint_routes(router: APIRouter, node: Node, ordering: Ordering) -> None:
    pools, shown = node.pools, partial(endpoint_json, node)

    @router.post("/endpoints", response_model=ServedJson)
    @open_to(Scope.BUY)
    async def serve(request: Request, body: ServeJson) -> Response:
        """Start an endpoint, or change the one of this name. The answer does not wait for its replicas."""
        require_owner_for(request, body, ["listen"])
        with within("listen"):
            address = read_host_port(text) if (text := body.get("listen")) else None
        order, attached = await ordering.prepare(request, body, is_repeat=False)
        pool = await pools.serve(order, token_name_of(request), attached, address)
        return answer({**shown(pool), "api_key": pools.key_of(pool)})

    @router.get("/endpoints", response_model=list[EndpointJson])
    @open_to_all
    async def endpoints(request: Request) -> Response:
        """The endpoints, by name. One that has failed is listed until it is served again or deleted."""
        return answer([*map(shown, node.history.pools.endpoints(caller_of(request)))])

    @router.get("/endpoint-keys/{name:path}", response_model=ServedJson)
    @open_to(Scope.BUY)
    async def endpoint_with_key(name: str, request: Request) -> Response:
        """One endpoint, with its API key."""
        pool = pools.endpoint(name, caller_of(request))
        return answer({**shown(pool), "api_key": pools.key_of(pool)})

    @router.get("/endpoints/{name:path}", response_model=EndpointJson)
    @open_to_all
    async def endpoint(name: str, request: Request) -> Response:
        """One endpoint."""
        return answer(shown(pools.endpoint(name, caller_of(request))))

    @router.delete("/endpoints/{name:path}", response_model=EndpointJson)
    @open_to(Scope.BUY)
    async def unserve(name: str, request: Request) -> Response:
        """End an endpoint and its leases. Its URL and key are given up."""
        return answer(shown(await pools.stop(pools.endpoint(name, caller_of(request)))))


def add_batch_routes(router: APIRouter, node: Node, staging: Staging, ordering: Ordering) -> None:
    pools, shown = node.pools, partial(batch_json, node)

    def find(prefix: str, token: Token | None) -> Pool:
        return only(
            node.history.pools.batches_starting_with(digits_of(prefix, "batch"), token), prefix, "batch"
        )

    @router.post("/batches", response_model=BatchJson)
    @open_to(Scope.BUY)
    async def start_batch(request: Request, body: MapJson) -> Response:
        """Start a batch. It does only the tasks that have no result in `outputs` yet."""
        each = staging.items_at(text, token_name_of(request)) if (text := body.get("each")) else None
        with staging.holding([each]):
            order, attached = await ordering.prepare(request, {**body, "each": each}, is_repeat=False)
            with staging.holding([order["outputs"]]):
                return answer(shown(await pools.map(order, token_name_of(request), attached)))

    @router.get("/batches", response_model=list[BatchJson], responses=AS_LINES)
    @open_to_all
    async def batches(request: Request, limit: Limit = None, before: Before = None) -> Response:
        """All batches, oldest first."""
        token = caller_of(request)
        listing = Listing(token, limit, None if before is None else find(before, token).number)
        return answer_list(request, node.history.pools.batch_pages(listing), shown)

    @router.get("/batches/{id}", response_model=BatchJson)
    @open_to_all
    async def batch(id: str, request: Request) -> Response:
        """One batch, named by the start of its id."""
        return answer(shown(find(id, caller_of(request))))

    @router.delete("/batches/{id}", response_model=BatchJson)
    @open_to(Scope.BUY)
    async def cancel_batch(id: str, request: Request) -> Response:
        """Stop a batch, and end its leases. Its results stay."""
        return answer(shown(await pools.stop(find(id, caller_of(request)))))

    @router.get("/batches/{id}/log", response_model=LogJson)
    @open_to_all
    async def batch_log(id: str, request: Request, start: _From = "0.0") -> Response:
        """The next part of what its tasks have printed, each line after its task's number."""
        offset = int(start.removeprefix("0."))
        return answer(log_json(pools.log(find(id, caller_of(request))).read(offset, 2**20), 0, offset))

    @router.websocket("/batches/{id}/get")
    @open_to(Scope.BUY)
    async def batch_results(socket: WebSocket, id: str) -> None:
        async def give(order: Fields) -> None:
            order.only(["remote"])
            pool = find(id, caller_of(socket))
            if not (shown(pool)["is_staged"] and (top := Path(pool.settings.outputs)).is_dir()):
                raise CannotDo("not_found", "the batch has no results that wait on the node.")
            folder, frames = (
                Folder.at(top, lambda path, _: path[1:] == ("partial",) and path[0] == NOTES),
                Frames(socket),
            )
            with naming_the_file():
                await socket.send_json({"max_bytes": 2 * await trio.to_thread.run_sync(folder.size) + 2**30})
            await frames.while_connected(partial(send, Wire(frames), folder, Progress()))

        await take_order(socket, give)
