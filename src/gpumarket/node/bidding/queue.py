"""The bids that wait for an ask, in the order in which they are served."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from gpumarket.lease.bid import Bid, Ending
from gpumarket.lease.lease import Lease
from gpumarket.market.ask import Ask, AskKey
from gpumarket.market.book import Book
from gpumarket.market.search.groups import choose_group
from gpumarket.market.search.index import Match
from gpumarket.market.search.matching import Candidate, match, quote, rules
from gpumarket.market.steps import Steps
from gpumarket.node.bidding.link_memory import Misses
from gpumarket.node.buyer.shortlist import Shortlist

_RANK = attrgetter("rank")


class Changed(NamedTuple):
    """An ask that is news, with what is worked out once for all bids."""

    ask: Ask
    least_rate: int
    candidates: dict[tuple[int | None, ...], Candidate]  # By the size that is asked for.


@dataclass(eq=False)
class RestingBid:
    """A bid in the queue, with what its searches have learnt."""

    bid: Bid
    look_ms: float = 0  # On the steady clock: when it searches the book, even if no ask has changed.
    is_trying: bool = False
    waiting: Ending | None = None  # What stands in its way, if that is not just the book.
    awaits_quota: bool = False  # That was why its last try failed.
    tries: int = 0
    failures: dict[str, str] = field(default_factory=dict)  # By seller.
    avoided: set[str] = field(default_factory=set)
    misses: Misses = field(default_factory=Misses)

    def __post_init__(self) -> None:
        self.look_anew()

    def look_anew(self) -> None:
        """Its bid has changed."""
        self.look_ms = 0
        self.rank = self.bid.rank
        self.request = self.bid.request
        self.is_large = self.request.count > 1 or self.bid.wanted > 1
        self.too_dear = float("inf") if self.request.max_rate is None else self.request.max_rate + 1
        # Less while it is short of money, since only a cheaper ask can help.
        self.wakes_below = self.too_dear
        self._size = (self.request.count, self.request.vcpu, self.request.ram_mb)
        self._rules = [rule.holds for rule in rules(self.request)]

    def fits(self, changed: Changed) -> bool:
        ask, least_rate, candidates = changed
        if least_rate >= self.wakes_below or ask.offer is None:
            return False
        if (candidate := candidates.get(self._size)) is None:
            candidate = candidates[self._size] = Candidate(
                ask.offer, ask.free, quote(ask.offer, self.request)
            )
        rate = candidate.quote and candidate.quote.rate
        return (rate or 0) < self.wakes_below and all(holds(candidate) for holds in self._rules)


class BidQueue:
    """Keeps resting bids sorted by priority, then price, then age."""

    def __init__(self) -> None:
        self._ordered: list[RestingBid] = []
        self._by_id: dict[str, RestingBid] = {}

    def __len__(self) -> int:
        return len(self._ordered)

    def __iter__(self) -> Iterator[RestingBid]:
        return iter(self._ordered.copy())

    def get(self, bid_id: str) -> RestingBid | None:
        return self._by_id.get(bid_id)

    def place_of(self, bid_id: str) -> int | None:
        resting = self._by_id.get(bid_id)
        return bisect_left(self._ordered, resting.rank, key=_RANK) if resting else None

    def put(self, bid: Bid) -> None:
        """It leaves if it no longer rests."""
        if old := self._by_id.pop(bid.id, None):
            del self._ordered[bisect_left(self._ordered, old.rank, key=_RANK)]
        if bid.is_resting:
            new = self._by_id[bid.id] = old or RestingBid(bid)
            if old:
                old.bid = bid
                old.look_anew()
            insort(self._ordered, new, key=_RANK)


class Earmarks:
    """The asks and the quotas that large bids are waiting for. Bids behind them in the queue leave those alone.

    A bid earmarks only what it would get if this node's own leases ended. Against strangers, waiting is no use.
    """

    def __init__(self, book: Book, shortlist: Shortlist, leases: Callable[[], list[Lease]]) -> None:
        self._book = book
        self._shortlist = shortlist
        self._leases = leases
        self._own: Counter[AskKey] | None = None
        self.passed: list[RestingBid] = []  # Large bids whose wants have not been worked out yet.
        self._marks: dict[AskKey, Bid] = {}
        self.quotas: dict[str | None, Bid] = {}  # By token: a large bid that waits for its quota.

    def note_passed(self, large: RestingBid) -> None:
        if large.awaits_quota and large.waiting:
            self.quotas.setdefault(large.bid.token, large.bid)
        if not large.is_trying:
            self.passed.append(large)

    def marks(self, now_ms: int) -> Steps[dict[AskKey, Bid]]:
        if self.passed and self._own is None:
            self._own = Counter()
            for lease in self._leases():
                self._own[lease.agreement.seller, lease.agreement.offer_id] += lease.agreement.size.cards
        for resting in self.passed if self._own else ():
            if resting.waiting is None or resting.waiting.reason == "yielding":
                wanted = yield from self._wanted(resting, now_ms)
                self._marks |= {each.ask.key: resting.bid for each in wanted}
        self.passed.clear()
        return self._marks

    def _wanted(self, resting: RestingBid, now_ms: int) -> Steps[list[Match]]:
        request, order, soon = resting.request, resting.bid.order, []

        def is_out(ask: Ask) -> bool:
            return ask.key in self._marks or not self._shortlist.is_usable(ask, request)

        for key, cards in (self._own or {}).items():
            ask = self._book.get(key)
            if ask and ask.offer and not is_out(ask):
                found = match(ask.offer, ask.offer.pricing.capacity, request)
                if found and found.size.cards <= ask.free.cards + cards:
                    soon.append(Match(found.rate or 0, found.size, ask))
        if not soon:
            return []
        soon.sort(key=lambda each: (each.size.cards - each.ask.free.cards, each.ask.key))
        free = yield from self._book.search(request, now_ms, None if order.same else 4 * order.nodes, is_out)
        return (yield from choose_group([*free, *soon], resting.bid.wanted, order.same))
