"""Routes for the owner's cards: their state, taking them back, and what was measured of them."""

from fastapi import APIRouter, Response

from gpumarket.api.access import open_to
from gpumarket.api.idempotency import Repeat, on_repeat
from gpumarket.lease.gauges import Gauges
from gpumarket.lease.token import Scope
from gpumarket.market.offers.labels import STANDARD_KEYS
from gpumarket.node.core.speed_test import measure_network
from gpumarket.node.node import Node
from gpumarket.node.owner.preemption import CardView
from gpumarket.records.fields import Fields
from gpumarket.schema import views
from gpumarket.schema.selling import CardJson, MeasurementsJson, PauseJson, SpeedJson
from gpumarket.schema.settings import MeasuredJson
from gpumarket.web.bodies import answer

_MEASURED_KEYS = [key for key in STANDARD_KEYS if key.startswith(("network.", "storage."))]


def add_card_routes(router: APIRouter, node: Node) -> None:
    preemption = node.preemption

    def shown(card: CardView) -> CardJson:
        hindrance, watch = card.hindrance, card.watch
        rules = node.listings.rules(card.offer.id)
        opens_ms = None if card.lease else node.availability.opens_ms(card.offer.id, rules, card.device)
        return {
            "id": rules.cards.get(card.device or ""),
            "offer_id": card.offer.id,
            "position": card.position,
            "gpu": card.offer.gpu.title,
            "device": card.device,
            "state": card.state,
            "why": hindrance.why if hindrance else None,
            "detail": hindrance.detail if hindrance else None,
            "opens_at": views.instant(opens_ms),
            "lease": card.lease,
            "sees_owner": bool(watch and (watch.shows_users or node.availability.companion.is_watching)),
            **views.gauges_json(watch.gauges if watch else Gauges()),
        }

    def set_paused(is_paused: bool) -> Response:
        before = [lease.id for lease in node.live_leases.live()]
        preemption.set_paused(is_paused)
        return answer({"paused": is_paused, "reclaimed": before if is_paused else []})

    @router.get("/cards", response_model=list[CardJson])
    @open_to(Scope.SELL)
    async def cards() -> Response:
        """The cards that this node sells, each with its state and its sensors."""
        await preemption.refresh()
        return answer([shown(card) for card in preemption.cards()])

    @router.post("/pause", response_model=PauseJson)
    @open_to(Scope.SELL)
    async def pause() -> Response:
        """Take every card back now, and keep them off sale, also after a restart."""
        return set_paused(True)

    @router.post("/resume", response_model=PauseJson)
    @open_to(Scope.SELL)
    async def resume() -> Response:
        """List the cards again, without waiting until they have been unused for a while."""
        if node.listings.twins.has_twin:
            node.listings.twins.forget()
            node.listings.touch_all()
        done = set_paused(False)
        await preemption.settle()
        return done

    @router.post("/speed", response_model=SpeedJson)
    @on_repeat(Repeat.RERUN)
    async def speed() -> Response:
        """Measure the network to one of this node's peers."""
        peer, labels = await measure_network(node.context.network)
        return answer({"peer": peer, "labels": labels})

    @router.put("/measured", response_model=MeasurementsJson)
    async def measured(body: MeasuredJson) -> Response:
        """Add measured labels to this node's offers, now and in future."""
        labels, gflops = body.get("labels") or {}, body.get("gflops") or {}
        Fields(labels, "labels").only(_MEASURED_KEYS)
        node.listings.set_measured(labels, gflops)
        if gflops:  # The benchmark's own load was mistaken for the owner's.
            node.availability.end_quiet_spells()
        return answer({"labels": labels, "gflops": gflops})
