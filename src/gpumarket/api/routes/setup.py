"""Routes with which an owner sets a running node up: its market, its PC, and how it starts."""

from typing import Protocol

from fastapi import APIRouter, Response

from gpumarket.api.idempotency import Repeat, on_repeat
from gpumarket.api.views.earnings import utc_offset_s
from gpumarket.lease.lease import Role
from gpumarket.market.invite import Invite
from gpumarket.node.node import Node
from gpumarket.node.owner.detected import by_model, gpu_of
from gpumarket.ports.rig import Card, Host
from gpumarket.records.errors import CannotDo
from gpumarket.schema import views
from gpumarket.schema.setup import (
    FoundCardsJson,
    HardwareJson,
    InviteSummaryJson,
    JoinJson,
    JoinOrderJson,
    SetupChangeJson,
    SetupJson,
)
from gpumarket.schema.status import CheckJson
from gpumarket.web.bodies import answer


class DaemonControl(Protocol):
    """What the API may ask of the daemon that runs its node."""

    joining: JoinJson

    def names_a_market(self) -> bool: ...

    def join(self, invite: Invite) -> None: ...

    async def examine(self) -> list[CheckJson]: ...

    def started_by(self) -> str | None: ...

    def start_at_login(self, is_wanted: bool) -> None: ...


def has_market(node: Node, control: DaemonControl) -> bool:
    """The first node of a market has no setting that names it, so peers or leases count too."""
    has_traded = any(map(node.history.has_leases, Role))
    network = node.context.network
    return bool(network.peers() or network.subscribers()) or has_traded or control.names_a_market()


def add_join_routes(router: APIRouter, node: Node, control: DaemonControl) -> None:
    context = node.context

    def usable(body: JoinOrderJson) -> Invite:
        invite = Invite.from_text(body["invite"])
        if node.operator:
            raise CannotDo("operator", "this node is the operator of a private market, and cannot leave it.")
        place = (context.market, context.operator, context.hub.key if context.hub else None)
        is_same = place == (invite.market, invite.operator, invite.hub_key)
        if not is_same and (leases := len(node.live_leases.holders()) + len(node.buyer.live())):
            raise CannotDo(
                "in_use", f"this node still has leases in {context.market} ({leases}). End them first."
            )
        return invite

    @router.post("/market/check", response_model=InviteSummaryJson)
    @on_repeat(Repeat.RERUN)
    async def read_invite(body: JoinOrderJson) -> Response:
        """What an invite is for, if this node could take it. It changes nothing."""
        invite = usable(body)
        return answer(InviteSummaryJson(market=invite.market, private=bool(invite.operator), hub=invite.hub))

    @router.put("/market", response_model=JoinJson)
    async def join(body: JoinOrderJson) -> Response:
        """Join an invite's market. The API is away for a few seconds. If that fails, the node stays as it was."""
        control.join(usable(body))
        return answer(control.joining)

    @router.get("/market", response_model=JoinJson)
    async def joining() -> Response:
        """How the last try to join a market went."""
        return answer(control.joining)


def add_setup_routes(router: APIRouter, node: Node, control: DaemonControl) -> None:
    context = node.context

    def setup_answer() -> Response:
        offset_min = utc_offset_s(node) // 60
        hours, minutes = divmod(abs(offset_min), 60)
        shape: SetupJson = {
            "has_market": has_market(node, control),
            "has_sold": bool(node.listings.in_use()) or node.history.has_leases(Role.SELLER),
            "has_bought": node.history.has_leases(Role.BUYER) or node.history.has_orders(),
            "started_by": "windows" if node.availability.companion.pairing else control.started_by(),
            "notifications": node.notices.are_on,
            "time_zone": f"UTC{'-' if offset_min < 0 else '+'}{hours:02}:{minutes:02}",
        }
        return answer(shape)

    async def found(offer_id: str, cards: list[Card], host: Host) -> FoundCardsJson:
        gpu = gpu_of(offer_id, cards, host)
        going = await node.pricer.usual_rate(gpu)
        return {
            "gpu": gpu.title,
            "cards": len(cards),
            "vram_mb": gpu.vram_mb,
            "power_limit_w": max(card.power_limit_w or 0 for card in cards) or None,
            "going_usd": views.usd(going),
        }

    @router.get("/setup", response_model=SetupJson)
    async def setup() -> Response:
        """What this node has been used for, and how it behaves on its owner's desktop."""
        return setup_answer()

    @router.patch("/setup", response_model=SetupJson)
    async def change(body: SetupChangeJson) -> Response:
        """Change what is given. It holds after a restart."""
        if "start_at_login" in body:
            control.start_at_login(body["start_at_login"])
        if "notifications" in body:
            node.notices.turn(body["notifications"])
        return setup_answer()

    @router.get("/hardware", response_model=HardwareJson)
    async def hardware() -> Response:
        """The cards of this machine, on sale or not, and what others ask for their like."""
        await node.light_mode.wake()
        survey = await context.rig.survey() if context.rig else None
        models = (
            [await found(*each, survey.host) for each in by_model(survey.cards).items()] if survey else []
        )
        return answer(HardwareJson(models=models, fee_bps=await node.wallet.fee_bps()))

    @router.post("/checkup", response_model=list[CheckJson])
    @on_repeat(Repeat.RERUN)
    async def checkup() -> Response:
        """What `gpumarket doctor` finds. It runs a trial job, which takes seconds."""
        return answer(await control.examine())
