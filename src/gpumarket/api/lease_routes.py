"""Routes for renting, and for the leases and the ledger that follow from it."""

from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response

from gpumarket.client import shapes, views
from gpumarket.lease.agreement import MAX_TERM_MS, Limits
from gpumarket.lease.lease import Role
from gpumarket.market.request import Request as MarketRequest
from gpumarket.market.request import typed_amount
from gpumarket.node.node import Node
from gpumarket.records.money import format_usd
from gpumarket.settlement import direct
from gpumarket.web.bodies import answer, read_body, takes

Limit = Annotated[int | None, Query(ge=1, le=2**53, description="Only the newest so many.")]
IdempotencyKey = Annotated[str | None, Header(min_length=1, max_length=255)]


def add_lease_routes(router: APIRouter, node: Node) -> None:
    rows = node.world.store.leases

    @router.post("/leases", response_model=shapes.LeaseJson, openapi_extra=takes(shapes.RentJson))
    async def rent(request: Request, idempotency_key: IdempotencyKey = None) -> Response:
        """Rent the best match. With the same Idempotency-Key again, the answer is the same lease."""
        body = await read_body(request, shapes.RentJson)
        term_ms = body.integer("term_ms", 1, MAX_TERM_MS) if "term_ms" in body else None
        if (budget := typed_amount(body, "budget")) == 0:
            body.refuse("budget", "above 0")
        lease = await node.buyer.rent(MarketRequest.read(body), Limits(term_ms, budget), idempotency_key)
        return answer(views.lease_json(lease))

    @router.get("/leases", response_model=list[shapes.LeaseJson])
    async def leases(limit: Limit = None) -> Response:
        """All leases, ended ones too, oldest first."""
        return answer([views.lease_json(lease) for lease in reversed(rows.newest(limit))])

    @router.get("/leases/{id}", response_model=shapes.LeaseJson)
    async def lease(id: str) -> Response:
        """One lease, named by its id or a unique prefix of it."""
        return answer(views.lease_json(node.lease(id)))

    @router.delete("/leases/{id}", response_model=shapes.LeaseJson)
    async def release(id: str) -> Response:
        """End a lease. One that has ended already is returned as it is."""
        return answer(views.lease_json(await node.release(node.lease(id))))

    @router.get("/ledger", response_model=shapes.LedgerJson)
    async def ledger(limit: Limit = None) -> Response:
        """What was earned and spent. The totals cover every lease, whatever the limit."""
        sold, bought = rows.totals(Role.SELLER), rows.totals(Role.BUYER)
        leases = reversed(rows.newest(limit, only_started=True))
        shape: shapes.LedgerJson = {
            "settlement": direct.NAME,
            "notice": direct.NOTICE,
            "earned_usd": format_usd(sold.paid),
            "spent_usd": format_usd(bought.paid),
            "unpaid_usd": format_usd(sold.unpaid),
            "entries": [views.entry_json(lease, lease.started_ms or 0) for lease in leases],
        }
        return answer(shape)
