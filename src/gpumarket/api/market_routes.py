"""Routes for searching the book and for selling."""

from fastapi import APIRouter, Request, Response

from gpumarket.api.bodies import answer, read_body, takes
from gpumarket.client import shapes, views
from gpumarket.market.listing import Choices, offers_to_sell
from gpumarket.market.offer import Offer
from gpumarket.market.request import Request as MarketRequest
from gpumarket.node.node import Node
from gpumarket.records.errors import BadInput, CannotDo, quoted, suggestion


def add_market_routes(router: APIRouter, node: Node) -> None:
    world, listings = node.world, node.listings

    def offers_answer(offers: list[Offer], status: int = 200) -> Response:
        return answer([views.offer_json(offer, listings.free(offer.id)) for offer in offers], status)

    @router.post("/search", response_model=list[shapes.MatchJson], openapi_extra=takes(shapes.SearchJson))
    async def search(request: Request) -> Response:
        """Matching asks, cheapest first."""
        body, now_ms = await read_body(request, shapes.SearchJson), world.clock.now_ms()
        limit = body.integer("limit", 1) if "limit" in body else None
        matches = node.book.best(MarketRequest.read(body), now_ms, limit)
        return answer([views.match_json(match, world.identity.key, now_ms) for match in matches])

    @router.get("/offers", response_model=list[shapes.OfferJson])
    async def offers() -> Response:
        """What this node sells."""
        return offers_answer(listings.listed())

    @router.post("/offers", response_model=list[shapes.OfferJson], openapi_extra=takes(shapes.SellJson))
    async def sell(request: Request) -> Response:
        """List every offer given, or none. An id that is listed already is replaced."""
        body = await read_body(request, shapes.SellJson)
        if "offers" not in body:
            body.refuse("offers", "an offer, a list of offers or a descriptor")
        terms = {key: body.integer(key) for key in ("voucher_every_ms", "credit_window_ms") if key in body}
        offers = offers_to_sell(body.raw["offers"], Choices(terms), world.clock.now_ms())
        listings.sell(offers)
        return offers_answer(offers)

    @router.delete("/offers", response_model=list[shapes.OfferJson])
    async def unsell_all() -> Response:
        """Withdraw every offer. Their leases go on."""
        offers = listings.listed()
        listings.unsell([offer.id for offer in offers])
        return offers_answer(offers)

    @router.delete("/offers/{id:path}", response_model=list[shapes.OfferJson])
    async def unsell(id: str) -> Response:
        """Withdraw one offer, named by its id or a unique prefix of it. Its leases go on."""
        listed = {offer.id: offer for offer in listings.listed()}
        found = [listed[id]] if id in listed else [o for o in listed.values() if id and o.id.startswith(id)]
        if not found:
            raise CannotDo("not_found", f"no offer starts with {quoted(id)}.{suggestion(id, listed)}")
        if len(found) > 1:
            some = ", ".join(quoted(offer.id) for offer in found[:3])
            raise BadInput(f"several offers start with {quoted(id)}, such as {some}.", "ambiguous_id")
        listings.unsell([found[0].id])
        return offers_answer(found)
