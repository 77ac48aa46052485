"""Routes for invites."""

from collections.abc import Callable

from fastapi import APIRouter, Request, Response

from gpumarket.api.idempotency import once
from gpumarket.api.lists import AS_LINES, answer_list, in_pages
from gpumarket.api.page_access import is_kept_by_a_browser
from gpumarket.api.views.members import MemberViews, operator_of
from gpumarket.lease.hub.hub_record import Kind
from gpumarket.market.invite import Invite
from gpumarket.node.node import Node
from gpumarket.node.private.invites import InviteTerms
from gpumarket.ports.hub import GrantCredit
from gpumarket.records.errors import CannotDo
from gpumarket.records.money import format_usd, maybe_usd
from gpumarket.schema import views
from gpumarket.schema.members import (
    EntranceJson,
    InviteJson,
    InviteListJson,
    InviteListOrderJson,
    InviteOrderJson,
    InviteTermsJson,
)
from gpumarket.store.members import InviteRow
from gpumarket.web.bodies import answer


def granter_of(node: Node) -> GrantCredit:
    hub, grant = node.context.hub, node.context.grant
    if not (hub and grant and hub.kind is Kind.CREDIT):
        raise CannotDo(
            "no_hub", "granting credit needs a credit hub in this home: `hub up`, then `up --hub URL`."
        )
    return grant


def add_invite_routes(router: APIRouter, node: Node, meeting_points: Callable[[], list[str]]) -> None:
    context = node.context

    def reachable_peers() -> list[str]:
        if not (peers := meeting_points()):
            raise CannotDo(
                "unreachable",
                "nobody could use an invite: this node cannot be dialled, and knows none that can.",
            )
        return peers

    async def terms_of(body: InviteTermsJson) -> InviteTerms:
        terms = InviteTerms(maybe_usd(body.get("credit")), body.get("max_cards"), body.get("expires_ms"))
        if terms.credit:
            await granter_of(node)("", 0, "")  # A grant of nothing only checks that one can be made.
        return terms

    def one(row: InviteRow | None, peers: list[str]) -> Response:
        import segno

        shape = _invite_json(node, row, peers)
        # The best of the eight masks takes long to find, and matters little for data as random as this.
        code = segno.make(shape["link"], micro=False, mask=0)
        shape["qr"] = ["".join(map(str, modules)) for modules in code.matrix]
        if member := row and node.history.member_with_code(row.code):
            shape["member"] = MemberViews(node, {}).shown(member)
        return answer(shape)

    @router.post("/invites", response_model=InviteJson)
    async def invite(request: Request, body: InviteOrderJson) -> Response:
        """The string with which another node joins. In a private market it admits one node, or as many as `uses`."""
        peers = reachable_peers()
        if not (context.is_private or any(value is not None for value in body.values())):
            return one(None, peers)
        invites, terms = operator_of(node).invites, (await terms_of(body))._replace(uses=body.get("uses"))
        return once(request, lambda: one(invites.make(body.get("name"), terms), peers))

    @router.post("/invite-lists", response_model=InviteListJson)
    async def invite_each(request: Request, body: InviteListOrderJson) -> Response:
        """An invite for one node under each name. Those that have joined or were revoked are skipped."""
        invites, peers, terms = operator_of(node).invites, reachable_peers(), await terms_of(body)

        def make() -> Response:
            made, skipped = invites.make_each(body["names"], terms)
            shape: InviteListJson = {
                "invites": [_invite_json(node, row, peers) for row in made],
                "skipped": [{"name": name, "why": why} for name, why in skipped.items()],
            }
            return answer(shape)

        return once(request, make)

    @router.get("/invites", response_model=list[InviteJson], responses=AS_LINES)
    async def listed(request: Request) -> Response:
        """The shared invites, and then those for one node that nobody has taken."""
        rows, peers = operator_of(node).invites.listed(), meeting_points()

        def shown(row: InviteRow) -> InviteJson:
            shape = _invite_json(node, row, peers)
            return (
                shape | {"invite": "", "link": "", "app_link": ""} if is_kept_by_a_browser(request) else shape
            )

        return answer_list(request, in_pages(rows), shown)

    @router.get("/invites/{name}", response_model=InviteJson)
    async def show(name: str) -> Response:
        """One of those, with its QR code."""
        return one(operator_of(node).invites.find(name), meeting_points())

    @router.delete("/invites/{name}", response_model=InviteJson)
    async def revoke(name: str) -> Response:
        """Nobody else can join by it. Those who have stay members."""
        invites = operator_of(node).invites
        return one(invites.revoke(invites.find(name)), meeting_points())

    @router.get("/entrance", response_model=EntranceJson)
    async def entrance() -> Response:
        """The addresses that an invite from this node holds."""
        return answer(EntranceJson(market=context.market, peers=meeting_points(), hub=_hub_url(node)))


def _hub_url(node: Node) -> str | None:
    return node.context.hub.url if node.context.hub else None


def _invite_json(node: Node, row: InviteRow | None, peers: list[str]) -> InviteJson:
    """With no row, that of an open market."""
    context, code = node.context, row.code if row else None
    hub_key = context.hub.key if context.hub else None
    invite = Invite(context.market, tuple(peers), _hub_url(node), hub_key, context.operator, code)
    return {
        "invite": invite.to_text(),
        "link": invite.to_link(),
        "app_link": invite.to_app_link(),
        "qr": None,
        "market": context.market,
        "peers": peers,
        "hub": invite.hub,
        "member": None,
        "name": row.name if row else None,
        "state": operator_of(node).invites.state_of(row) if row else "open",
        "uses": (row.uses or 1) if row else None,
        "used": row.used if row else 0,
        "expires_at": views.instant(row.join_by_ms if row else None),
        "credit_usd": format_usd(row.credit if row else 0),
        "max_cards": row.max_cards if row else None,
    }
