"""Routes for invites, and for the members of a private market."""

from collections.abc import Callable

from fastapi import APIRouter, Request, Response

from gpumarket.api.idempotency import kept
from gpumarket.lease.hub.hub_record import Kind
from gpumarket.market.invite import Invite
from gpumarket.market.membership import MAX_CARDS
from gpumarket.market.search.request import typed_amount
from gpumarket.node.node import Node
from gpumarket.node.private.operator import Operator
from gpumarket.records.errors import CannotDo
from gpumarket.records.fields import Fields
from gpumarket.records.money import format_usd
from gpumarket.schema.status import CapJson, InviteJson, InviteOrderJson, MemberJson
from gpumarket.store.members import MemberRow
from gpumarket.web.bodies import answer, read_body, takes


def add_member_routes(router: APIRouter, node: Node, meeting_points: Callable[[], list[str]]) -> None:
    context = node.context

    def operator() -> Operator:
        if node.operator:
            return node.operator
        if context.is_private:
            raise CannotDo(
                "not_operator", "only the node that started this private market invites and lists members."
            )
        raise CannotDo(
            "not_private", "this market is open to all, so it has no members. `up --private` closes it."
        )

    def shown(row: MemberRow) -> MemberJson:
        return {
            "name": row.name,
            "state": "revoked" if row.revoked else "member" if row.key else "invited",
            "key": row.key,
            "cards": operator().tally.cards_of(row.key or ""),
            "max_cards": row.max_cards,
            "credit_usd": format_usd(row.credit),
            "credited": bool(row.credited),
        }

    async def check_credit() -> None:
        if not (context.hub and context.grant and context.hub.kind is Kind.CREDIT):
            raise CannotDo(
                "no_hub", "starting credit needs a credit hub in this home: `hub up`, then `up --hub URL`."
            )
        await context.grant("", 0, "")

    @router.post("/invites", response_model=InviteJson, openapi_extra=takes(InviteOrderJson))
    async def invite(request: Request) -> Response:
        """The string with which another node joins. In a private market each admits one node."""
        body = await read_body(request, InviteOrderJson)
        if not (peers := meeting_points()):
            raise CannotDo(
                "unreachable", "nobody could use it: this node cannot be dialled, and knows none that can."
            )
        if not (context.is_private or any(key in body for key in body.raw)):
            return invite_answer(peers, None)
        admitter, credit = operator(), typed_amount(body, "credit")
        if credit:
            await check_credit()
        with context.store.atomic():
            row = admitter.invite(body.maybe("name", body.text), credit, _max_cards(body))
            return kept(context.store, request, invite_answer(peers, row))

    def invite_answer(peers: list[str], row: MemberRow | None) -> Response:
        hub = context.hub
        url, key = (hub.url, hub.key) if hub else (None, None)
        text = Invite(context.market, tuple(peers), url, key, context.operator, row.code if row else None)
        shape: InviteJson = {
            "invite": text.to_text(),
            "market": context.market,
            "peers": peers,
            "hub": text.hub,
            "member": shown(row) if row else None,
        }
        return answer(shape)

    @router.get("/members", response_model=list[MemberJson])
    async def members() -> Response:
        """Every invite of a private market, and who has taken it."""
        operator()
        return answer([shown(row) for row in context.store.members.all()])

    @router.put("/members/{name}/cap", response_model=MemberJson, openapi_extra=takes(CapJson))
    async def cap(name: str, request: Request) -> Response:
        """The most cards that a member may rent at one time. Its running leases go on."""
        if "max_cards" not in (body := await read_body(request, CapJson)).raw:
            body.refuse("max_cards", "a whole number, or null for no cap")
        max_cards = _max_cards(body)
        return answer(shown(operator().set_cap(operator().find(name), max_cards)))

    @router.delete("/members/{name}", response_model=MemberJson)
    async def revoke(name: str) -> Response:
        """Revoke an invite, and the membership that it gave."""
        return answer(shown(operator().revoke(operator().find(name))))


def _max_cards(body: Fields) -> int | None:
    return body.integer("max_cards", 0, MAX_CARDS) if "max_cards" in body else None
