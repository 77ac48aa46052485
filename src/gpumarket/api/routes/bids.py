"""Routes for standing bids, groups and the node's daily budget."""

from contextlib import suppress
from functools import partial
from operator import attrgetter

from fastapi import APIRouter, Request, Response

from gpumarket.api.access import caller_of, open_to, open_to_all, token_name_of
from gpumarket.api.disconnects import CallerState, cancel_on_disconnect, nothing_was_bought
from gpumarket.api.idempotency import IdempotencyKey, Repeat, on_repeat
from gpumarket.api.lists import AS_LINES, Before, Limit, answer_list, in_pages
from gpumarket.api.ordering import Ordering
from gpumarket.api.views.bids import bid_json
from gpumarket.lease.bid import ABANDONED
from gpumarket.lease.token import Scope
from gpumarket.node.node import Node
from gpumarket.records.errors import CannotDo
from gpumarket.records.money import format_usd, maybe_usd
from gpumarket.schema import views
from gpumarket.schema.bids import BidJson, BudgetJson
from gpumarket.schema.orders import BidChangeJson, BidOrderJson
from gpumarket.schema.settings import DailyJson
from gpumarket.store.pages import Listing
from gpumarket.web.bodies import answer


def add_bid_routes(router: APIRouter, node: Node, ordering: Ordering) -> None:
    bids, shown, budgets = node.bids, partial(bid_json, node), node.buyer.budgets

    def budget_json() -> BudgetJson:
        signed = budgets.spent_in_a_day()
        daily = views.usd(budgets.daily)
        return {"daily_usd": daily, "spent_usd": format_usd(signed)}

    @router.post("/bids", response_model=BidJson)
    @open_to(Scope.BUY)
    @on_repeat(Repeat.IN_ROUTE)
    async def place(
        request: Request,
        body: BidOrderJson,
        idempotency_key: IdempotencyKey = None,
        caller: CallerState = None,
    ) -> Response:
        """Place a bid. With `now`, the answer waits until it is filled, and is an error if it cannot be."""
        token = token_name_of(request)
        earlier = bids.with_key(idempotency_key, token) if idempotency_key else None
        if caller == "gone":
            if earlier is None:
                raise nothing_was_bought()
            return answer(shown(earlier))
        if earlier and earlier.ending == ABANDONED:
            with suppress(CannotDo):  # It can be tried again only once its leases have ended.
                await bids.outcome(earlier)
        is_repeat, is_attended = earlier is not None, not idempotency_key or caller == "waiting"
        order, attached = await ordering.prepare(request, body, is_repeat=is_repeat)
        bid = bids.place(order, idempotency_key, token, attached, is_attended=is_attended)
        if bid.order.now:
            wait = partial(bids.outcome, bid)
            bid = await (cancel_on_disconnect(request, wait) if is_attended else wait())
        return answer(shown(bid))

    @router.get("/bids", response_model=list[BidJson], responses=AS_LINES)
    @open_to_all
    async def all_bids(
        request: Request, limit: Limit = None, live: bool = False, before: Before = None
    ) -> Response:
        """All bids, finished ones too unless `live` is set, oldest first."""
        token = caller_of(request)
        listing = Listing(token, limit, None if before is None else bids.find(before, token).number)
        if not live:
            return answer_list(request, node.history.bids(listing), shown)
        own = (bid for bid in bids.live() if not token or bid.token == token.name)
        return answer_list(request, in_pages(listing.of(own, attrgetter("number"))), shown)

    @router.get("/bids/{id}", response_model=BidJson)
    @open_to_all
    async def one_bid(id: str, request: Request) -> Response:
        """One bid, named by its id or a unique prefix of it."""
        return answer(shown(bids.find(id, caller_of(request))))

    @router.patch("/bids/{id}", response_model=BidJson)
    @open_to(Scope.BUY)
    async def change_bid(id: str, request: Request, body: BidChangeJson) -> Response:
        """Change a bid, without placing it anew. A price applies to its next lease, and a budget at once."""
        bid = bids.change(bids.find(id, caller_of(request)), {**body})
        return answer(shown(bid))

    @router.delete("/bids/{id}", response_model=BidJson)
    @open_to(Scope.BUY)
    async def cancel_bid(id: str, request: Request, leave: bool = False) -> Response:
        """Cancel a bid and end its leases. With `leave`, those that run go on."""
        return answer(shown(await bids.cancel(bids.find(id, caller_of(request)), leave)))

    @router.get("/budget", response_model=BudgetJson)
    async def budget() -> Response:
        """The node's budget for any 24 hours, and what it has signed for in the last."""
        return answer(budget_json())

    @router.put("/budget", response_model=BudgetJson)
    async def set_budget(body: DailyJson) -> Response:
        """Set the node's budget for any 24 hours. Null removes it."""
        budgets.set_daily(maybe_usd(body.get("daily_usd")))
        return answer(budget_json())
