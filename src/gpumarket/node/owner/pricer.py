"""What an owner said about price, and keeping automatic prices in step with the book."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from random import Random
from typing import NamedTuple, Self

from attrs import define

from gpumarket.market.ask import Ask
from gpumarket.market.auto_price import Going, Tether, electricity_rate, next_rate, yielding_floor
from gpumarket.market.book import Book, is_on_sale
from gpumarket.market.offers.gpu import Gpu
from gpumarket.market.offers.offer import Offer
from gpumarket.market.prices import rate_per_card
from gpumarket.market.steps import Steps
from gpumarket.node.core.pacing import paced
from gpumarket.node.core.standings import Standings
from gpumarket.node.seller.listings import Listings
from gpumarket.ports.clock import Clock
from gpumarket.ports.hub import HubConnection
from gpumarket.ports.rig import Card
from gpumarket.records.errors import BadInput
from gpumarket.records.keys import Identity
from gpumarket.records.money import MICRO, maybe_usd, short_usd
from gpumarket.schema.fields import Json
from gpumarket.store.database import StoreError
from gpumarket.store.store import Store

log = logging.getLogger(__name__)

REPRICE_EVERY_MS = 30_000

_DEAREST_KWH = 2 * MICRO


class PriceOrder(NamedTuple):
    fixed: int | None = None  # None for an automatic price.
    floor: int | None = None
    electricity: int | None = None  # For a kWh.
    cap_w: int | None = None  # On each card's power.

    @classmethod
    def of(cls, order: Json) -> Self:
        is_auto = str(order.get("price")).strip().lower() == "auto"
        fixed = None if is_auto else maybe_usd(order.get("price"))
        electricity = maybe_usd(order.get("electricity"))
        if electricity == 0:
            raise BadInput(
                "--electricity: free power sets no floor. Leave it out, and give --floor or --price."
            )
        if electricity and electricity > _DEAREST_KWH:
            cents = f" Did you mean {short_usd(electricity // 100)}?" * (electricity <= 100 * _DEAREST_KWH)
            raise BadInput(
                f"--electricity: it is in USD for a kWh, and nobody pays {short_usd(electricity)}.{cents}"
            )
        return cls(fixed, maybe_usd(order.get("floor")), electricity, order.get("max_power_w"))

    @property
    def has_floor(self) -> bool:
        return self.floor is not None or self.electricity is not None


class FirstPrice(NamedTuple):
    rate: int
    floor: int | None  # Only an automatic price has one.
    basis: str  # How it came about, for the owner.


@define(eq=False, slots=False)
class Pricer:
    """Sets an offer's first price, and moves automatic prices with the book, never under their floor.

    Owns each one's tether."""

    _identity: Identity
    _clock: Clock
    _random: Random
    _store: Store
    _hub: HubConnection | None
    _book: Book
    _standings: Standings
    _listings: Listings
    _inquire: Callable[[Gpu], Awaitable[None]]

    def __attrs_post_init__(self) -> None:
        # They are stored, so that a restart loosens none.
        self._tethers: dict[str, list[int]] = self._store.notes.get("tethers") or {}
        # The rate and the going rate, of offers that stay far from it.
        self.held: dict[str, tuple[int, int]] = {}

    async def usual_rate(self, gpu: Gpu) -> int | None:
        """What others ask for this card. Peers are asked first, since the book may leave it out."""
        await self._inquire(gpu)
        return (await paced(self._going(gpu))).usual

    def first_price(
        self, order: PriceOrder, gpu: Gpu, cards: Sequence[Card], usual: int | None
    ) -> FirstPrice:
        floor, source = _floor(order, cards)
        if order.fixed is not None:
            if order.fixed < (floor or 0):
                raise BadInput(f"the price of {short_usd(order.fixed)} is under {source}.")
            return FirstPrice(order.fixed, None, "fixed")
        if usual is None and not floor:
            raise BadInput(
                f"nobody else sells a {gpu.model} here, so there is no price to follow. Give --price USD for one "
                "card for an hour, or a floor with --floor USD or --electricity USD_PER_KWH.",
                "no_price",
            )
        if floor is None:
            floor = (usual or 0) // 2
            source = (
                f"{short_usd(floor)}, half of today's price, unless three known sellers do. "
                "Set your own with --floor"
            )
        start = (
            "it follows other sellers" if usual else "with nobody to follow yet, it starts at twice its floor"
        )
        return FirstPrice(
            max(floor, usual or 2 * floor, 1),
            max(floor, 1),
            f"automatic: {start}, and never goes under {source}",
        )

    async def run(self) -> None:
        while True:
            await self._clock.sleep(REPRICE_EVERY_MS * self._random.uniform(0.8, 1.2))
            following = [offer for offer in self._listings.listed() if offer.has_auto_price]
            self.held = {offer.id: self.held[offer.id] for offer in following if offer.id in self.held}
            for offer in following:
                going = await paced(self._going(offer.gpu))
                try:
                    if offer in self._listings.listed():  # Its owner may have changed it meanwhile.
                        self._follow(offer, going)
                except (StoreError, BadInput) as error:
                    log.warning("the offer %r keeps its price: %s", offer.id, error)

    def _going(self, gpu: Gpu) -> Steps[Going]:
        """Among other sellers who are paid in the same money, and are not blocked."""
        ignored = {self._identity.key, *self._standings.blocked}

        def counts(ask: Ask) -> bool:
            is_payable = self._hub.key in ask.hubs if self._hub else not ask.hubs
            return is_payable and is_on_sale(ask) and ask.seller not in ignored

        yield from self._book.sweep(self._clock.now_ms())
        return (yield from Going.of(gpu, self._book, self._book.seniority().rank, counts))

    def _follow(self, offer: Offer, going: Going) -> None:
        rules, rate = self._listings.rules(offer.id), rate_per_card(offer, None)
        if rules.floor is None or rate is None:
            return
        now_ms = self._clock.now_ms()
        floor = rules.floor if rules.is_floor_typed else yielding_floor(rate, rules.floor, going)
        tether = self._tether(offer.id, rate).at(rate, now_ms)
        new = next_rate(rate, floor, going)
        if going.is_led_by_known and new != rate:
            tether = Tether(new, new, now_ms)
        new = max(floor, tether.hold(new))
        if self._tethers.get(offer.id, [])[2:] != [*tether]:  # So its owner is told at most once a day.
            self.held.pop(offer.id, None)
        if new == rate and going.anchor and _is_far(rate, max(going.anchor, floor * rules.is_floor_typed)):
            self.held[offer.id] = (rate, going.anchor)
        self._keep(offer.id, tether, rate, new)
        if new != rate:
            self._listings.reprice(offer.id, new)

    def _tether(self, offer_id: str, rate: int) -> Tether:
        """At a rate that this node did not set, the owner has priced the offer anew."""
        kept = self._tethers.get(offer_id)
        return Tether(*kept[2:]) if kept and rate in kept[:2] else Tether(rate, rate, self._clock.now_ms())

    def _keep(self, offer_id: str, tether: Tether, rate: int, new: int) -> None:
        """With both rates, since a crash may come between this and the new price."""
        if self._tethers.get(offer_id) != (kept := [rate, new, *tether]):
            listed = {offer.id for offer in self._listings.listed()}
            tethers = {key: each for key, each in self._tethers.items() if key in listed} | {offer_id: kept}
            self._store.notes.put("tethers", tethers)
            self._tethers = tethers


def _is_far(rate: int, wanted: int) -> bool:
    return 2 * max(rate, wanted) >= 3 * min(rate, wanted)


def _floor(order: PriceOrder, cards: Sequence[Card]) -> tuple[int | None, str]:
    """The higher of the two that the owner may give, and where it comes from."""
    floors = [] if order.floor is None else [(order.floor, f"your floor of {short_usd(order.floor)}")]
    if order.electricity is not None:
        if all(card.power_limit_w for card in cards):
            power_w = max(card.power_limit_w or 0 for card in cards)
            power_w = min(power_w, order.cap_w or power_w)
            cost = electricity_rate(order.electricity, power_w)
            floors.append(
                (cost, f"{short_usd(cost)}, the cost of {power_w} W at {short_usd(order.electricity)} a kWh")
            )
        elif not floors:
            raise BadInput(f"the {cards[0].name} does not report its power limit. Give --floor USD instead.")
    return max(floors) if floors else (None, "")
