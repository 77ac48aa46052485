"""Changing some of what an owner said about an offer, and keeping the rest."""

from dataclasses import replace

from attrs import define

from gpumarket.market.listing import with_auto_price, with_jobs, with_rate, with_reclaim_terms
from gpumarket.market.offers.offer import Offer, parse_offer
from gpumarket.market.offers.terms import JobTerms
from gpumarket.market.prices import rate_per_card
from gpumarket.node.owner.power_cap import PowerCap
from gpumarket.node.owner.preemption import Preemption
from gpumarket.node.owner.pricer import PriceOrder, Pricer
from gpumarket.node.seller.listings import Listings
from gpumarket.node.seller.owner_rules import OwnerRules
from gpumarket.ports.clock import Clock
from gpumarket.ports.rig import Card, Rig
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.money import maybe_usd
from gpumarket.schema.fields import Json
from gpumarket.store.store import Store

_PRICE_KEYS = {"price", "floor", "electricity"}


@define(eq=False, slots=False)
class Amending:
    """A change is made whole or not at all. Running leases keep their price and their terms."""

    _clock: Clock
    _store: Store
    _rig: Rig | None
    _listings: Listings
    _pricer: Pricer
    _power_cap: PowerCap
    _preemption: Preemption

    def job_terms(self, offer: Offer) -> JobTerms | None:
        """Also of an offer that is published without them, since its sandbox does not hold."""
        return offer.jobs or (self._written(offer.id).jobs if self._listings.devices(offer.id) else None)

    async def amend(self, offer_id: str, change: Json) -> None:
        card_ids, cards, usual = self._listings.rules(offer_id).cards.values(), [], None
        has_new_cost = "max_power_w" in change and self._listings.rules(offer_id).electricity
        bears_on_price = has_new_cost or _PRICE_KEYS & change.keys()
        if cap_w := change.get("max_power_w"):
            await self._power_cap.check(card_ids, cap_w)
        if self._rig and bears_on_price:
            cards = [card for card in (await self._rig.survey()).cards if card.id in card_ids]
            for gpu in [offer.gpu for offer in self._listings.listed() if offer.id == offer_id]:
                usual = await self._pricer.usual_rate(gpu)

        if offer_id not in [offer.id for offer in self._listings.listed()]:
            raise CannotDo("not_found", "the offer has been withdrawn.")
        offer, backing = self._written(offer_id), self._listings.backing(offer_id)
        rules = _with_rules(backing.rules, change)
        if bears_on_price:
            offer, rules = self._with_price(offer, rules, change, cards, usual)
        offer = _with_job_terms(offer, change)
        with_reclaim_terms(offer, self._clock.now_ms())  # There must be room for them.
        self._listings.sell([offer], {offer_id: backing._replace(rules=rules)})
        self._power_cap.review()
        await self._preemption.settle()

    def _written(self, offer_id: str) -> Offer:
        return parse_offer(next(row.text for row in self._store.offers.all() if row.id == offer_id))

    def _with_price(
        self, offer: Offer, rules: OwnerRules, change: Json, cards: list[Card], usual: int | None
    ) -> tuple[Offer, OwnerRules]:
        if not offer.is_detected:
            raise BadInput("a declared offer states its own price. Change its file, and sell that again.")
        is_free = maybe_usd(change.get("electricity")) == 0
        order = PriceOrder.of({**change, "electricity": None} if is_free else change)
        if "price" not in change and rules.floor is None:
            order = order._replace(fixed=rate_per_card(offer, None))
        if "electricity" not in change:
            order = order._replace(electricity=rules.electricity)
        if "floor" not in change and order.fixed is None and rules.is_floor_typed:
            # Release 0.1.0 kept only the floor that resulted.
            order = order._replace(floor=rules.own_floor if rules.electricity else rules.floor)
        if not cards:
            raise CannotDo("no_gpu", "this offer's cards were not found, so its price stays as it is.")
        price = self._pricer.first_price(order._replace(cap_w=rules.max_power_w), offer.gpu, cards, usual)
        offer = with_auto_price(with_rate(offer, price.rate, self._clock.now_ms()), price.floor is not None)
        return offer, replace(
            rules,
            floor=price.floor,
            is_floor_typed=order.has_floor,
            electricity=order.electricity,
            own_floor=order.floor,
        )


def _with_rules(old: OwnerRules, change: Json) -> OwnerRules:
    return replace(
        OwnerRules.of(change).keeping(old).watching(old.cards),
        floor=old.floor,
        is_floor_typed=old.is_floor_typed,
        electricity=old.electricity,
        own_floor=old.own_floor,
    )


def _with_job_terms(offer: Offer, change: Json) -> Offer:
    names = {"notice_ms": "notice_ms", "job_disk_mb": "disk_mb"}
    given = {name: change[key] for key, name in names.items() if key in change}
    if "bandwidth_mbps" in change:
        given["bandwidth_mbps"] = change["bandwidth_mbps"] or None
    if not given:
        return offer
    if offer.jobs is None:
        raise BadInput("this offer runs no jobs, so it has no notice, disk or bandwidth.")
    return with_jobs(offer, replace(offer.jobs, **given))
