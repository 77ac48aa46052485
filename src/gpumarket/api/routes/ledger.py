"""Routes for what was earned and spent."""

from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from gpumarket.api.access import caller_of, open_to, open_to_all
from gpumarket.api.lists import AS_LINES, Limit, answer_list
from gpumarket.api.views.earnings import earned_by_day
from gpumarket.api.views.names import member_name, seller_name
from gpumarket.lease.lease import Role
from gpumarket.lease.ledger import Entry, Period, Totals
from gpumarket.lease.token import Scope
from gpumarket.node.node import Node
from gpumarket.records.errors import BadInput, CannotDo, within
from gpumarket.records.money import format_usd
from gpumarket.records.units import read_iso
from gpumarket.schema import views
from gpumarket.schema.money import DayJson, EntryJson, LedgerJson
from gpumarket.store.pages import Listing
from gpumarket.web.bodies import answer

_Since = Annotated[str | None, Query(description="Only from this ISO 8601 time on. With no zone it is UTC.")]
_Until = Annotated[str | None, Query(description="Only before this time.")]

_NOTICES = {
    "iou": "Vouchers are signed IOUs, kept in both ledgers. No money moves.",
    "credit": "Vouchers are redeemed for the hub's credit, which only its operator can pay out.",
    "usdc": "Vouchers are redeemed for USDC, which the hub keeps until you withdraw it.",
}


def add_ledger_routes(router: APIRouter, node: Node) -> None:
    rows, hub = node.history.ledger, node.context.hub

    async def paid_out() -> str | None:
        try:
            may_have = hub and (hub.kind == "usdc" or node.wallet.has_withdrawn())
            return format_usd((await node.wallet.statement(2000)).paid_out if may_have else 0)
        except CannotDo:
            return None

    def shown(entry: Entry) -> EntryJson:
        shape = views.entry_json(entry)
        shape["counterparty_name"] = seller_name(node, entry.counterparty, shape["counterparty_name"])
        shape["counterparty_member"] = member_name(node, entry.counterparty)
        return shape

    @router.get("/ledger", response_model=LedgerJson, responses=AS_LINES)
    @open_to_all
    async def ledger(
        request: Request, limit: Limit = None, since: _Since = None, until: _Until = None
    ) -> Response:
        """What was earned and spent, in all or in a period. The totals cover all of that, whatever the limit."""
        token, period = caller_of(request), _period(since, until)
        if limit and period:
            raise BadInput("limit cannot go with a period. Choose a shorter period.")
        paid_out_usd = None if token or period else await paid_out()
        sums: dict[str, Totals] = {role: rows.totals(role, token) if limit else Totals() for role in Role}

        def pages() -> Iterator[list[Entry]]:
            """Leases may be paid while it is sent, so a whole list is added up as it goes."""
            for page in rows.pages(Listing(token, limit)):
                page = [part for entry in page if (part := entry.within(period))] if period else page
                for entry in () if limit else page:
                    sums[entry.role] = sums[entry.role].plus(entry)
                yield page

        def totals() -> dict[str, object]:
            sold = sums[Role.SELLER]
            return {
                "settlement": "hub" if hub else "direct",
                "notice": _NOTICES[hub.kind if hub else "iou"],
                "earned_usd": format_usd(sold.paid),
                "spent_usd": format_usd(sums[Role.BUYER].paid),
                "unpaid_usd": format_usd(sold.unpaid),
                "iou_usd": format_usd(sold.ious),
                "redeemed_usd": format_usd(sold.redeemed),
                "fees_usd": format_usd(sold.fees),
                "paid_out_usd": paid_out_usd,
            }

        return answer_list(request, pages(), shown, ("entries", totals))

    @router.get("/earnings", response_model=list[DayJson])
    @open_to(Scope.SELL)
    async def earnings(request: Request, days: Annotated[int, Query(ge=1, le=730)] = 30) -> Response:
        """What was earned on each of the last days, in the node's local time. Today comes last."""
        found = await earned_by_day(request, node, days)
        return answer([{"at": views.instant(at_ms), "earned_usd": format_usd(usd)} for at_ms, usd in found])


def _period(since: str | None, until: str | None) -> Period | None:
    bounds = {}
    for name, text in (("since", since), ("until", until)):
        if text is not None:
            with within(name):
                bounds[f"{name}_ms"] = read_iso(text)
    period = Period(**bounds)
    if since is not None and period.since_ms >= period.until_ms:
        raise BadInput("the period ends before it begins.")
    return period if bounds else None
