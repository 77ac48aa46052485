"""The slots of the index by what their offers say, and the sets that a request picks from them."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter
from typing import Any

from msgspec import Struct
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

_shape_of = attrgetter(
    "models", "vram_mb", "access", "interconnect", "count", "affinities", "vcpu", "ram_mb", "disk_gb", "jobs"
)


class Sieve(Struct, gc=False):
    """What a request asks, size and price aside. It holds no answer, and its sets stay up to date."""

    kinds: list[Gpu] | None  # Those that it accepts. None if it accepts any, or very many.
    country: str | None  # The one that it asks for, beside its kinds.
    sets: list[BitMap]  # Every match is in all of these,
    cuts: list[Cut]  # and passes these.
    is_exact: bool = True  # Every ask that does, and is of its kinds and country, is a match.
    run: list[Rung] = []  # A list of the ladder that begins with its cheapest matches, if one does.


class Attributes:
    def __init__(self) -> None:
        self._sieves: dict[Hashable, Sieve] = {}  # By the shape of a request.
        self._cards = Facet(self.forget)
        self._kinds: dict[Hashable, list[Gpu]] = {}  # By one model, and what else a request says of the card.
        self._words: dict[str, Facet] = {}  # By label.
        self._numbers: dict[str, NumberFacet] = {}  # The offer's own fields are under names in capitals.

    def add(self, slot: int, offer: Offer, free: Size) -> None:
        if (kind := kind_of(offer.gpu)) not in self._cards:
            self._kinds.clear()
            self.forget()
        self._cards.add(kind, slot)
        for facets, name, value in self._of(offer, free):
            if name not in facets:
                facets[name] = Facet(self.forget) if facets is self._words else NumberFacet(self.forget)
                self.forget()
            facets[name].add(value, slot)

    def remove(self, slot: int, offer: Offer, free: Size) -> None:
        self._cards.remove(kind_of(offer.gpu), slot)
        for facets, name, value in self._of(offer, free):
            facets[name].remove(value, slot)
            if not facets[name]:
                del facets[name]

    def sieve(self, request: Request) -> Sieve:
        return self._sieves.get(shape := _shape_of(request)) or self._new_sieve(request, shape)

    def _new_sieve(self, request: Request, shape: Hashable) -> Sieve:
        if len(self._sieves) >= _MOST_REMEMBERED:
            self.forget()
        sieve, sieves, is_lasting = Sieve(None, None, [], []), self._sieves, True
        if request.models or request.vram_mb or request.access or request.interconnect:
            # Sellers may make up any number of kinds, and only the union is kept up to date as those come.
            if len(self._cards) <= _MOST_REMEMBERED and len(kinds := self._kinds_of(request)) <= _MOST_KINDS:
                sieve.kinds = kinds
            else:
                sieve.sets.append(self.cards(request))
        if request.vcpu:
            self._bound(sieve, "VCPU", ">=", request.vcpu)
        if request.ram_mb:
            self._bound(sieve, "RAM", ">=", request.ram_mb)
        if request.disk_gb:
            self._bound(sieve, "JOB_DISK" if request.jobs else "DISK", ">=", request.disk_gb)
        for rule in request.affinities:
            if (
                rule.key == "country"
                and rule.op == "="
                and rule.value.isalpha()
                and sieve.kinds
                and not sieve.country
            ):
                sieve.country = rule.value
            else:
                is_lasting &= self._apply(sieve, rule)
        if is_lasting and not sieve.cuts:  # A bound that is not round seldom comes twice.
            sieves[shape] = sieve  # Not `self._sieves`, if one of its sets was dropped meanwhile.
        return sieve

    def cards(self, request: Request) -> BitMap:
        rule = (request.models, request.vram_mb, request.access, request.count > 1 and request.interconnect)
        return self._cards.where(rule, _card_test, request)

    def country(self, name: str) -> BitMap:
        words = self._words.get("country")
        return BitMap() if words is None else words.where(name, _equal_test, name)

    def forget(self) -> None:
        self._sieves = {}

    def _kinds_of(self, request: Request) -> list[Gpu]:
        found: list[Gpu] = []
        rest = (request.vram_mb, request.access, request.count > 1 and request.interconnect)
        for model in request.models or (None,):
            if (kinds := self._kinds.get((model, rest))) is None:
                if len(self._kinds) >= _MOST_REMEMBERED:
                    self._kinds.clear()
                holds = _card_test(replace(request, models=(model,) if model else ()))
                kinds = self._kinds[model, rest] = [*filter(holds, self._cards)]
            found = [*dict.fromkeys(found + kinds)] if found else kinds
        return found

    def _apply(self, sieve: Sieve, rule: Affinity) -> bool:
        """False if it adds a set that is not kept up to date."""
        words, numbers = self._words.get(rule.key), self._numbers.get(rule.key)
        if rule.op == "!=":  # It has to hold for every value of a label that has several.
            sieve.is_exact = False
        if numbers is None:
            sieve.sets.append(BitMap() if words is None else words.where(rule, _label_test, rule))
            return True
        if (bound := as_number(rule.value)) is None or rule.op in ("!=", ":in:"):
            sieve.sets.append(numbers.all())
            sieve.is_exact = False
        else:
            self._bound(sieve, rule.key, rule.op, bound)
        if words is not None:
            sieve.sets[-1] = sieve.sets[-1] | words.where(rule, _label_test, rule)
        return words is None

    def _bound(self, sieve: Sieve, name: str, op: str, bound: Number) -> None:
        if (numbers := self._numbers.get(name)) is None:
            return sieve.sets.append(BitMap())
        passing, cut = numbers.where(op, bound)
        if cut:
            sieve.cuts.append(cut)
        return sieve.sets.append(passing)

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


def _card_test(request: Request) -> Callable[[Gpu], bool]:
    tests = [holds for _, _, holds in card_rules(request)]
    return lambda gpu: all(holds(gpu) for holds in tests)


def _label_test(rule: Affinity) -> Callable[[str], bool]:
    return rule.holds_for


def _equal_test(value: str) -> Callable[[str], bool]:
    return value.__eq__
