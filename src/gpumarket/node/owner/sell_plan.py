"""From what an owner asks for to listed offers: first a plan that can be shown, and then the listing."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from attrs import define

from gpumarket.market.listing import Choices, offers_to_sell, with_jobs, with_reclaim_terms
from gpumarket.market.offers.offer import Offer
from gpumarket.market.offers.terms import JobTerms
from gpumarket.market.search.request import Request
from gpumarket.node.owner.detected import by_model, go_together, gpu_of, written_offer
from gpumarket.node.owner.job_offers import JobOffers
from gpumarket.node.owner.power_cap import PowerCap
from gpumarket.node.owner.preemption import Preemption
from gpumarket.node.owner.pricer import PriceOrder, Pricer
from gpumarket.node.owner.proof_offers import ProofOffers
from gpumarket.node.seller.listings import Backing, Listings
from gpumarket.node.seller.owner_rules import OwnerRules
from gpumarket.ports.clock import Clock
from gpumarket.ports.devices import is_one_of_all
from gpumarket.ports.rig import Card, Rig, Survey
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.store.store import Store


@dataclass(frozen=True)
class SellOrder:
    document: object = None  # With none, the cards are detected.
    devices: Sequence[str] = ()
    only: Request = field(default_factory=Request)  # Which of the detected models.
    price: PriceOrder = field(default_factory=PriceOrder)
    choices: Choices = field(default_factory=Choices)
    terms: JobTerms = field(default_factory=JobTerms)
    registries: Sequence[str] = ()
    rules: OwnerRules = field(default_factory=OwnerRules)


class Planned(NamedTuple):
    offer: Offer
    backing: Backing
    basis: str = "fixed"  # Of its price.
    cards: Sequence[Card] = ()  # Those that can be watched.


class Plan(NamedTuple):
    items: list[Planned]
    survey: Survey | None


@define(eq=False, slots=False)
class SellPlanner:
    """Turns an owner's order into offers. It lists all of them or none, and no card twice."""

    _clock: Clock
    _store: Store
    _rig: Rig | None
    _listings: Listings
    _job_offers: JobOffers
    _proof_offers: ProofOffers
    _pricer: Pricer
    _power_cap: PowerCap
    _preemption: Preemption

    async def plan(self, order: SellOrder) -> Plan:
        """It changes nothing."""
        rig = self._rig
        survey = await rig.survey() if rig and (order.document is None or order.devices) else None
        if survey and self._preemption.companion.is_watching:
            seen = (
                card._replace(shows_users=True, meters_users=self._preemption.companion.sees_users)
                for card in survey.cards
            )
            survey = survey._replace(cards=tuple(seen))
        if order.document is None:
            items = self._detected(order, survey, await self._usual_rates(order, survey))
        else:
            items = self._declared(order, survey)
        if survey and go_together(survey.cards) and order.document is None:
            survey = survey._replace(problems=(*survey.problems, *_left_over(survey.cards, items[0])))
        if backed := _devices_of(items):
            self._check_cards(items)
            obstacle = await self._job_offers.trial(backed, self._gone(items, survey))
            devices = [device for own in backed.values() for device in own]
            limitation, no_network = (
                self._job_offers.limitation(devices),
                self._job_offers.no_network(devices),
            )
            for at, item in enumerate(items):
                tried = item.backing._replace(obstacle=obstacle, limitation=limitation, no_network=no_network)
                items[at] = item._replace(backing=tried)
        for at, item in enumerate(items):
            no_proofs = await self._proof_offers.why_not(item.offer, item.backing)
            items[at] = item._replace(backing=item.backing._replace(no_proofs=no_proofs))
            if item.backing.devices or item.backing.rules.can_reclaim:
                with_reclaim_terms(item.offer, self._clock.now_ms())  # There must be room for them.
            if cap_w := order.rules.max_power_w:
                await self._power_cap.check(item.backing.rules.cards.values(), cap_w)
        return Plan(items, survey)

    async def sell(self, order: SellOrder) -> list[Offer]:
        items, survey = await self.plan(order)
        gone = self._gone(items, survey)
        # Others may have sold or leased while the sandbox was being tried.
        if backed := _devices_of(items):
            self._check_cards(items)
            self._job_offers.check(backed, gone)
        backings = {item.offer.id: self._with_held_cards(item.offer.id, item.backing) for item in items}
        self._listings.sell([item.offer for item in items], backings)
        self._listings.unsell(gone)
        self._power_cap.review()
        await self._preemption.settle()
        return [item.offer for item in items]

    def _declared(self, order: SellOrder, survey: Survey | None) -> list[Planned]:
        offers = offers_to_sell(order.document, order.choices, self._clock.now_ms())
        if not order.devices:
            if order.terms.egress or order.terms.images or order.registries:
                raise BadInput("an offer runs jobs only if each of its cards is named with --device.")
            return [Planned(offer, Backing(rules=self._rules(order, offer, {}))) for offer in offers]
        counts = [offer.pricing.capacity.cards for offer in offers]
        if len(order.devices) != sum(counts):
            raise BadInput(
                f"each card needs one --device: there are {sum(counts)} cards, and {len(order.devices)} devices."
            )
        named = {device: card for card in (survey.cards if survey else ()) for device in card.devices}
        _check_together(offers, order.devices, survey.cards if survey else ())
        share, items = self._job_offers.share(sum(counts), [offer.id for offer in offers]), []
        for number, offer in enumerate(offers):
            devices = order.devices[sum(counts[:number]) : sum(counts[: number + 1])]
            cards = {device: named[device] for device in devices if device in named}
            items.append(self._backed(order, offer, share, devices, cards))
        return items

    async def _usual_rates(self, order: SellOrder, survey: Survey | None) -> dict[str, int | None]:
        """By offer, for an automatic price."""
        if survey is None or order.price.fixed is not None:
            return {}
        return {
            offer_id: await self._pricer.usual_rate(gpu_of(offer_id, cards, survey.host))
            for offer_id, cards in by_model(survey.cards).items()
        }

    def _detected(
        self, order: SellOrder, survey: Survey | None, usual_rates: dict[str, int | None]
    ) -> list[Planned]:
        if not (survey and survey.cards):
            why = "".join(
                f" {problem[0].upper()}{problem[1:]}" for problem in (survey.problems if survey else ())
            )
            raise CannotDo(
                "no_gpu",
                f"no GPU was found on this machine.{why} To sell cards that it cannot see, declare them: "
                "gpumarket sell --offer FILE",
            )
        models, now_ms, items = by_model(survey.cards), self._clock.now_ms(), []
        replaced = [offer.id for offer in self._listings.listed() if offer.is_detected]
        if are_together := go_together(survey.cards):  # One model is sold: the one with the most memory.
            models = dict(sorted(models.items(), key=lambda each: -(each[1][0].vram_mb or 0)))
        for offer_id, cards in models.items():
            share = self._job_offers.share(len(cards if are_together else survey.cards), replaced)
            gpu = gpu_of(offer_id, cards, survey.host)
            if order.only.models and not any(
                card.accepts(gpu.card, gpu.vram_mb) for card in order.only.cards
            ):
                continue
            price = self._pricer.first_price(order.price, gpu, cards, usual_rates.get(offer_id))
            choices = replace(order.choices, source="detected", has_auto_price=price.floor is not None)
            (offer,) = offers_to_sell(
                written_offer(offer_id, cards, survey.host, share, price.rate), choices, now_ms
            )
            named = {card.devices[0]: card for card in cards}
            priced = replace(
                order, rules=replace(order.rules, floor=price.floor, is_floor_typed=order.price.has_floor)
            )
            # A job gets the other models too, so they are watched.
            watched = {card.devices[0]: card for card in survey.cards} if are_together else named
            item = self._backed(priced, offer, share, list(named), watched)
            items.append(item._replace(basis=price.basis, cards=cards))
            if are_together:
                break
        if not items:
            found = ", ".join(dict.fromkeys(card.name for card in survey.cards))
            raise CannotDo(
                "no_gpu", f"no card here is a {' or '.join(order.only.models)}. There are: {found}."
            )
        return items

    def _backed(
        self,
        order: SellOrder,
        offer: Offer,
        share: tuple[int, int],
        devices: Sequence[str],
        cards: dict[str, Card],
    ) -> Planned:
        rules = self._rules(order, offer, {device: card.id for device, card in cards.items()})
        offer = with_jobs(offer, replace(order.terms, vcpu_each=share[0], ram_mb_each=share[1]))
        return Planned(offer, Backing(devices, order.registries, None, rules), cards=list(cards.values()))

    def _rules(self, order: SellOrder, offer: Offer, cards: dict[str, str]) -> OwnerRules:
        """An offer replaces the one with its id, or else one with its cards, whose id a new card has changed."""
        listed = {each.id: self._listings.rules(each.id) for each in self._listings.listed()}
        alike = (old for old in listed.values() if {*old.cards.values()} & {*cards.values()})
        old = listed.get(offer.id) or next(alike, None)
        return (order.rules.keeping(old) if old else order.rules).watching(cards)

    def _gone(self, items: Sequence[Planned], survey: Survey | None) -> list[str]:
        """Offers that were detected earlier, and that this machine's cards no longer add up to."""
        if not (survey and items[0].offer.is_detected):
            return []
        models = [items[0].offer.id] if go_together(survey.cards) else by_model(survey.cards)
        return [offer.id for offer in self._listings.listed() if offer.is_detected and offer.id not in models]

    def _check_cards(self, items: Sequence[Planned]) -> None:
        """One card has several names, which only its id tells apart where there is no CDI spec."""
        listings, held = self._listings, self._store.leases.held_devices()
        new = [(card, device) for item in items for device, card in item.backing.rules.cards.items()]
        replaced = {item.offer.id for item in items}
        for offer in listings.in_use():
            stays = (
                listings.on_sale(offer.id)
                and offer.id not in replaced
                and not (offer.is_detected and items[0].offer.is_detected)
            )
            for device, card in listings.rules(offer.id).cards.items():
                is_apart = (card, device) not in new or (is_one_of_all(device) and offer.id not in replaced)
                if card in dict(new) and (stays or (device in held and is_apart)):
                    raise BadInput(
                        f"{device} backs the offer {offer.id}, or one of its leases. `unsell` or `release` that first."
                    )
        if len(dict(new)) < len(new):
            raise BadInput("two of the devices are one card, and no card may be sold twice.")
        for card, device in new:
            if self._rig and (home := self._rig.other_home(card)):
                raise CannotDo(
                    "busy",
                    f"the node of {home} already sells {device}. Run `unsell` there, or leave it out with --gpu.",
                )

    def _with_held_cards(self, offer_id: str, backing: Backing) -> Backing:
        """A lease keeps its card when its offer is replaced, so that card must still be watched."""
        held = self._store.leases.held_devices()
        kept = {
            device: card for device, card in self._listings.rules(offer_id).cards.items() if device in held
        }
        return backing._replace(rules=replace(backing.rules, cards={**kept, **backing.rules.cards}))


def _devices_of(items: Sequence[Planned]) -> dict[str, Sequence[str]]:
    return {item.offer.id: item.backing.devices for item in items if item.backing.devices}


def _left_over(cards: Sequence[Card], item: Planned) -> list[str]:
    return [
        f"WSL2 gives a job all cards or none, so the {name} goes with the {item.cards[0].name} at no charge. "
        "To sell that model in its place, name it with --gpu."
        for name in dict.fromkeys(card.name for card in cards if card not in item.cards)
    ]


def _check_together(offers: Sequence[Offer], devices: Sequence[str], cards: Sequence[Card]) -> None:
    """A declared offer must not hand a job more cards than its lease holds."""
    if not (go_together(cards) or any(map(is_one_of_all, devices))):
        return
    names, pricing = sorted(card.devices[0] for card in cards), offers[0].pricing
    if not go_together(cards):
        raise BadInput(
            "a device named all:N is one of several cards under WSL2, and this machine has none such."
        )
    if len(offers) > 1 or sorted(devices) != names or pricing.size_for(1) != pricing.size_for(len(names)):
        raise BadInput(
            f"WSL2 gives a job all cards or none. Declare one offer of {len(names)} cards with no range over their "
            f"count, and give {' '.join(f'--device {name}' for name in names)}."
        )
