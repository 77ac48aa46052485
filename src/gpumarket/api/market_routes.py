"""Routes for searching the book and for selling."""

from typing import Annotated

import trio
from fastapi import APIRouter, Query, Request, Response

from gpumarket.client import shapes, views
from gpumarket.market.images import read_pattern, read_registry
from gpumarket.market.index import Match
from gpumarket.market.listing import Choices, offers_to_sell
from gpumarket.market.offer import MAX_ALLOWED, Offer
from gpumarket.market.request import Request as MarketRequest
from gpumarket.market.terms import MAX_NOTICE_MS, MAX_PATTERNS, JobTerms
from gpumarket.node.node import Node
from gpumarket.records.errors import BadInput, CannotDo, quoted, suggestion
from gpumarket.records.fields import Fields
from gpumarket.records.keys import typed_key
from gpumarket.web.bodies import answer, read_body, takes

_Models = Annotated[list[str] | None, Query(description="Only these cards.")]
_HistoryMs = Annotated[int | None, Query(ge=1, le=2**53, description="Also the past, this far back.")]


def add_market_routes(router: APIRouter, node: Node) -> None:
    world, listings = node.world, node.listings

    def offers_answer(offers: list[Offer], status: int = 200) -> Response:
        published = {offer.id: offer for offer in (*offers, *listings.listed())}
        parts = [
            (published[o.id], listings.free(o.id), listings.devices(o.id), listings.obstacles.get(o.id))
            for o in offers
        ]
        return answer([views.offer_json(*each) for each in parts], status)

    def shown(match: Match) -> shapes.MatchJson:
        pays = world.hub.kind if world.hub and node.shortlist.shares_hub(match.ask) else "iou"
        standing = node.standings.of(match.ask.seller)
        return views.match_json(match, world.identity.key, world.clock.now_ms(), pays, standing)

    @router.post("/search", response_model=list[shapes.MatchJson], openapi_extra=takes(shapes.SearchJson))
    async def search(request: Request) -> Response:
        """Matching asks that this node can pay and has not blocked, cheapest first."""
        body = await read_body(request, shapes.SearchJson)
        limit = body.integer("limit", 1) if "limit" in body else None
        matches = await node.shortlist.best(MarketRequest.read(body), limit)
        await node.standings.refresh(match.ask.seller for match in matches)
        return answer([shown(match) for match in matches])

    @router.post("/explain", response_model=shapes.MissesJson, openapi_extra=takes(shapes.RequestJson))
    async def why(request: Request) -> Response:
        """How many asks each rule of a request removes, and the nearest misses."""
        asked = MarketRequest.read(await read_body(request, shapes.RequestJson))
        return answer(views.misses_json(await node.shortlist.explain(asked)))

    @router.get("/prices", response_model=list[shapes.PricesJson])
    async def prices(gpu: _Models = None, history_ms: _HistoryMs = None) -> Response:
        """Each card's depth and its prices for one GPU-hour, the deepest first."""
        only, now_ms = MarketRequest.read(Fields({"gpu": gpu})), world.clock.now_ms()
        history = world.store.prices.history(now_ms, history_ms) if history_ms else {}
        return answer(
            await trio.to_thread.run_sync(views.prices_json, node.book.offers(now_ms), history, only)
        )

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
        choices = Choices(
            terms, body.block("labels").raw, [*map(typed_key, body.texts("allow", MAX_ALLOWED))]
        )
        offers = offers_to_sell(body.raw["offers"], choices, world.clock.now_ms())
        if devices := body.texts("devices", 1024):
            registries = [*map(read_registry, body.texts("registries", 32))]
            await node.job_offers.sell(offers, devices, _job_terms(body), registries)
        elif any(body.raw.get(key) for key in ("egress", "images", "registries")):
            raise BadInput("an offer runs jobs only if each of its cards is named with --device.")
        else:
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


def _job_terms(body: Fields) -> JobTerms:
    usual = JobTerms()
    return JobTerms(
        disk_mb=body.integer("job_disk_mb", 1, 2**30) if "job_disk_mb" in body else usual.disk_mb,
        notice_ms=body.integer("notice_ms", 0, MAX_NOTICE_MS) if "notice_ms" in body else usual.notice_ms,
        egress=body.flag("egress"),
        images=tuple(map(read_pattern, body.texts("images", MAX_PATTERNS))),
    )
