"""The book's index: the cheapest asks that match, without looking at the others.

A request for a card, in one country or in any, reads runs that are in order already. For the others, bitmaps narrow
the asks down to candidates. Where those can only narrow, the rules of `matching` have the last word.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from itertools import islice
from operator import attrgetter, itemgetter

from msgspec import Struct
from pyroaring import BitMap

from gpumarket.market.ask import Ask, AskKey
from gpumarket.market.offers.offer import Offer
from gpumarket.market.offers.pricing import Size
from gpumarket.market.offers.resources import supplied
from gpumarket.market.search.attributes import Attributes, Sieve, kind_of
from gpumarket.market.search.backlog import Backlog, Stock
from gpumarket.market.search.ladder import Held, Ladder, Place, Rung
from gpumarket.market.search.quoting import Quoting
from gpumarket.market.search.request import Request
from gpumarket.market.steps import ASKS_AT_ONCE, Steps

_COUNTS = 8  # Each count up to this has its own ladder. Above it, the last one's prices are still a floor.
_MOST_COUNTRIES = 4  # An offer with more is in the runs of `_SEVERAL` instead.
_SEVERAL = ""
_NO_SLOT = 2**32
_SIZE = itemgetter(3)
_DENSE = 1 / 16  # The least share of asks that pass, for it to be quicker to try them in turn.

Skip = Callable[[Ask], bool]


class Match(Struct, frozen=True, gc=False):
    rate: int
    size: Size
    ask: Ask

    @property
    def offer(self) -> Offer:
        assert self.ask.offer
        return self.ask.offer


ORDER = attrgetter("rate", "ask.key")


class Index:
    """Holds the book's entries and no asks, so a refresh costs it nothing."""

    def __init__(self, entries: Mapping[AskKey, Held], current: Callable[[AskKey], Ask | None]) -> None:
        self.backlog = Backlog(entries, current, self._replace)
        self._entries = entries
        self._keys: list[AskKey] = []  # By slot.
        self._slots_of: dict[str, tuple[int, ...]] = {}  # By seller.
        self._spare: list[int] = []  # Slots are used again, which keeps the bitmaps dense.
        self._ladders = [Ladder() for _ in range(_COUNTS)]
        self._attributes = Attributes()

    def at_once(self, request: Request, limit: int, skip: Skip | None) -> list[Match] | None:
        """What `search` would find, if one look settles it, as it does for nearly every request."""
        if self.backlog.waiting or limit > ASKS_AT_ONCE:
            return None
        most, sieve = limit if skip is None else 2 * limit, self._attributes.sieve(request)
        if not (sieve.run or sieve.sets) and request.count <= _COUNTS:
            ladder = self._ladders[request.count - 1]
            if not (ladder.ranged or (sieve.country and _SEVERAL in ladder.runs)):
                sieve.run = ladder.run(sieve.kinds, sieve.country)
        if len(rungs := sieve.run[:most]) == most:
            last: Rung | None = rungs[-1]
        else:
            rungs, last, is_exact = self._next(request, sieve, None, None, most)
            if not is_exact:
                return None
        if request.max_rate is not None and rungs and rungs[-1][0] > request.max_rate:
            rungs, last = rungs[: bisect_left(rungs, (request.max_rate + 1,))], None
        if skip:
            rungs = [*islice((rung for rung in rungs if (each := rung[4].ask) and not skip(each)), limit)]
        if last and len(rungs) < limit:
            return None
        # With no backlog each has its ask, and as they are exact each has its size.
        return [Match(rung[0], rung[3], rung[4].ask) for rung in rungs[:limit]]  # type: ignore[arg-type]

    def search(
        self,
        request: Request,
        limit: int | None,
        skip: Skip | None,
        per_seller: int | None,
        sellers: Collection[str] | None,
    ) -> Steps[list[Match]]:
        """An ask that changes between two steps comes as it was, as it is, or not at all. All others are exact."""
        yield from self.backlog.catch_up()
        if sellers is not None and len(sellers) > ASKS_AT_ONCE:
            skip, sellers = partial(_is_out, sellers, skip), None
        found: dict[AskKey, Match] = {}
        shares = Counter[str]()
        for rungs in self._climb(request, sellers, min(limit or ASKS_AT_ONCE, ASKS_AT_ONCE)):
            if rungs is None:
                yield
            for rate, key, _, size, held in rungs or ():
                ask = held.ask
                assert ask and size
                if request.max_rate is not None and rate > request.max_rate:
                    return [*found.values()]
                if key in found or (per_seller and shares[key[0]] == per_seller) or (skip and skip(ask)):
                    continue
                found[key] = Match(rate, size, ask)
                if per_seller:
                    shares[key[0]] += 1
                if len(found) == limit:
                    return [*found.values()]
        return [*found.values()]

    def _climb(
        self, request: Request, sellers: Collection[str] | None, most: int
    ) -> Iterator[list[Rung] | None]:
        """Matches in order, more and more at a time, each with its own rate and size. None ends a step."""
        quoting: Quoting | None = None
        after: Place | None = None
        left = ASKS_AT_ONCE
        while True:
            rungs, last, is_exact = self._next(request, self._attributes.sieve(request), sellers, after, most)
            if last and request.max_rate is not None and last[0] > request.max_rate:
                last = None
            after = last and (last[0], last[1], _NO_SLOT)
            if quoting or not is_exact:
                quoting = quoting or Quoting(request)
                quoting.hold(rungs, is_exact)
                while len(rungs := quoting.due(after)) == ASKS_AT_ONCE:
                    yield from (rungs, None)
            yield rungs
            if after is None:
                return
            if (left := left - most) <= 0:
                left = ASKS_AT_ONCE
                yield None
            most = min(4 * most, ASKS_AT_ONCE)

    def _next(
        self, request: Request, sieve: Sieve, sellers: Collection[str] | None, after: Place | None, most: int
    ) -> tuple[list[Rung], Rung | None, bool]:
        """The next candidates, the rung after which there may be more, and whether they all match as they are."""
        attributes, count = self._attributes, request.count
        ladder = self._ladders[count - 1 if count < _COUNTS else -1]
        kinds, sets, is_exact = sieve.kinds, sieve.sets, sieve.is_exact and count <= _COUNTS
        if sellers is not None or (sieve.country and _SEVERAL in ladder.runs):
            kinds = None
        share = 1.0  # Of the asks that are in all the sets, if those have nothing to do with each other.
        for passing in sets:
            share *= len(passing) / (len(self._keys) or 1)
        if kinds is not None and (not sets or (after is None and share > _DENSE)):
            most = min(int(1.5 * most / share), ASKS_AT_ONCE) if sets else most
            rungs = looked_at = ladder.of_kinds(kinds, sieve.country, after, most)
            for passing in sets:
                rungs = [rung for rung in rungs if rung[2] in passing]
        else:
            if sieve.kinds is not None:
                sets, share = [attributes.cards(request), *sets], 0
            if sieve.country:
                sets = [attributes.country(sieve.country), *sets]
            if sellers is not None:
                own = BitMap([slot for seller in sellers for slot in self._slots_of.get(seller, ())])
                sets, share = [own, *sets], 0
            most = 3 * most // 2 if sieve.cuts else most
            rungs = looked_at = ladder.among(sets, share > _DENSE, after, most)
        for numbers, holds, bound in sieve.cuts:
            rungs = [rung for rung in rungs if rung[2] not in numbers or holds(numbers[rung[2]], bound)]
        if waiting := self.backlog.waiting:
            rungs = [rung for rung in rungs if rung[1] not in waiting]
        if request.vcpu or request.ram_mb:
            is_exact = is_exact and _supply(rungs, request.vcpu or 0, request.ram_mb or 0)
        if ladder.ranged:
            is_exact = is_exact and all(map(_SIZE, rungs))
        return rungs, looked_at[-1] if len(looked_at) == most else None, is_exact

    def _replace(self, key: AskKey, old: Stock | None, new: Stock | None) -> None:
        if old:
            key = self._remove(key, old.offer, old.free)
        if new:
            self._add(key, new.offer, new.free)

    def _add(self, key: AskKey, offer: Offer, free: Size) -> None:
        slot = self._spare.pop() if self._spare else len(self._keys)
        self._keys[slot : slot + 1] = [key]
        self._slots_of[key[0]] = (*self._slots_of.get(key[0], ()), slot)
        self._attributes.add(slot, offer, free)
        held, kind, countries = self._entries[key], kind_of(offer.gpu), _countries(offer)
        for count, ladder in enumerate(self._ladders[: free.cards], 1):
            if priced := _floor(count, offer, free):
                rate, size = priced
                if (size is None and not ladder.ranged) or (
                    _SEVERAL in countries and _SEVERAL not in ladder.runs
                ):
                    self._attributes.forget()  # No run is a whole answer any more.
                ladder.add((rate, key, slot, size, held), kind, countries)

    def _remove(self, key: AskKey, offer: Offer, free: Size) -> AskKey:
        """Returns the copy of the key that it had, which the book has too."""
        slots = self._slots_of.pop(key[0])
        at = [*map(self._keys.__getitem__, slots)].index(key)
        if len(slots) > 1:
            self._slots_of[key[0]] = slots[:at] + slots[at + 1 :]
        self._spare.append(slot := slots[at])
        self._attributes.remove(slot, offer, free)
        for ladder in self._ladders[: free.cards]:
            ladder.discard(slot, kind_of(offer.gpu), _countries(offer))
        return self._keys[slot]


def _is_out(sellers: Collection[str], skip: Skip | None, ask: Ask) -> bool:
    return ask.seller not in sellers or bool(skip and skip(ask))


def _supply(rungs: list[Rung], vcpu: int, ram_mb: int) -> bool:
    """Whether each size supplies this much. Where job terms give it by the card, that may take more cards."""
    for _, _, _, size, held in rungs:
        if size and held.ask and (offer := held.ask.offer):
            _, has_vcpu, has_ram_mb = size if offer.jobs is None else supplied(offer, size)
            if has_vcpu < vcpu or has_ram_mb < ram_mb:
                return False
    return True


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
