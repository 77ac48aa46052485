"""The book's index: the cheapest asks that match, without looking at the others.

Bitmaps narrow the asks down to candidates, which are then taken from the lowest price upward. For the usual
request the bitmaps are exact. Where they can only narrow, the rules of `matching` have the last word.
"""

import heapq
from collections.abc import Callable, Collection, Hashable, Iterator
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any

from msgspec import Struct
from pyroaring import BitMap

from gpumarket.market.ask import Ask, AskKey
from gpumarket.market.offers.card_table import SIZES_GB
from gpumarket.market.offers.gpu import Gpu
from gpumarket.market.offers.names import parse_name
from gpumarket.market.offers.offer import Offer
from gpumarket.market.offers.pricing import Size
from gpumarket.market.offers.resources import disk_gb, supplied
from gpumarket.market.search.affinity import VERSION_KEYS, Affinity, as_number
from gpumarket.market.search.backlog import Backlog
from gpumarket.market.search.facets import Facet, NumberFacet
from gpumarket.market.search.ladder import Ladder, Rung
from gpumarket.market.search.matching import Quote, card_rules, matcher
from gpumarket.market.search.request import Request
from gpumarket.market.steps import ASKS_AT_ONCE, Steps

_COUNTS = 8  # Each count up to this has its own ladder. Above it, the last one's prices are still a floor.
_CHIPS = {name.split()[0] for names in SIZES_GB.values() for name in names}  # Others' number has no bound.
_NO_SLOT = 2**32

Skip = Callable[[Ask], bool]


class Match(Struct, frozen=True, gc=False):
    rate: int
    size: Size
    ask: Ask
    offer: Offer


ORDER = attrgetter("rate", "ask.key")


class Index:
    """Holds keys and no asks, so a refresh costs it nothing. `current` gives the ask of a key."""

    def __init__(self, unseen: dict[AskKey, Ask | None], current: Callable[[AskKey], Ask | None]) -> None:
        self.backlog = Backlog(unseen, current, self._replace)
        self._current = current
        self._keys: list[AskKey] = []  # By slot.
        self._slots_of: dict[str, tuple[int, ...]] = {}  # By seller.
        self._spare: list[int] = []  # Slots are used again, which keeps the bitmaps dense.
        self._ladders = [Ladder() for _ in range(_COUNTS)]
        self._words: dict[str, Facet] = {}  # By label. The offer's own fields are under names in capitals.
        self._numbers: dict[str, NumberFacet] = {}

    def search(
        self,
        request: Request,
        limit: int | None,
        skip: Skip | None,
        per_seller: int | None,
        sellers: Collection[str] | None,
    ) -> Steps[list[Match]]:
        """An ask that changes between two steps comes as it was, as it is, or not at all. All others are exact."""
        if waiting := self.backlog.waiting:
            yield from self.backlog.catch_up()
        current, max_rate, ladder = (
            self._current,
            request.max_rate,
            self._ladders[min(request.count, _COUNTS) - 1],
        )
        needs = Size(0, request.vcpu or 0, request.ram_mb or 0) if request.vcpu or request.ram_mb else None
        if sellers is not None and len(sellers) > ASKS_AT_ONCE:
            skip, sellers = partial(_is_out, sellers, skip), None
        found = _Found(limit, per_seller)
        matches, after = found.matches, None
        match: Callable[[Offer, Size], Quote | None] | None = None
        while True:
            sets, is_exact = self._narrow(request)
            if sellers is not None:
                sets.append(BitMap([slot for seller in sellers for slot in self._slots_of.get(seller, ())]))
            left = ASKS_AT_ONCE
            for rung in ladder.climb(sets, _chips(request.models) if sellers is None else (), after):
                if max_rate is not None and rung.floor > max_rate:
                    return found.all()
                if found.dearer and found.release(rung):
                    return matches
                ask = None if waiting and rung.key in waiting else current(rung.key)
                if ask and (offer := ask.offer) and not (skip and skip(ask)):
                    size = rung.size
                    if not (size and is_exact) or (needs and not needs.fits_in(supplied(offer, size))):
                        match = matcher(request) if match is None else match
                        if quote := match(offer, ask.free):
                            found.hold(Match(quote.rate or 0, quote.size, ask, offer))
                    elif found.take(Match(rung.floor, size, ask, offer)):
                        return matches
                if not (left := left - 1):
                    break
            else:
                return found.all()
            after = Rung(rung.floor, rung.key, _NO_SLOT, None)
            yield

    def _narrow(self, request: Request) -> tuple[list[BitMap], bool]:
        """Sets that every match is in, and whether being in all of them is enough, size and price aside."""
        sets, is_exact = [], request.count <= _COUNTS
        on_card = (
            request.models,
            request.vram_mb,
            request.access,
            request.count > 1 and request.interconnect,
        )
        if any(on_card):
            cards = self._words.get("GPU")
            sets.append(cards.where(on_card, partial(_card_test, request)) if cards else BitMap())
        if request.vcpu:
            sets.append(self._at_least("VCPU", request.vcpu))
        if request.ram_mb:
            sets.append(self._at_least("RAM", request.ram_mb))
        if request.disk_gb:
            sets.append(self._at_least("JOB_DISK" if request.jobs else "DISK", request.disk_gb))
        for affinity in request.affinities:
            passing, is_sure = self._passing(affinity)
            sets.append(passing)
            is_exact &= is_sure
        return sets, is_exact

    def _at_least(self, name: str, least: int) -> BitMap:
        return self._numbers[name].where(">=", least) if name in self._numbers else BitMap()

    def _passing(self, affinity: Affinity) -> tuple[BitMap, bool]:
        words, numbers = self._words.get(affinity.key), self._numbers.get(affinity.key)
        passing = words.where(affinity, lambda: affinity.holds_for) if words else BitMap()
        is_sure = affinity.op != "!="  # It has to hold for every value of a label that has several.
        if numbers:
            bound = as_number(affinity.value)
            if bound is None or affinity.op in ("!=", ":in:"):
                return passing | numbers.all(), False
            by_number = numbers.where(affinity.op, bound)
            passing = passing | by_number if passing else by_number
        return passing, is_sure

    def _replace(self, old: Ask | None, new: Ask | None) -> None:
        if old and old.offer and old.free.cards and not old.offer.hidden:
            self._remove(old, old.offer)
        if new and new.offer and new.free.cards and not new.offer.hidden:
            self._add(new, new.offer)

    def _add(self, ask: Ask, offer: Offer) -> None:
        slot = self._spare.pop() if self._spare else len(self._keys)
        self._keys[slot : slot + 1] = [ask.key]
        self._slots_of[ask.seller] = (*self._slots_of.get(ask.seller, ()), slot)
        for count, ladder in enumerate(self._ladders[: ask.free.cards], 1):
            if rung := _rung(count, slot, ask, offer):
                ladder.add(rung, _chip(offer))
        for facets, name, value in self._attributes(ask, offer):
            if name not in facets:
                facets[name] = Facet() if facets is self._words else NumberFacet()
            facets[name].add(value, slot)

    def _remove(self, ask: Ask, offer: Offer) -> None:
        slots = self._slots_of.pop(ask.seller)
        at = [*map(self._keys.__getitem__, slots)].index(ask.key)
        if len(slots) > 1:
            self._slots_of[ask.seller] = slots[:at] + slots[at + 1 :]
        self._spare.append(slot := slots[at])
        for ladder in self._ladders[: ask.free.cards]:
            ladder.discard(slot, _chip(offer))
        for facets, name, value in self._attributes(ask, offer):
            facets[name].remove(value, slot)
            if not facets[name]:
                del facets[name]

    def _attributes(self, ask: Ask, offer: Offer) -> Iterator[tuple[dict[str, Any], str, Hashable]]:
        yield self._words, "GPU", _kind(offer.gpu)
        most = supplied(offer, ask.free)
        for name, amount in (
            ("VCPU", most.vcpu),
            ("RAM", most.ram_mb),
            ("DISK", disk_gb(offer, for_jobs=False)),
            ("JOB_DISK", disk_gb(offer, for_jobs=True)),
        ):
            if amount:
                yield self._numbers, name, amount
        for key, values in offer.labels.items():
            number = as_number(values[0]) if len(values) == 1 and key not in VERSION_KEYS else None
            if number is not None:
                yield self._numbers, key, number
            else:
                yield from ((self._words, key, value) for value in dict.fromkeys(values))


class _Found:
    """The matches of one search so far, in order, with each key once."""

    __slots__ = ("_keys", "_limit", "_per_seller", "_shares", "dearer", "matches")

    def __init__(self, limit: int | None, per_seller: int | None) -> None:
        self._limit = limit
        self._per_seller = per_seller
        self._keys: set[AskKey] = set()
        self._shares: dict[str, int] = {}
        self.matches: list[Match] = []
        self.dearer: list[tuple[int, AskKey, int, Match]] = []  # A heap of those whose turn has not come.

    def take(self, match: Match) -> bool:
        """True when that is enough."""
        if (key := match.ask.key) in self._keys:
            return False
        if self._per_seller:
            if (share := self._shares.get(key[0], 0)) == self._per_seller:
                return False
            self._shares[key[0]] = share + 1
        self._keys.add(key)
        self.matches.append(match)
        return len(self.matches) == self._limit

    def hold(self, match: Match) -> None:
        heapq.heappush(self.dearer, (match.rate, match.ask.key, id(match), match))

    def release(self, rung: Rung | None) -> bool:
        """Takes those that come before this rung, and so before all above it. True when that is enough."""
        while self.dearer and (rung is None or self.dearer[0][:2] < (rung.floor, rung.key)):
            if self.take(heapq.heappop(self.dearer)[-1]):
                return True
        return False

    def all(self) -> list[Match]:
        self.release(None)
        return self.matches


def _is_out(sellers: Collection[str], skip: Skip | None, ask: Ask) -> bool:
    return ask.seller not in sellers or bool(skip and skip(ask))


def _rung(count: int, slot: int, ask: Ask, offer: Offer) -> Rung | None:
    pricing, free = offer.pricing, ask.free
    if (size := pricing.size_for(count)) is None or size.cards > free.cards:
        return None
    if any(pricing.steps[1:]):
        return Rung(pricing.floor(size.cards), ask.key, slot, None)
    if not size.fits_in(free):  # It would be tried by every search, and match none.
        return None
    return Rung(pricing.rate(size) or 0, ask.key, slot, free if size == free else size)


def _chip(offer: Offer) -> str | None:
    return offer.gpu.card.chip if offer.gpu.card.chip in _CHIPS else None


@lru_cache(1024)
def _chips(models: tuple[str, ...]) -> tuple[str, ...]:
    """None at all, unless each model has its own place in a ladder."""
    chips = dict.fromkeys(parse_name(model).chip or "" for model in models)
    return tuple(chips) if chips.keys() <= _CHIPS else ()


@lru_cache(1024)
def _kind(gpu: Gpu) -> Gpu:
    """Without the spelling and the versions, which would split one kind of card into many."""
    return Gpu("", gpu.card, gpu.vram_mb, gpu.interconnect, gpu.access, None, None)


def _card_test(request: Request) -> Callable[[Gpu], bool]:
    tests = [holds for _, _, holds in card_rules(request)]
    return lambda gpu: all(holds(gpu) for holds in tests)
