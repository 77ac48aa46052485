"""Routes for the files that a node keeps between jobs: its buyers', and the snapshots of its own."""

from fastapi import APIRouter, Response

from gpumarket.api.views.names import member_name
from gpumarket.node.node import Node
from gpumarket.records.keys import KEY_PREFIX
from gpumarket.schema.jobs import CachesJson
from gpumarket.schema.views import instant
from gpumarket.web.bodies import answer


def add_cache_routes(router: APIRouter, node: Node) -> None:
    sandbox = node.context.sandbox

    async def shown() -> Response:
        uses = await sandbox.caches() if sandbox else []
        found: CachesJson = {
            "limit_bytes": node.context.data_cache_mb * 2**20,
            "buyers": [
                {
                    "buyer": KEY_PREFIX + use.buyer,
                    "buyer_name": member_name(node, KEY_PREFIX + use.buyer),
                    "bytes": use.size,
                    "image_bytes": use.image_bytes,
                    "used_at": instant(use.used_ms),
                }
                for use in uses
            ],
            "own_bytes": node.trees.size(),
        }
        return answer(found)

    @router.get("/caches", response_model=CachesJson)
    async def caches() -> Response:
        """What this node keeps for each of its buyers, and for its own jobs."""
        return await shown()

    @router.delete("/caches", response_model=CachesJson)
    async def clear(buyer: str | None = None, own: bool = False) -> Response:
        """Clear the cache of one buyer, or of all. With `own`, the snapshots that this node's finished jobs ran on."""
        if own:
            await node.jobs.forget_snapshots()
        elif sandbox:
            await sandbox.clear_cache("" if buyer is None else node.party(buyer).removeprefix(KEY_PREFIX))
        return await shown()
