"""Routes for listing, changing and withdrawing offers."""

from fastapi import APIRouter, Request, Response

from gpumarket.api.access import open_to, require_owner_for
from gpumarket.api.idempotency import Repeat, on_repeat
from gpumarket.api.views.offers import offer_json, planned_json
from gpumarket.lease.token import Scope
from gpumarket.market.listing import Choices, slips_of
from gpumarket.market.offers.images import read_pattern, read_registry
from gpumarket.market.offers.offer import Offer
from gpumarket.market.offers.terms import JobTerms
from gpumarket.market.search.request import Request as MarketRequest
from gpumarket.node.node import Node
from gpumarket.node.owner.pricer import PriceOrder
from gpumarket.node.owner.sell_plan import SellOrder
from gpumarket.node.seller.owner_rules import OwnerRules
from gpumarket.records.errors import BadInput, CannotDo, quoted, suggestion
from gpumarket.records.keys import typed_key
from gpumarket.schema.fields import Json
from gpumarket.schema.selling import OfferJson, PlanJson
from gpumarket.schema.settings import OfferChangeJson, SellJson
from gpumarket.web.bodies import answer


def add_sell_routes(router: APIRouter, node: Node) -> None:
    listings = node.listings

    def offers_answer(request: Request, offers: list[Offer]) -> Response:
        published = {offer.id: offer for offer in (*offers, *listings.listed())}
        return answer(
            [
                offer_json(
                    request,
                    published[o.id],
                    listings.free(o.id),
                    listings.backing(o.id),
                    node.amending.job_terms(published[o.id]),
                )
                for o in offers
            ]
        )

    def given(body: OfferChangeJson) -> Json:
        found: Json = {name: value for name, value in body.items() if value is not None}
        for name in found.keys() & {"only", "allow"}:
            found[name] = [_whole_key(node, each) for each in found[name]]
        return found

    def listed_as(prefix: str) -> Offer:
        listed = {offer.id: offer for offer in listings.listed()}
        found = [o for o in listed.values() if prefix and o.id.startswith(prefix)]
        if prefix in listed or len(found) == 1:
            return listed.get(prefix) or found[0]
        if not found:
            raise CannotDo("not_found", f"no offer starts with {quoted(prefix)}.{suggestion(prefix, listed)}")
        some = ", ".join(quoted(offer.id) for offer in found[:3])
        raise BadInput(f"several offers start with {quoted(prefix)}, such as {some}.", "ambiguous_id")

    async def order_of(request: Request, body: SellJson) -> SellOrder:
        require_owner_for(request, body, ("devices", "registries", "egress"))
        order = _sell_order(given(body))
        if order.document is None and order.price.fixed is None:  # It starts from what others ask.
            await node.light_mode.wake()
        return order

    @router.get("/offers", response_model=list[OfferJson])
    @open_to(Scope.SELL)
    async def offers(request: Request) -> Response:
        """What this node sells."""
        return offers_answer(request, listings.listed())

    @router.post("/plan", response_model=PlanJson)
    @open_to(Scope.SELL)
    @on_repeat(Repeat.RERUN)
    async def plan(request: Request, body: SellJson) -> Response:
        """What the same body would list if it were posted to /v1/offers. It changes nothing."""
        (items, survey), rig = await node.sell_planner.plan(await order_of(request, body)), node.context.rig
        fee_bps = await node.wallet.fee_bps()
        shape: PlanJson = {
            "offers": [planned_json(request, item, fee_bps) for item in items],
            "fee_bps": fee_bps,
            "warnings": [] if body.get("offers") is None else slips_of(body["offers"]),
            "wsl": bool(survey and survey.host.is_wsl),
            "problems": list(survey.problems) if survey else [],
            "may_sleep": await rig.why_it_may_sleep()
            if rig and survey and not node.availability.companion.pairing
            else None,
        }
        return answer(shape)

    @router.post("/offers", response_model=list[OfferJson])
    @open_to(Scope.SELL)
    async def sell(request: Request, body: SellJson) -> Response:
        """List the offers given, or else the detected cards: all or none. An id that is listed is replaced."""
        offers = await node.sell_planner.sell(await order_of(request, body))
        return offers_answer(request, offers)

    @router.patch("/offers/{id:path}", response_model=OfferJson)
    @open_to(Scope.SELL)
    async def amend(id: str, request: Request, body: OfferChangeJson) -> Response:
        """Change what is given of one offer, and keep the rest. Its leases keep their price and terms."""
        offer_id = listed_as(id).id
        if "price" in body and PriceOrder.of({"price": body["price"]}).fixed is None:
            await node.light_mode.wake()
        await node.amending.amend(offer_id, given(body))
        offer, backing = listed_as(offer_id), listings.backing(offer_id)
        return answer(
            offer_json(request, offer, listings.free(offer_id), backing, node.amending.job_terms(offer))
        )

    @router.delete("/offers", response_model=list[OfferJson])
    @open_to(Scope.SELL)
    async def unsell_all(request: Request) -> Response:
        """Withdraw every offer. Their leases go on."""
        offers = listings.listed()
        listings.unsell([offer.id for offer in offers])
        await node.preemption.refresh()
        return offers_answer(request, offers)

    @router.delete("/offers/{id:path}", response_model=list[OfferJson])
    @open_to(Scope.SELL)
    async def unsell(id: str, request: Request) -> Response:
        """Withdraw one offer, named by its id or a unique prefix of it. Its leases go on."""
        listings.unsell([(offer := listed_as(id)).id])
        await node.preemption.refresh()
        return offers_answer(request, [offer])


def _sell_order(body: Json) -> SellOrder:
    if "offers" in body and (
        stray := [key for key in ("price", "floor", "electricity", "gpu") if key in body]
    ):
        raise BadInput(f"--{stray[0]} is for detected cards. A declared offer states its own card and price.")
    if "offers" not in body and body.get("devices"):
        raise BadInput("--device is for declared offers. Detected cards find their own.")
    terms = {key: value for key, value in body.items() if key in ("voucher_every_ms", "credit_window_ms")}
    usual = JobTerms()
    return SellOrder(
        document=body.get("offers"),
        devices=body.get("devices", ()),
        only=MarketRequest.of({"gpu": body.get("gpu")}),
        price=PriceOrder.of(body),
        choices=Choices(terms, body.get("labels", {}), body.get("allow", ())),
        terms=JobTerms(
            disk_mb=body.get("job_disk_mb", usual.disk_mb),
            notice_ms=body.get("notice_ms", usual.notice_ms),
            egress=body.get("egress", False),
            bandwidth_mbps=body.get("bandwidth_mbps") or None,
            images=tuple(map(read_pattern, body.get("images", ()))),
        ),
        registries=[*map(read_registry, body.get("registries", ()))],
        rules=OwnerRules.of(body),
    )


def _whole_key(node: Node, typed: str) -> str:
    """A member's name stands for its key. A name that a seller chose never does."""
    if node.gate and len(typed.strip()) < 64:
        if key := node.gate.names.key_of(typed):
            return key
        raise CannotDo(
            "not_found", f"this node has met no member called {quoted(typed)}. Give its whole key."
        )
    return typed_key(typed)
