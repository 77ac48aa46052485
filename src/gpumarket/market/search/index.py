"""The book's index: the cheapest asks that match, without looking at the others.

A request for a card, in one country or in any, reads runs that are in order already. For the others, bitmaps narrow
the asks down to candidates. Where those can only narrow, the rules of `matching` have the last word.
"""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from math import inf
from operator import attrgetter

from msgspec import Struct
from pyroaring import BitMap

from gpumarket.market.ask import Ask, AskKey
from gpumarket.market.offers.offer import Offer
from gpumarket.market.offers.pricing import Size
from gpumarket.market.search.attributes import Attributes, kind_of
from gpumarket.market.search.backlog import Backlog
from gpumarket.market.search.ladder import Held, Ladder, Place, Rung
from gpumarket.market.search.quoting import Quoting
from gpumarket.market.search.request import Request
from gpumarket.market.steps import ASKS_AT_ONCE, Steps

_COUNTS = 8  # Each count up to this has its own ladder. Above it, the last one's prices are still a floor.
_MOST_COUNTRIES = 4  # An offer with more is in the runs of `_SEVERAL` instead.
_SEVERAL = ""
_NO_SLOT = 2**32
_DENSE = 1 / 16  # The least share of asks that pass, for it to be quicker to try them in turn.

Skip = Callable[[Ask], bool]


class Match(Struct, frozen=True, gc=False):
    rate: int
    size: Size
    ask: Ask
    offer: Offer


ORDER = attrgetter("rate", "ask.key")


class Index:
    """Holds the book's entries and no asks, so a refresh costs it nothing."""

    def __init__(self, entries: Mapping[AskKey, Held], current: Callable[[AskKey], Ask | None]) -> None:
        self.backlog = Backlog(dict.fromkeys(entries), current, self._replace)
        self._entries = entries
        self._keys: list[AskKey] = []  # By slot.
        self._slots_of: dict[str, tuple[int, ...]] = {}  # By seller.
        self._spare: list[int] = []  # Slots are used again, which keeps the bitmaps dense.
        self._ladders = [Ladder() for _ in range(_COUNTS)]
        self._attributes = Attributes()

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
        if sellers is not None and len(sellers) > ASKS_AT_ONCE:
            skip, sellers = partial(_is_out, sellers, skip), None
        count, max_rate = request.count, inf if request.max_rate is None else request.max_rate
        ladder = self._ladders[count - 1 if count < _COUNTS else -1]
        found: list[Match] = []
        shares: dict[str, int] = {}
        taken: set[AskKey] | None = None  # Of earlier steps.
        quoting: Quoting | None = None
        after, is_last, left = None, False, ASKS_AT_ONCE
        most = limit if limit and limit < ASKS_AT_ONCE else ASKS_AT_ONCE
        while True:
            rungs: list[Rung] = []
            if quoting is None or not (rungs := quoting.due(after)):
                if is_last:
                    return found
                rungs, after, is_exact = self._next(request, ladder, sellers, after, most)
                if is_last := after is None or after[0] > max_rate:
                    after = None
                if waiting:
                    rungs = [rung for rung in rungs if rung[1] not in waiting]
                if quoting or ladder.ranged or not is_exact or count > _COUNTS:
                    quoting = quoting or Quoting(request)
                    quoting.hold(rungs, is_exact and count <= _COUNTS)
                    rungs = quoting.due(after)
            for rate, key, _, size, held in rungs:
                if rate > max_rate:
                    return found
                ask = held.ask
                assert ask and ask.offer and size
                if (taken and key in taken) or (skip and skip(ask)):
                    continue
                if per_seller:
                    shares[key[0]] = shares.get(key[0], 0) + 1
                    if shares[key[0]] > per_seller:
                        continue
                found.append(Match(rate, size, ask, ask.offer))
                if len(found) == limit:
                    return found
            if is_last and quoting is None:
                return found
            if (left := left - most) <= 0 and len(ladder.rungs) > ASKS_AT_ONCE:
                taken, left = taken or set(), ASKS_AT_ONCE
                taken.update(match.ask.key for match in found[len(taken) :])
                yield
            most = min(4 * most, ASKS_AT_ONCE)

    def _next(
        self,
        request: Request,
        ladder: Ladder,
        sellers: Collection[str] | None,
        after: Place | None,
        most: int,
    ) -> tuple[list[Rung], Place | None, bool]:
        """The next candidates, where to go on unless they are the last, and whether those with a size all match."""
        rules, country = request.affinities, None
        kinds = self._attributes.kinds(request) if sellers is None else None
        if kinds is not None and rules and _SEVERAL not in ladder.runs:
            for rule in rules:
                if rule.key == "country" and rule.op == "=" and rule.value.isalpha():
                    country, rules = rule.value, tuple(filter(rule.__ne__, rules))
                    break
        if kinds is not None and not (rules or request.vcpu or request.ram_mb or request.disk_gb):
            rungs = ladder.of_kinds(kinds, country, after, most)
            return rungs, (*rungs[-1][:2], _NO_SLOT) if len(rungs) == most else None, True
        sieve = self._attributes.sieve(request, rules)
        share = sieve.share(len(self._keys))
        if kinds is not None and after is None and share >= _DENSE:
            rungs = ladder.of_kinds(kinds, country, None, most := min(int(1.5 * most / share), ASKS_AT_ONCE))
            return (
                sieve.sift(rungs),
                (*rungs[-1][:2], _NO_SLOT) if len(rungs) == most else None,
                sieve.is_exact,
            )
        self._attributes.narrow(sieve, request, country)
        if sellers is not None:
            sieve.sets.append(BitMap([slot for seller in sellers for slot in self._slots_of.get(seller, ())]))
        is_dense = not sieve.sets or (kinds is None and share >= _DENSE)
        sieve.sets.sort(key=len)
        rungs = ladder.among(sieve.sets, is_dense, after, most := 2 * most if sieve.cuts else most)
        return sieve.cut(rungs), (*rungs[-1][:2], _NO_SLOT) if len(rungs) == most else None, sieve.is_exact

    def _replace(self, old: Ask | None, new: Ask | None) -> None:
        if old and old.offer and old.free.cards and not old.offer.hidden:
            self._remove(old, old.offer)
        if new and new.offer and new.free.cards and not new.offer.hidden:
            self._add(new, new.offer)

    def _add(self, ask: Ask, offer: Offer) -> None:
        slot = self._spare.pop() if self._spare else len(self._keys)
        self._keys[slot : slot + 1] = [ask.key]
        self._slots_of[ask.seller] = (*self._slots_of.get(ask.seller, ()), slot)
        self._attributes.add(slot, offer, ask.free)
        held, kind, countries = self._entries[ask.key], kind_of(offer.gpu), _countries(offer)
        for count, ladder in enumerate(self._ladders[: ask.free.cards], 1):
            if priced := _floor(count, offer, ask.free):
                ladder.add((priced[0], ask.key, slot, priced[1], held), kind, countries)

    def _remove(self, ask: Ask, offer: Offer) -> None:
        slots = self._slots_of.pop(ask.seller)
        at = [*map(self._keys.__getitem__, slots)].index(ask.key)
        if len(slots) > 1:
            self._slots_of[ask.seller] = slots[:at] + slots[at + 1 :]
        self._spare.append(slot := slots[at])
        self._attributes.remove(slot, offer, ask.free)
        for ladder in self._ladders[: ask.free.cards]:
            ladder.discard(slot, kind_of(offer.gpu), _countries(offer))


def _is_out(sellers: Collection[str], skip: Skip | None, ask: Ask) -> bool:
    return ask.seller not in sellers or bool(skip and skip(ask))


def _floor(count: int, offer: Offer, free: Size) -> tuple[int, Size | None] | None:
    """A rung's rate and size, unless so many cards are not to be had."""
    pricing = offer.pricing
    if (size := pricing.size_for(count)) is None or size.cards > free.cards:
        return None
    if any(pricing.steps[1:]):
        return pricing.floor(size.cards), None
    if not size.fits_in(free):  # It would be tried by every search, and match none.
        return None
    return pricing.rate(size) or 0, free if size == free else size


def _countries(offer: Offer) -> set[str | None]:
    countries = offer.labels.get("country", ())
    return {None, *(countries if len(countries) <= _MOST_COUNTRIES else (_SEVERAL,))}
