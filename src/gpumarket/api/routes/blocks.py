"""Routes for whom this node will not deal with."""

from fastapi import APIRouter, Response

from gpumarket.node.node import Node
from gpumarket.schema.status import BlockJson
from gpumarket.web.bodies import answer


def add_block_routes(router: APIRouter, node: Node) -> None:
    def set_blocked(prefix: str, is_blocked: bool) -> Response:
        node.standings.set_blocked(key := node.party(prefix), is_blocked)
        return answer(BlockJson(key=key, blocked=is_blocked))

    @router.get("/blocks", response_model=list[str])
    async def blocks() -> Response:
        """The keys that this node neither rents from nor leases to."""
        return answer(sorted(node.standings.blocked))

    @router.put("/blocks/{key}", response_model=BlockJson)
    async def block(key: str) -> Response:
        """Block a key, named in full or by a unique prefix. Its leases go on."""
        return set_blocked(key, True)

    @router.delete("/blocks/{key}", response_model=BlockJson)
    async def unblock(key: str) -> Response:
        """Deal with a key again."""
        return set_blocked(key, False)
