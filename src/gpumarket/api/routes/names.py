"""Routes for this node's name, and for those of its market's members."""

from fastapi import APIRouter, Response

from gpumarket.api.views.names import member_name, member_names
from gpumarket.market.names import read_seller_name
from gpumarket.node.node import Node
from gpumarket.records.errors import CannotDo, quoted
from gpumarket.schema.members import NameJson, NameOrderJson
from gpumarket.web.bodies import answer


def add_name_routes(router: APIRouter, node: Node) -> None:
    key = node.context.identity.key

    @router.get("/name", response_model=NameJson)
    async def name() -> Response:
        """The name that this node sells under."""
        return answer(NameJson(name=node.listings.name, member=member_name(node, key)))

    @router.put("/name", response_model=NameJson)
    async def set_name(body: NameOrderJson) -> Response:
        """Buyers see it beside this node's key."""
        chosen = None if body["name"] is None else read_seller_name(body["name"])
        if chosen and node.gate and node.gate.names.is_anothers(chosen, key):
            raise CannotDo(
                "name_taken", f"{quoted(chosen)} could pass for another member. Choose another name."
            )
        node.listings.set_name(chosen)
        if node.gate:
            node.gate.renew_soon()
        return await name()

    @router.get("/names", response_model=dict[str, str])
    async def names() -> Response:
        """The members' names that this node knows, by their keys."""
        return answer(member_names(node))
