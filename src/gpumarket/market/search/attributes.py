"""The slots of the index by what their offers say, and the sets that a request picks from them."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import lru_cache
from typing import Any

from pyroaring import BitMap

from gpumarket.market.offers.gpu import Gpu
from gpumarket.market.offers.offer import Offer
from gpumarket.market.offers.pricing import Size
from gpumarket.market.offers.resources import disk_gb, supplied
from gpumarket.market.search.affinity import VERSION_KEYS, Affinity, as_number
from gpumarket.market.search.facets import Cut, Facet, Number, NumberFacet
from gpumarket.market.search.ladder import Rung
from gpumarket.market.search.matching import card_rules
from gpumarket.market.search.request import Request

_MOST_KINDS = 64  # Whose runs one search merges.
_MOST_REMEMBERED = 1024


class Sieve:
    """Every match is in all its sets and passes all its cuts. If it is exact, nothing else with a size does."""

    __slots__ = ("cuts", "is_exact", "sets")

    def __init__(self) -> None:
        self.sets: list[BitMap] = []
        self.cuts: list[Cut] = []
        self.is_exact = True

    def share(self, slots: int) -> float:
        """Of all slots that would pass, if the sets had nothing to do with each other."""
        share = 1.0
        for passing in self.sets:
            share *= len(passing) / (slots or 1)
        return share

    def sift(self, rungs: list[Rung]) -> list[Rung]:
        for passing in self.sets:
            rungs = [rung for rung in rungs if rung[2] in passing]
        return self.cut(rungs)

    def cut(self, rungs: list[Rung]) -> list[Rung]:
        for numbers, holds, bound in self.cuts:
            rungs = [rung for rung in rungs if rung[2] not in numbers or holds(numbers[rung[2]], bound)]
        return rungs


class Attributes:
    def __init__(self) -> None:
        self._cards = Facet()
        self._kinds: dict[Hashable, list[Gpu] | None] = {}  # By what a request says of the card.
        self._words: dict[str, Facet] = {}  # By label.
        self._numbers: dict[str, NumberFacet] = {}  # The offer's own fields are under names in capitals.
        self._uneven = 0  # Asks that supply less at some size than with all that is free.

    def add(self, slot: int, offer: Offer, free: Size) -> None:
        if (kind := kind_of(offer.gpu)) not in self._cards:
            self._kinds.clear()
        self._cards.add(kind, slot)
        self._uneven += _is_uneven(offer, free)
        for facets, name, value in self._of(offer, free):
            if name not in facets:
                facets[name] = Facet() if facets is self._words else NumberFacet()
            facets[name].add(value, slot)

    def remove(self, slot: int, offer: Offer, free: Size) -> None:
        self._cards.remove(kind_of(offer.gpu), slot)
        self._uneven -= _is_uneven(offer, free)
        for facets, name, value in self._of(offer, free):
            facets[name].remove(value, slot)
            if not facets[name]:
                del facets[name]

    def kinds(self, request: Request) -> list[Gpu] | None:
        """Those that it accepts. None if it says nothing of the card, or they are very many."""
        on_card = _on_card(request)
        try:
            return self._kinds[on_card]
        except KeyError:
            if len(self._kinds) >= _MOST_REMEMBERED:
                self._kinds.clear()
        kinds = [*filter(_card_test(request), self._cards)] if any(on_card) else None
        self._kinds[on_card] = kinds if kinds is not None and len(kinds) <= _MOST_KINDS else None
        return self._kinds[on_card]

    def sieve(self, request: Request, rules: Iterable[Affinity]) -> Sieve:
        """For these of its rules, and all else that it asks but the card."""
        sieve = Sieve()
        if request.vcpu:
            self._bound(sieve, "VCPU", ">=", request.vcpu)
        if request.ram_mb:
            self._bound(sieve, "RAM", ">=", request.ram_mb)
        sieve.is_exact = not (sieve.sets and self._uneven)
        if request.disk_gb:
            self._bound(sieve, "JOB_DISK" if request.jobs else "DISK", ">=", request.disk_gb)
        for rule in rules:
            self._apply(sieve, rule)
        return sieve

    def narrow(self, sieve: Sieve, request: Request, country: str | None) -> None:
        """By what `sieve` left out."""
        if any(on_card := _on_card(request)):
            sieve.sets.append(self._cards.where(on_card, _card_test, request))
        if country:
            self._apply(sieve, Affinity("country", "=", country))

    def _apply(self, sieve: Sieve, rule: Affinity) -> None:
        words, numbers = self._words.get(rule.key), self._numbers.get(rule.key)
        if rule.op == "!=":  # It has to hold for every value of a label that has several.
            sieve.is_exact = False
        if numbers is None:
            sieve.sets.append(BitMap() if words is None else words.where(rule, _label_test, rule))
            return
        if (bound := as_number(rule.value)) is None or rule.op in ("!=", ":in:"):
            sieve.sets.append(numbers.all())
            sieve.is_exact = False
        else:
            self._bound(sieve, rule.key, rule.op, bound)
        if words is not None:
            sieve.sets[-1] = sieve.sets[-1] | words.where(rule, _label_test, rule)

    def _bound(self, sieve: Sieve, name: str, op: str, bound: Number) -> None:
        passing, cut = self._numbers[name].where(op, bound) if name in self._numbers else (BitMap(), None)
        sieve.sets.append(passing)
        if cut:
            sieve.cuts.append(cut)

    def _of(self, offer: Offer, free: Size) -> Iterator[tuple[dict[str, Any], str, Hashable]]:
        most = supplied(offer, free)
        for name, amount in (
            ("VCPU", most.vcpu),
            ("RAM", most.ram_mb),
            ("DISK", disk_gb(offer, for_jobs=False)),
            ("JOB_DISK", disk_gb(offer, for_jobs=True)),
        ):
            if amount:
                yield self._numbers, name, amount
        for key, values in offer.labels.items():
            if len(values) > 1:
                yield from ((self._words, key, value) for value in dict.fromkeys(values))
            elif key not in VERSION_KEYS and (number := as_number(values[0])) is not None:
                yield self._numbers, key, number
            else:
                yield self._words, key, values[0]


@lru_cache(4096)
def kind_of(gpu: Gpu) -> Gpu:
    """Without the spelling and the versions, which would split one kind of card into many."""
    return _one_copy(Gpu("", gpu.card, gpu.vram_mb, gpu.interconnect, gpu.access, None, None))


@lru_cache(4096)
def _one_copy(kind: Gpu) -> Gpu:
    return kind


def _is_uneven(offer: Offer, free: Size) -> bool:
    pricing = offer.pricing
    return (offer.jobs is not None and free.cards > 1) or free[1:] != (pricing.vcpu, pricing.ram_mb)


def _on_card(request: Request) -> tuple[object, ...]:
    return request.models, request.vram_mb, request.access, request.count > 1 and request.interconnect


def _card_test(request: Request) -> Callable[[Gpu], bool]:
    tests = [holds for _, _, holds in card_rules(request)]
    return lambda gpu: all(holds(gpu) for holds in tests)


def _label_test(rule: Affinity) -> Callable[[str], bool]:
    return rule.holds_for
