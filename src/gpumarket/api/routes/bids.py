"""Routes for standing bids, groups and the node's daily budget."""

from functools import partial
from typing import cast

from fastapi import APIRouter, Request, Response

from gpumarket.api.access import caller_of, name_of, open_to, open_to_all
from gpumarket.api.idempotency import Repeat, repeated
from gpumarket.api.routes.jobs import require_folders
from gpumarket.api.routes.leases import IdempotencyKey, Limit
from gpumarket.api.staging import Staging
from gpumarket.lease.bid import Bid, BidOrder, BidState
from gpumarket.lease.token import Scope
from gpumarket.market.search.request import typed_amount
from gpumarket.node.core.ids import new_id
from gpumarket.node.node import Node
from gpumarket.records.money import format_usd
from gpumarket.records.units import format_instant
from gpumarket.schema.bids import BidChangeJson, BidJson, BidOrderJson, BudgetJson, DailyJson
from gpumarket.schema.views import instant
from gpumarket.web.bodies import answer, read_body, takes


def bid_json(node: Node, bid: Bid) -> BidJson:
    store, why = node.context.store, bid.ending or node.matcher.waiting(bid.id)
    return {
        "id": bid.id,
        "state": bid.state,
        "reason": why and why.reason,
        "detail": why and (why.detail or None),
        "order": cast(BidOrderJson, bid.order.raw),
        "leases": store.bids.leases_of(bid.id) if bid.starts else [],
        "current": list(bid.current) if bid.state is not BidState.OPEN else [],
        "jobs": list(bid.jobs),
        "paid_usd": format_usd(store.spending.of_bid(bid.id)[2]),
        "created_at": format_instant(bid.created_ms),
        "expires_at": instant(bid.expires_ms),
        "finished": bid.finished,
        "token": bid.token,
    }


def add_bid_routes(router: APIRouter, node: Node, staging: Staging) -> None:
    bids, shown, budgets = node.bids, partial(bid_json, node), node.buyer.budgets

    def budget_json() -> BudgetJson:
        signed = node.context.store.spending.signed_in_a_day(node.context.clock)
        daily = None if budgets.daily is None else format_usd(budgets.daily)
        return {"daily_usd": daily, "spent_usd": format_usd(signed)}

    @router.post("/bids", response_model=BidJson, openapi_extra=takes(BidOrderJson))
    @open_to(Scope.BUY)
    @repeated(Repeat.BY_ITSELF)
    async def place(request: Request, idempotency_key: IdempotencyKey = None) -> Response:
        """Place a bid. With `now`, the answer waits until it is filled, and is an error if it cannot be."""
        body, token = await read_body(request, BidOrderJson), name_of(request)
        bid_id = idempotency_key and new_id(node.context.random, f"bid {idempotency_key}", token)
        is_repeat = bool(bid_id and node.context.store.bids.get(bid_id))
        body = await staging.placed(body, token, is_repeat=is_repeat)
        if (job := BidOrder.read(body).job) and not is_repeat:
            require_folders(job)
        bid = bids.place(body, idempotency_key, token)
        return answer(shown(await bids.outcome(bid) if bid.order.now else bid))

    @router.get("/bids", response_model=list[BidJson])
    @open_to_all
    async def all_bids(request: Request, limit: Limit = None, live: bool = False) -> Response:
        """All bids, finished ones too unless `live` is set, oldest first."""
        token = caller_of(request)
        if live:
            found = [bid for bid in bids.live() if not token or bid.token == token.name][-(limit or 0) :]
        else:
            found = node.context.store.bids.newest(limit, token)[::-1]
        return answer(list(map(shown, found)))

    @router.get("/bids/{id}", response_model=BidJson)
    @open_to_all
    async def one_bid(id: str, request: Request) -> Response:
        """One bid, named by its id or a unique prefix of it."""
        return answer(shown(bids.find(id, caller_of(request))))

    @router.patch("/bids/{id}", response_model=BidJson, openapi_extra=takes(BidChangeJson))
    @open_to(Scope.BUY)
    async def change_bid(id: str, request: Request) -> Response:
        """Change a bid. It keeps its age. A price applies to its next lease, and a budget at once."""
        changes = await read_body(request, BidChangeJson)
        bid = bids.change(bids.find(id, caller_of(request)), changes)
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

    @router.put("/budget", response_model=BudgetJson, openapi_extra=takes(DailyJson))
    async def set_budget(request: Request) -> Response:
        """Set the node's budget for any 24 hours. Null removes it."""
        body = await read_body(request, DailyJson)
        if "daily_usd" not in body.raw:
            body.refuse("daily_usd", "an amount, or null for no limit")
        budgets.set_daily(typed_amount(body, "daily_usd"))
        return answer(budget_json())
