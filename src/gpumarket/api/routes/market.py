"""Routes for searching the book."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from gpumarket.api.access import open_to_all
from gpumarket.api.idempotency import Repeat, on_repeat
from gpumarket.api.lists import AS_LINES, answer_list, in_pages
from gpumarket.api.views.market import match_json
from gpumarket.market.search.index import Match
from gpumarket.market.search.request import Request as MarketRequest
from gpumarket.market.search.spread import spread
from gpumarket.node.core.pacing import paced
from gpumarket.node.node import Node
from gpumarket.records.money import MAX_MICRO_USD, format_usd
from gpumarket.schema import views
from gpumarket.schema.checks import check
from gpumarket.schema.market import MatchJson, MissesJson, PricesJson
from gpumarket.schema.orders import RequestJson, SearchJson
from gpumarket.web.bodies import answer

_Models = Annotated[list[str] | None, Query(description="Only these cards.")]
_HistoryMs = Annotated[int | None, Query(ge=1, le=2**53, description="Also the past, this far back.")]


def add_market_routes(router: APIRouter, node: Node) -> None:
    context = node.context

    @router.post("/search", response_model=list[MatchJson], responses=AS_LINES)
    @open_to_all
    @on_repeat(Repeat.RERUN)
    async def search(request: Request, body: SearchJson) -> Response:
        """Matching asks that this node can pay and has not blocked, cheapest first unless sorted by cost."""
        find, limit = partial(node.shortlist.best, MarketRequest.of(body)), body.get("limit")
        left_out, costs = None, None
        if body.get("sort") == "cost":
            matches, costs = await node.buyer.chooser.by_cost(MarketRequest.of(body), limit)
        elif limit and body.get("spread"):
            await node.light_mode.wake()
            matches, left_out = await spread(find, limit, node.book.seniority())
        else:
            matches = await find(limit)
        await node.standings.refresh(match.ask.seller for match in matches)

        def show(match: Match) -> MatchJson:
            shape = match_json(node, match)
            if left_out is not None:
                shape["more_offers"] = left_out[match.ask.seller]
            if costs is not None:
                shape["expected_usd"] = format_usd(min(round(costs[match.ask.key].cost), MAX_MICRO_USD))
            return shape

        return answer_list(request, in_pages(matches), show)

    @router.post("/explain", response_model=MissesJson)
    @open_to_all
    @on_repeat(Repeat.RERUN)
    async def why(body: RequestJson) -> Response:
        """How many asks each rule of a request removes, and the nearest misses."""
        asked = MarketRequest.of(body)
        misses = views.misses_json(await node.shortlist.explain(asked))
        if caveat := context.interest.caveat(asked.models):
            misses["suggestions"] = [caveat, *misses["suggestions"]]
        return answer(misses)

    @router.get("/prices", response_model=list[PricesJson])
    @open_to_all
    async def prices(gpu: _Models = None, history_ms: _HistoryMs = None) -> Response:
        """Each card's depth and its prices for one GPU-hour, the deepest first."""
        await node.light_mode.wake()
        only, now_ms = MarketRequest.of(check(RequestJson, {"gpu": gpu})), context.clock.now_ms()
        history = node.history.prices(now_ms, history_ms) if history_ms else {}
        return answer(views.prices_json(await paced(node.book.depth(now_ms)), history, only))
