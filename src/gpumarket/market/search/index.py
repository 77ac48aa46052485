"""The book's index: the cheapest asks that match, without looking at the others.

Bitmaps narrow the asks down to candidates, which are then taken from the lowest price upward. For the usual
request the bitmaps are exact. Where they can only narrow, the rules of `matching` have the last word.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import lru_cache, partial, reduce
from operator import and_, attrgetter
from typing import Any, NamedTuple

from pyroaring import BitMap

from gpumarket.market.ask import Ask, AskKey
from gpumarket.market.offers.gpu import Gpu
from gpumarket.market.offers.offer import Offer
from gpumarket.market.offers.pricing import Size
from gpumarket.market.offers.resources import disk_gb, supplied
from gpumarket.market.search.affinity import VERSION_KEYS, Affinity, as_number
from gpumarket.market.search.facets import Facet, NumberFacet
from gpumarket.market.search.ladder import Ladder
from gpumarket.market.search.matching import card_rules, match
from gpumarket.market.search.request import Request

_COUNTS = 8  # Each count up to this has its own ladder. Above it, the last one's prices are still a floor.


class Match(NamedTuple):
    rate: int
    size: Size
    ask: Ask
    offer: Offer


ORDER = attrgetter("rate", "ask.key")


class _Shares:
    """Each seller's best few matches so far, in one search."""

    __slots__ = ("_best", "_most", "_worst")

    def __init__(self, most: int) -> None:
        self._most = most
        self._best: dict[str, list[Match]] = {}
        self._worst: dict[str, tuple[int, AskKey]] = {}  # Of the sellers that have their share.

    def shuts_out(self, floor: int, key: AskKey) -> bool:
        return key[0] in self._worst and (floor, key) > self._worst[key[0]]

    def add(self, new: Match) -> Match | None:
        """The match that no longer fits in its seller's share, if any."""
        own = self._best.setdefault(new.ask.seller, [])
        insort(own, new, key=ORDER)
        ousted = own.pop() if len(own) > self._most else None
        if len(own) == self._most:
            self._worst[new.ask.seller] = ORDER(own[-1])
        return ousted


class Index:
    def __init__(self) -> None:
        self._slot_of: dict[AskKey, int] = {}
        self._slots_of: dict[str, tuple[int, ...]] = {}  # By seller.
        self._asks: dict[int, tuple[Ask, Offer]] = {}
        self._spare: list[int] = []  # Slots are used again, which keeps the bitmaps dense.
        self._ladders: dict[int, Ladder] = {}  # By count, from when that is first asked for.
        self._words: dict[str, Facet] = {}  # By label. The offer's own fields are under names in capitals.
        self._numbers: dict[str, NumberFacet] = {}

    def put(self, key: AskKey, ask: Ask | None) -> None:
        """`ask` is None, or one that is on sale."""
        slot = self._slot_of.get(key)
        if slot is not None:
            old, offer = self._asks[slot]
            if ask and ask.offer is offer and ask.free == old.free:  # A refresh.
                self._asks[slot] = (ask, offer)
                return
            self._remove(key, slot)
        if ask and ask.offer:
            self._add(ask, ask.offer)

    def best(
        self,
        request: Request,
        limit: int | None,
        skip: Callable[[Ask], bool] | None,
        per_seller: int | None,
        sellers: Iterable[str] | None,
    ) -> list[Match]:
        ladder = self._ladder(min(request.count, _COUNTS))
        if not ladder.slots:
            return []
        sets, is_exact = self._narrow(request)
        if sellers is not None:
            sets.append(BitMap([slot for seller in sellers for slot in self._slots_of.get(seller, ())]))
        candidates = reduce(and_, sorted(sets, key=len)) if sets else ladder.slots
        max_rate = float("inf") if request.max_rate is None else request.max_rate
        may_take_more_cards = bool(request.vcpu or request.ram_mb)  # Where job terms give those by the card.
        found: list[Match] = []
        shares = _Shares(per_seller) if per_seller else None
        is_ordered = True  # So long as every rate has been its rung's floor.
        for rungs in ladder.climb(candidates):
            for floor, key, slot, size in rungs:
                if floor > max_rate or (len(found) == limit and (floor, key) > ORDER(found[-1])):
                    return found
                if shares and shares.shuts_out(floor, key):
                    continue
                ask, offer = self._asks[slot]
                if skip and skip(ask):
                    continue
                if size and is_exact and is_ordered and not (may_take_more_cards and offer.jobs):
                    found.append(Match(floor, size, ask, offer))
                    if len(found) == limit:
                        return found
                    if shares:
                        shares.add(found[-1])
                elif quote := match(offer, ask.free, request):
                    is_ordered, new = False, Match(quote.rate or 0, quote.size, ask, offer)
                    insort(found, new, key=ORDER)
                    if shares and (ousted := shares.add(new)) and ORDER(ousted) <= ORDER(found[-1]):
                        del found[bisect_left(found, ORDER(ousted), key=ORDER)]
                    del found[limit or len(found) :]
        return found

    def _ladder(self, count: int) -> Ladder:
        if count not in self._ladders:
            self._ladders[count] = Ladder()
            for slot, (ask, offer) in self._asks.items():
                _add_rung(self._ladders[count], count, slot, ask, offer)
        return self._ladders[count]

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
            sets.append(self._words["GPU"].where(on_card, partial(_card_test, request)))
        disk = "JOB_DISK" if request.jobs else "DISK"
        for name, least in (("VCPU", request.vcpu), ("RAM", request.ram_mb), (disk, request.disk_gb)):
            if least is not None:
                sets.append(self._numbers[name].where(">=", least) if name in self._numbers else BitMap())
        for affinity in request.affinities:
            passing, is_sure = self._passing(affinity)
            sets.append(passing)
            is_exact &= is_sure
        return sets, is_exact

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

    def _add(self, ask: Ask, offer: Offer) -> None:
        slot = self._slot_of[ask.key] = self._spare.pop() if self._spare else len(self._asks)
        self._slots_of[ask.seller] = (*self._slots_of.get(ask.seller, ()), slot)
        self._asks[slot] = (ask, offer)
        for count, ladder in self._ladders.items():
            _add_rung(ladder, count, slot, ask, offer)
        for facets, name, value in self._attributes(ask, offer):
            if name not in facets:
                facets[name] = Facet() if facets is self._words else NumberFacet()
            facets[name].add(value, slot)

    def _remove(self, key: AskKey, slot: int) -> None:
        for facets, name, value in self._attributes(*self._asks[slot]):
            facets[name].remove(value, slot)
            if not facets[name]:
                del facets[name]
        for ladder in self._ladders.values():
            ladder.discard(slot)
        del self._slot_of[key], self._asks[slot]
        if len(slots := self._slots_of.pop(key[0])) > 1:
            at = slots.index(slot)
            self._slots_of[key[0]] = slots[:at] + slots[at + 1 :]
        self._spare.append(slot)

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


def _add_rung(ladder: Ladder, count: int, slot: int, ask: Ask, offer: Offer) -> None:
    pricing = offer.pricing
    if count <= ask.free.cards and (size := pricing.size_for(count)) and size.cards <= ask.free.cards:
        _, vcpu, ram = pricing.steps
        is_fixed = not (vcpu or ram)
        if is_fixed and not size.fits_in(ask.free):  # It would be tried by every search, and match none.
            return
        floor = pricing.rate(size) or 0 if is_fixed else pricing.floor(size.cards)
        ladder.add((floor, ask.key, slot, size if is_fixed else None))


@lru_cache(1024)
def _kind(gpu: Gpu) -> Gpu:
    """Without the spelling and the versions, which would split one kind of card into many."""
    return Gpu("", gpu.card, gpu.vram_mb, gpu.interconnect, gpu.access, None, None)


def _card_test(request: Request) -> Callable[[Gpu], bool]:
    tests = [holds for _, _, holds in card_rules(request)]
    return lambda gpu: all(holds(gpu) for holds in tests)
