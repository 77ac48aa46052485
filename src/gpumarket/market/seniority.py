"""How much history each seller has with this node, and a median that sellers without any cannot take over.

Keys are free, and so are leases between two keys of one owner. So only what this node saw for itself counts.
"""

from bisect import bisect_left, bisect_right
from collections import OrderedDict
from collections.abc import Callable, Sequence, Set
from enum import IntEnum

from gpumarket.market.steps import ASKS_AT_ONCE
from gpumarket.records.units import HOUR_MS

SETTLED_AFTER_MS = HOUR_MS
FIRST_SIGHT_MS = 60_000  # A node that has just come cannot tell the old keys from the new.
QUORUM = 3  # The fewest sellers among whom no single one decides a median.


class Rank(IntEnum):
    FRESH = 0
    SETTLED = 1  # It has been in the book for a while, which costs only time.
    KNOWN = 2  # This node has paid it, its owner has named it, or it was invited.


ByRank = Sequence[list[int]]  # For each rank its sellers' rates, in order.


class Seniority:
    """Owns the rank of every seller in a book. Ranks change only in `review`, which tells `watcher` of each."""

    def __init__(self, known: Callable[[], Set[str]] = frozenset, *, is_private: bool = False) -> None:
        self._read_known = known
        self._is_private = is_private
        self._first_sight_until_ms = 0
        self.known: Set[str] = frozenset()
        self.settled: set[str] = set()
        self.fresh: OrderedDict[str, int] = OrderedDict()  # And since when.
        self.watcher: Callable[[str, Rank], None] = lambda *_: None

    def rank(self, seller: str) -> Rank:
        if self._is_private or seller in self.known:
            return Rank.KNOWN
        return Rank.SETTLED if seller in self.settled else Rank.FRESH

    def is_fresh(self, seller: str) -> bool:
        return self.rank(seller) is Rank.FRESH

    def arrive(self, seller: str, steady_ms: int) -> None:
        if len(self.settled) + len(self.fresh) < QUORUM:
            self._first_sight_until_ms = steady_ms + FIRST_SIGHT_MS
        if self._is_private or steady_ms < self._first_sight_until_ms:
            self.settled.add(seller)
        else:
            self.fresh[seller] = steady_ms

    def leave(self, seller: str) -> None:
        self.settled.discard(seller)
        self.fresh.pop(seller, None)

    def review(self, steady_ms: int) -> bool:
        """True if so many have come of age that some are left for the next review."""
        known, aged = frozenset(self._read_known()), list[str]()
        while (
            len(aged) < ASKS_AT_ONCE
            and self.fresh
            and next(iter(self.fresh.values())) + SETTLED_AFTER_MS <= steady_ms
        ):
            aged.append(self.fresh.popitem(last=False)[0])
        before = {seller: self.rank(seller) for seller in (*aged, *(known ^ self.known))}
        self.known = known
        self.settled.update(aged)
        for seller, old in before.items():
            if (new := self.rank(seller)) != old:
                self.watcher(seller, new)
        return len(aged) == ASKS_AT_ONCE


def leading_rank(rates: ByRank) -> Rank:
    """The highest that has a quorum, together with those above it."""
    return next((rank for rank in reversed(Rank) if count(rates[rank:]) >= QUORUM), Rank.FRESH)


def count(rates: ByRank) -> int:
    return sum(map(len, rates))


def medians(rates: ByRank) -> tuple[int, int]:
    """The lower and the upper, of at least one rate. Those below the leading rank have at most a third of the
    weight together, so that the median stays among the rates of those who lead."""
    lead = leading_rank(rates)
    leaders, others = count(rates[lead:]), count(rates[:lead])
    of_leader, of_other = (2 * others, leaders) if 2 * others > leaders else (1, 1)
    total = leaders * of_leader + others * of_other
    weighted = [(own, of_leader if rank >= lead else of_other) for rank, own in enumerate(rates) if own]

    def twice_the_weight_to(rate: int) -> int:
        return 2 * sum(weight * bisect_right(own, rate) for own, weight in weighted)

    def first_with(least: int) -> int:
        found = ((own, bisect_left(own, least, key=twice_the_weight_to)) for own, _ in weighted)
        return min(own[at] for own, at in found if at < len(own))

    return first_with(total), first_with(total + 1)
