"""The book's index: the cheapest asks that match, without looking at the others.

Bitmaps narrow the asks down to candidates, which are then taken from the lowest price step upward. They may
let too much through but never too little, and the rules of `matching` have the last word.
"""

import heapq
from bisect import insort
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import NamedTuple

from pyroaring import BitMap

from gpumarket.market.affinity import VERSION_KEYS, Affinity, as_number
from gpumarket.market.ask import Ask, AskKey
from gpumarket.market.facets import Facet, step_of
from gpumarket.market.gpu import Gpu
from gpumarket.market.matching import Candidate, Quote, card_rules, other_rules, quote
from gpumarket.market.offer import Offer
from gpumarket.market.pricing import Size
from gpumarket.market.request import Request

_COUNTS = 8  # Each count up to this has its own prices. Above it, these are still a floor.
_FEW = 128  # Candidates that are quicker to sort than to find by their price steps.
_WIDE = 12  # Uniting more sets than this pays only if it rules out most asks.


class Match(NamedTuple):
    rate: int
    size: Size
    ask: Ask
    offer: Offer


class _Rung(NamedTuple):
    """What one ask offers for one count."""

    floor: int  # No choice of processors and memory costs less.
    key: AskKey
    slot: int
    quote: Quote  # With processors and memory as stated.


class Index:
    def __init__(self) -> None:
        self._slot_of: dict[AskKey, int] = {}
        self._asks: dict[int, tuple[Ask, Offer]] = {}
        self._spare: list[int] = []  # Slots are used again, which keeps the bitmaps dense.
        self._facets: dict[Hashable, Facet] = {}
        self._rungs: list[dict[int, _Rung]] = [{} for _ in range(_COUNTS)]
        self._sellable = [BitMap() for _ in range(_COUNTS)]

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

    def best(self, request: Request, limit: int | None, skip: Callable[[Ask], bool] | None) -> list[Match]:
        level = min(request.count, _COUNTS) - 1
        is_usual = request.count <= _COUNTS and request.vcpu is request.ram_mb is None
        checks = [rule.holds for rule in other_rules(request)]
        found: list[tuple[int, AskKey, Size, Ask, Offer]] = []
        for floor, key, slot, usual in self._cheapest_first(
            self._candidates(request, level), level, request.max_rate
        ):
            if len(found) == limit and (floor, key) > found[-1][:2]:
                break
            ask, offer = self._asks[slot]
            candidate = Candidate(offer, ask.free, usual if is_usual else quote(offer, request))
            for holds in checks:
                if not holds(candidate):
                    break
            else:
                if candidate.quote and not (skip and skip(ask)):
                    insort(found, (candidate.quote.rate or 0, key, candidate.quote.size, ask, offer))
                    del found[limit or len(found) :]
        return [Match(rate, size, ask, offer) for rate, _, size, ask, offer in found]

    def _candidates(self, request: Request, level: int) -> BitMap:
        candidates = self._sellable[level]
        on_card = [holds for _, _, holds in card_rules(request)]
        if on_card:
            rule = (request.models, request.vram_mb, request.access, request.interconnect, request.count > 1)
            sets = self._where("gpu", rule, lambda gpu: all(holds(gpu) for holds in on_card))
            candidates = candidates & BitMap.union(BitMap(), *sets)
        for sets in self._narrowings(request):
            if len(sets) <= _WIDE or (len(candidates) > _FEW and 4 * sum(map(len, sets)) < len(self._asks)):
                candidates = candidates & BitMap.union(BitMap(), *sets)
        return candidates

    def _narrowings(self, request: Request) -> Iterator[list[BitMap]]:
        for name, least in (("vcpu", request.vcpu), ("ram", request.ram_mb), ("disk", request.disk_gb)):
            if least is not None:
                yield self._where(name, step_of(least), step_of(least).__le__)
        for affinity in request.affinities:
            number = as_number(affinity.value)
            step = None if number is None else step_of(float(number))
            yield self._where(("label", affinity.key), affinity, partial(_may_hold, affinity, step))

    def _where(self, name: Hashable, rule: Hashable, holds: Callable[..., bool]) -> list[BitMap]:
        facet = self._facets.get(name)
        return facet.where(rule, holds) if facet else []

    def _cheapest_first(self, candidates: BitMap, level: int, max_rate: int | None) -> Iterator[_Rung]:
        rung_of = self._rungs[level].__getitem__
        if len(candidates) <= _FEW:
            yield from sorted(map(rung_of, candidates))
            return
        last_step = None if max_rate is None else step_of(max_rate)
        for step, slots in self._facets["price", level].in_order():
            if last_step is not None and step > last_step:
                return
            if slots.intersect(candidates):
                heap = list(map(rung_of, slots & candidates))
                heapq.heapify(heap)
                while heap:
                    yield heapq.heappop(heap)

    def _add(self, ask: Ask, offer: Offer) -> None:
        slot = self._slot_of[ask.key] = self._spare.pop() if self._spare else len(self._asks)
        self._asks[slot] = (ask, offer)
        for level in range(_COUNTS):
            size = offer.pricing.size_for(level + 1)
            if size is None or size.cards > ask.free.cards:
                break
            rung = _Rung(
                offer.pricing.floor(size.cards), ask.key, slot, Quote(size, offer.pricing.rate(size))
            )
            self._rungs[level][slot] = rung
            self._sellable[level].add(slot)
        for name, value in self._attributes(slot):
            if name not in self._facets:
                self._facets[name] = Facet()
            self._facets[name].add(value, slot)

    def _remove(self, key: AskKey, slot: int) -> None:
        for name, value in self._attributes(slot):
            self._facets[name].remove(value, slot)
            if not self._facets[name].slots:
                del self._facets[name]
        for rungs, sellable in zip(self._rungs, self._sellable, strict=True):
            if rungs.pop(slot, None):
                sellable.remove(slot)
        del self._slot_of[key], self._asks[slot]
        self._spare.append(slot)

    def _attributes(self, slot: int) -> set[tuple[Hashable, Hashable]]:
        ask, offer = self._asks[slot]
        gpu = offer.gpu
        # Without the spelling and the versions, which would split one kind of card into many.
        kind = Gpu("", gpu.card, gpu.card_vram_mb, gpu.vram_mb, gpu.interconnect, gpu.access, None, None)
        found: set[tuple[Hashable, Hashable]] = {
            ("gpu", kind),
            ("vcpu", step_of(ask.free.vcpu)),
            ("ram", step_of(ask.free.ram_mb)),
            ("disk", step_of(offer.disk_gb or 0)),
        }
        for level, rungs in enumerate(self._rungs):
            if slot in rungs:
                found.add((("price", level), step_of(rungs[slot].floor)))
        for key, values in offer.labels.items():
            for value in values:
                number = None if key in VERSION_KEYS else as_number(value)
                found.add((("label", key), value if number is None else step_of(float(number))))
        return found


def _may_hold(affinity: Affinity, wanted_step: int | None, value: str | int) -> bool:
    """A label that is a number is known here only by its step."""
    if isinstance(value, str):
        return affinity.holds_for(value)
    if wanted_step is None or affinity.op in ("!=", ":in:"):
        return True
    return value == wanted_step or affinity.op[0] == ("<" if value < wanted_step else ">")
