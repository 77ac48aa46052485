"""The order book: the latest ask for every offer that this node has heard of. A cache, never an authority."""

import heapq
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from enum import StrEnum

from gpumarket.market.ask import MAX_ASK_BYTES, MAX_EARLY_MS, MAX_LIFE_MS, Ask, AskKey
from gpumarket.market.offers.offer import Offer
from gpumarket.market.offers.pricing import Size
from gpumarket.market.prices import Depth
from gpumarket.market.search.backlog import Backlog
from gpumarket.market.search.index import Index, Match
from gpumarket.market.search.request import Request
from gpumarket.market.seniority import Seniority
from gpumarket.market.steps import ASKS_AT_ONCE, Steps

BUCKETS = 256
MAX_ASKS = 125_000
MAX_BYTES = 192 * 2**20  # Of asks as they travel.
# Past those limits a key that is there already may still grow a little, and a known seller may still come in.
ROOM_FOR_PRESENT, ROOM_FOR_KNOWN = 1.1, 1.2
MAX_OFFERS_PER_SELLER = 256
QUOTA_BURST = 1024  # New asks that one seller may send at once,
QUOTA_EVERY_MS = 10  # and how often it earns another.
REMEMBER_MS = MAX_LIFE_MS + MAX_EARLY_MS  # By then, all that an expired ask replaced has expired too.


class Outcome(StrEnum):
    """What became of an ask whose shape and signature are good. All but the first mean "ignore"."""

    ACCEPTED = "accepted"
    DUPLICATE = "duplicate"
    STALE = "stale"
    EXPIRED = "expired"
    EARLY = "early"
    OVER_QUOTA = "over_quota"
    BOOK_FULL = "book_full"


class _Entry:
    """All that is known of one key. It outlives its ask, so that an older one cannot come back."""

    __slots__ = ("ask", "bucket", "due_ms", "id", "seq", "tag")

    def __init__(self, first: Ask) -> None:
        self.bucket, self.tag = first.bucket, first.tag
        self.ask: Ask | None = None
        self.seq, self.id = -1, ""
        self.due_ms: int | None = None  # Its one valid place in the expiry heap.


class _Seller:
    __slots__ = ("keys", "latest", "spent_until_ms")

    def __init__(self, latest: Ask) -> None:
        self.keys = 0
        self.latest = latest
        self.spent_until_ms = 0


class Book:
    def __init__(
        self,
        max_asks: int = MAX_ASKS,
        max_bytes: int = MAX_BYTES,
        is_known: Callable[[str], bool] = lambda _: False,
        seniority: Seniority | None = None,
    ) -> None:
        self._max_asks = max_asks
        self._max_bytes = max_bytes
        self._bytes = 0
        self._is_known = is_known
        self._seniority = seniority or Seniority()
        self.current = 0  # Asks that have not expired, withdrawals too.
        self._entries: dict[AskKey, _Entry] = {}
        self._tagged: dict[bytes, _Entry] = {}
        self._sellers: dict[str, _Seller] = {}
        self._due: list[tuple[int, AskKey]] = []
        self._lapsed: OrderedDict[AskKey, int] = OrderedDict()  # Keys with no current ask, and since when.
        self._steady_ms = 0
        self._buckets: defaultdict[int, dict[AskKey, _Entry]] = defaultdict(dict)
        self._digest = [0] * BUCKETS
        self._index: Index | None = None
        self._depth: tuple[Depth, Backlog] | None = None
        self._backlogs: list[Backlog] = []
        # Told of the old ask and the new, at every change but a refresh.
        self.watchers: list[Callable[[Ask | None, Ask | None], None]] = []
        self.version = 0  # It rises with every change but a refresh.
        self.on_sale = 0  # Asks that have a free card.

    def __len__(self) -> int:
        """How many keys it remembers, which is what its limit counts."""
        return len(self._entries)

    def __iter__(self) -> Iterator[Ask]:
        """Every current ask, withdrawals too. The book may change meanwhile."""
        return (entry.ask for entry in [*self._entries.values()] if entry.ask)

    def get(self, key: AskKey) -> Ask | None:
        entry = self._entries.get(key)
        return entry.ask if entry else None

    def tagged(self, tag: bytes) -> tuple[Ask | None, int]:
        """The current ask of the key with this tag, and the last `seq` that was heard of it, or -1."""
        entry = self._tagged.get(tag)
        return (entry.ask, entry.seq) if entry else (None, -1)

    def addrs_of(self, seller: str) -> tuple[str, ...]:
        known = self._sellers.get(seller)
        return known.latest.addrs if known else ()

    def add(self, ask: Ask, now_ms: int, *, own: bool = False) -> Outcome:
        """The rules of the validation list that depend on the clock and on what was heard before."""
        entry = self._entries.get(ask.key)
        if entry and (ask.seq < entry.seq or (ask.seq == entry.seq and ask.id <= entry.id)):
            return Outcome.DUPLICATE if ask.id == entry.id else Outcome.STALE
        if ask.expires_ms <= now_ms:
            if entry:  # Too late to be listed, but it still supersedes what it replaced.
                entry.seq, entry.id = ask.seq, ask.id
                self._replace(entry, ask.key, None)
            return Outcome.EXPIRED
        if ask.created_ms > now_ms + MAX_EARLY_MS:
            return Outcome.EARLY
        seller = self._sellers.get(ask.key[0]) or _Seller(ask)
        if not own and (refusal := self._admit(seller, entry, ask, now_ms)):
            return refusal
        if entry is None:
            entry = self._entries[ask.key] = self._buckets[ask.bucket][ask.key] = _Entry(ask)
            self._tagged[ask.tag] = entry
            if not seller.keys:
                self._sellers[ask.key[0]] = seller
                self._seniority.arrive(ask.key[0], self._steady_ms)
            seller.keys += 1
        if ask.seq >= seller.latest.seq:
            seller.latest = ask
        entry.seq, entry.id = ask.seq, ask.id
        self._replace(entry, ask.key, ask)
        if entry.due_ms is None or ask.expires_ms < entry.due_ms:
            self._schedule(entry, ask.key, ask.expires_ms)
        return Outcome.ACCEPTED

    def sweep(self, now_ms: int) -> Steps[None]:
        """`expire` and `forget`, however much there is."""
        while self.expire(now_ms) or self.forget(self._steady_ms):
            yield

    def expire(self, now_ms: int) -> bool:
        """Drop what has expired, or one step's worth of it. True if there may be more."""
        for _ in range(ASKS_AT_ONCE):
            if not self._due or self._due[0][0] > now_ms:
                return False
            due_ms, key = heapq.heappop(self._due)
            entry = self._entries.get(key)
            if entry is None or entry.due_ms != due_ms:
                continue
            entry.due_ms = None
            if entry.ask and entry.ask.expires_ms > now_ms:
                self._schedule(entry, key, entry.ask.expires_ms)
            elif entry.ask:
                self._replace(entry, key, None)
        return True

    def forget(self, steady_ms: int) -> bool:
        """Drop the keys that lapsed long ago. It goes by the steady clock, or else a wall clock that was set
        forward and back again would let old asks return. True if there may be more."""
        self._steady_ms = steady_ms
        for _ in range(ASKS_AT_ONCE):
            if not self._lapsed or next(iter(self._lapsed.values())) + REMEMBER_MS > steady_ms:
                return False
            key, _ = self._lapsed.popitem(last=False)
            entry = self._entries.pop(key)
            del self._buckets[entry.bucket][key]
            self._tagged.pop(entry.tag, None)
            self._sellers[key[0]].keys -= 1
            if not self._sellers[key[0]].keys:
                del self._sellers[key[0]]
                self._seniority.leave(key[0])
        return True

    def search(
        self,
        request: Request,
        now_ms: int,
        limit: int | None = None,
        skip: Callable[[Ask], bool] | None = None,
        per_seller: int | None = None,
        sellers: Collection[str] | None = None,
    ) -> Steps[list[Match]]:
        """Matching asks, cheapest first, and by seller and offer where prices are equal.

        `per_seller` keeps only so many of each seller's cheapest. `sellers` looks at those keys' asks alone."""
        if self._due and self._due[0][0] <= now_ms:
            yield from self.sweep(now_ms)
        if self._index is None:  # A node that only sells never searches, and is spared the work and memory.
            self._index = Index(self._entries, self.get)
            self._follow(self._index.backlog)
        is_plain = per_seller is None and sellers is None
        if limit and is_plain and (found := self._index.at_once(request, limit, skip)) is not None:
            return found
        return (yield from self._index.search(request, limit, skip, per_seller, sellers))

    def offers(self, now_ms: int) -> Iterator[tuple[Offer, Size]]:
        """What is on sale now, and how much of each is free."""
        return _one_of_each_seller_first(ask for ask in self if ask.expires_ms > now_ms)

    def depth(self, now_ms: int) -> Steps[Depth]:
        yield from self.sweep(now_ms)
        while self._seniority.review(self._steady_ms):
            yield
        seniority = self._seniority
        if self._depth is None:  # As with the index, a node that does not follow the market is spared it.
            depth = Depth(seniority.rank)
            seniority.watcher = depth.rerank
            self._depth = depth, self._follow(Backlog(self._entries, self.get, depth.replace))
        yield from self._depth[1].catch_up()
        return self._depth[0]

    def catch_up(self) -> Steps[None]:
        """Index what has changed, so that the next search need not."""
        for backlog in self._backlogs:
            yield from backlog.catch_up()

    def seniority(self) -> Seniority:
        self._seniority.review(self._steady_ms)
        return self._seniority

    def digest(self) -> list[int]:
        """For each bucket, the XOR of its asks' fingerprints. Two books agree where these do."""
        return list(self._digest)

    def bucket(self, number: int) -> list[Ask]:
        entries = self._buckets.get(number, {})
        return [ask for key in sorted(entries) if (ask := entries[key].ask)]

    def _follow(self, backlog: Backlog) -> Backlog:
        self._backlogs.append(backlog)
        return backlog

    def _admit(self, seller: _Seller, entry: _Entry | None, ask: Ask, now_ms: int) -> Outcome | None:
        if entry is None and seller.keys >= MAX_OFFERS_PER_SELLER:
            return Outcome.OVER_QUOTA
        may_be_full = self._bytes + MAX_ASK_BYTES > self._max_bytes or len(self._entries) >= self._max_asks
        if may_be_full and not self._has_room(entry, ask):
            return Outcome.BOOK_FULL
        debt_ms = seller.spent_until_ms - now_ms
        if debt_ms > QUOTA_BURST * QUOTA_EVERY_MS:
            debt_ms = 0  # More than it can owe: this machine's clock was set back.
        elif debt_ms > (QUOTA_BURST - 1) * QUOTA_EVERY_MS:
            return Outcome.OVER_QUOTA
        seller.spent_until_ms = now_ms + QUOTA_EVERY_MS + (debt_ms > 0) * debt_ms
        return None

    def _has_room(self, entry: _Entry | None, ask: Ask) -> bool:
        growth = ask.size - (entry.ask.size if entry and entry.ask else 0)
        by_bytes = (self._bytes + growth) / self._max_bytes if growth > 0 else 0
        fullness = max(by_bytes, 0 if entry else (len(self._entries) + 1) / self._max_asks)
        return fullness <= (ROOM_FOR_PRESENT if entry else 1) or (
            fullness <= ROOM_FOR_KNOWN and self._is_known(ask.seller)
        )

    def _replace(self, entry: _Entry, key: AskKey, new: Ask | None) -> None:
        old, entry.ask = entry.ask, new
        if old and new and old.offer is new.offer and old.free == new.free and old.hubs == new.hubs:
            self._digest[entry.bucket] ^= old.fingerprint ^ new.fingerprint
            self._bytes += new.size - old.size
            return
        self.version += 1
        for backlog in self._backlogs:
            backlog.note(key, old, new)
        for watcher in tuple(self.watchers):
            watcher(old, new)
        self._lapsed.pop(key, None)
        if old:
            self._count(old, -1)
        if new is None:
            self._lapsed[key] = self._steady_ms
        else:
            self._count(new, 1)

    def _count(self, ask: Ask, sign: int) -> None:
        self._digest[ask.bucket] ^= ask.fingerprint
        self.on_sale += sign * is_on_sale(ask)
        self.current += sign
        self._bytes += sign * ask.size

    def _schedule(self, entry: _Entry, key: AskKey, due_ms: int) -> None:
        entry.due_ms = due_ms
        heapq.heappush(self._due, (due_ms, key))
        if len(self._due) > 2 * len(self._entries) + 64:  # A seller can keep moving its expiry forward.
            self._due = sorted((e.due_ms, k) for k, e in self._entries.items() if e.due_ms is not None)


def is_on_sale(ask: Ask) -> bool:
    return ask.free.cards > 0 and ask.offer is not None and not ask.offer.hidden


def _one_of_each_seller_first(asks: Iterable[Ask]) -> Iterator[tuple[Offer, Size]]:
    seen, others = set[str](), []
    for ask in asks:
        if not (ask.offer and is_on_sale(ask)):
            continue
        if ask.seller in seen:
            others.append((ask.offer, ask.free))
        else:
            seen.add(ask.seller)
            yield ask.offer, ask.free
    yield from others
