"""Routes for renting, and for the leases and the ledger that follow from it."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response

from gpumarket.api.access import caller_of, name_of, open_to, open_to_all
from gpumarket.api.idempotency import Repeat, repeated
from gpumarket.lease.earnings import by_day
from gpumarket.lease.jobs.job import runs_jobs_for
from gpumarket.lease.jobs.order import limits_of
from gpumarket.lease.lease import Lease, Role
from gpumarket.lease.token import Scope
from gpumarket.market.search.request import Request as MarketRequest
from gpumarket.node.node import Node
from gpumarket.records.errors import CannotDo
from gpumarket.records.money import format_usd
from gpumarket.records.units import DAY_MS
from gpumarket.schema import views
from gpumarket.schema.market import LeaseJson
from gpumarket.schema.money import DayJson, LedgerJson
from gpumarket.schema.orders import RentJson
from gpumarket.web.bodies import answer

Limit = Annotated[int | None, Query(ge=1, le=2**53, description="Show only the newest N.")]
IdempotencyKey = Annotated[str | None, Header(min_length=1, max_length=255)]

_NOTICES = {
    "iou": "Vouchers are signed IOUs, kept in both ledgers. No money moves.",
    "credit": "Vouchers are redeemed for the hub's credit, which is never paid out.",
    "usdc": "Vouchers are redeemed for USDC, which the hub keeps until you withdraw it.",
}


def lease_json(node: Node, lease: Lease) -> LeaseJson:
    cover, payer = node.history.cover(lease.id), node.buyer.payer(lease.id)
    if lease.ended:
        return views.lease_json(lease, cover)
    offer = lease.agreement.offer
    runs_jobs = bool(offer and runs_jobs_for(offer, lease.agreement, node.context.is_private))
    if payer:
        age_ms = node.context.clock.steady_ms() - payer.gauges_ms
        return views.lease_json(lease, cover, payer.gauges, age_ms, runs_jobs=runs_jobs)
    return views.lease_json(lease, cover, node.preemption.gauges_of(lease), runs_jobs=runs_jobs)


def add_lease_routes(router: APIRouter, node: Node) -> None:
    history, hub = node.history, node.context.hub

    shown = partial(lease_json, node)

    async def paid_out() -> str | None:
        try:
            return format_usd(
                (await node.wallet.statement(2000)).paid_out if hub and hub.kind == "usdc" else 0
            )
        except CannotDo:
            return None

    @router.post("/leases", response_model=LeaseJson)
    @open_to(Scope.BUY)
    @repeated(Repeat.BY_ITSELF)
    async def rent(request: Request, body: RentJson, idempotency_key: IdempotencyKey = None) -> Response:
        """Rent the best match. With the same Idempotency-Key again, the answer is the same lease."""
        lease = await node.buyer.rent(
            MarketRequest.of(body), limits_of(body), idempotency_key, token=name_of(request)
        )
        return answer(shown(lease))

    @router.get("/leases", response_model=list[LeaseJson])
    @open_to_all
    async def leases(request: Request, limit: Limit = None, live: bool = False) -> Response:
        """All leases, ended ones too unless `live` is set, oldest first."""
        token = caller_of(request)
        if live:
            found = (*node.live_leases.live(), *node.buyer.live())
            return answer(
                [shown(lease) for lease in found if not token or token.reaches(lease)][-(limit or 0) :]
            )
        return answer([shown(lease) for lease in reversed(history.leases(limit, token=token))])

    @router.get("/leases/{id}", response_model=LeaseJson)
    @open_to_all
    async def lease(id: str, request: Request) -> Response:
        """One lease, named by its id or a unique prefix of it."""
        return answer(shown(node.lease(id, caller_of(request))))

    @router.delete("/leases/{id}", response_model=LeaseJson)
    @open_to(Scope.BUY, Scope.SELL)
    async def release(id: str, request: Request) -> Response:
        """End a lease. One that has ended already is returned as it is."""
        return answer(shown(await node.release(node.lease(id, caller_of(request)))))

    @router.get("/ledger", response_model=LedgerJson)
    @open_to_all
    async def ledger(request: Request, limit: Limit = None) -> Response:
        """What was earned and spent. The totals cover every lease, whatever the limit."""
        paid_out_usd = None if (token := caller_of(request)) else await paid_out()
        sold, bought = history.totals(Role.SELLER, token), history.totals(Role.BUYER, token)
        leases = reversed(history.leases(limit, only_started=True, token=token))
        shape: LedgerJson = {
            "settlement": "hub" if hub else "direct",
            "notice": _NOTICES[hub.kind if hub else "iou"],
            "earned_usd": format_usd(sold.paid),
            "spent_usd": format_usd(bought.paid),
            "unpaid_usd": format_usd(sold.unpaid),
            "iou_usd": format_usd(sold.ious),
            "redeemed_usd": format_usd(sold.redeemed),
            "fees_usd": format_usd(sold.fees),
            "paid_out_usd": paid_out_usd,
            "entries": [views.entry_json(lease, history.cover(lease.id)) for lease in leases],
        }
        return answer(shape)

    @router.get("/earnings", response_model=list[DayJson])
    @open_to(Scope.SELL)
    async def earnings(days: Annotated[int, Query(ge=1, le=730)] = 30) -> Response:
        """What was earned on each of the last days, in the node's local time. Today comes last."""
        now_ms, rig = node.context.clock.now_ms(), node.context.rig
        midnight_ms = now_ms - (now_ms + 1000 * (rig.utc_offset_s(now_ms) if rig else 0)) % DAY_MS
        first_ms = midnight_ms - (days - 1) * DAY_MS
        amounts = by_day(history.earnings_since(first_ms), first_ms, days)
        return answer(
            [
                {"at": views.instant(first_ms + n * DAY_MS), "earned_usd": format_usd(usd)}
                for n, usd in enumerate(amounts)
            ]
        )
