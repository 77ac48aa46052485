"""Syncing the book: from each peer that joins, and now and then from any, to repair what gossip missed."""

import struct
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from random import Random
from typing import NamedTuple

import trio
from attrs import define

from gpumarket.market.ask import Ask
from gpumarket.market.book import BUCKETS
from gpumarket.market.interest import EVERYTHING, Interest
from gpumarket.market.refresh import Refresh, read_refreshes, shortened
from gpumarket.node.gossip.feed import Feed, Way
from gpumarket.node.gossip.fetcher import EACH, PAGE_BYTES, STRANGERS, TIMEOUT_MS, Fetcher, refusal
from gpumarket.node.gossip.peer_clocks import PeerClocks
from gpumarket.ports.clock import Alarm, Clock
from gpumarket.ports.network import Network, NoAnswer
from gpumarket.rate_limits import RateLimiter
from gpumarket.records.errors import BadInput
from gpumarket.records.fields import Fields
from gpumarket.records.packing import join_list, pack, split_list, unpack

SYNC_PROTOCOL = "/gpumarket/sync/1.0.0"
MAX_PAGE_ASKS = 1024
MAX_PAGES = 1024
PULL_WITHIN_MS = 30_000
REPAIR_EVERY_MS = 60_000
LEAST_BYTES = 2**16  # What any request counts as, against the limits that fetches have too.
SIFTED_BYTES = 64  # And each ask that is looked at for a peer that follows only a part of the market.

_RETRY_MS = 5000
_QUIET_EVERY_MS = 10_000
_SIFTED_AT_ONCE = 4096
_AT_ONCE = 4
_DIGEST = struct.Struct(f">{BUCKETS}Q")


class Cursor(NamedTuple):
    """The last ask of a page. Asks are ordered by bucket, seller and offer id."""

    bucket: int
    seller: str
    offer_id: str

    @classmethod
    def read(cls, fields: Fields) -> "Cursor | None":
        if "after" not in fields:
            return None
        after = fields.block("after")
        return cls(after.integer("bucket", 0, BUCKETS - 1), after.text("seller"), after.text("offerId"))

    def to_json(self) -> dict[str, object]:
        return {"bucket": self.bucket, "seller": self.seller, "offerId": self.offer_id}


class _Page(NamedTuple):
    refreshes: list[Refresh]
    asks: list[bytes]


def _part(asks: Iterable[Ask], interest: Interest, own_key: str) -> list[Ask]:
    return [ask for ask in asks if interest.wants(ask) or ask.key[0] == own_key]


def _digest_of(asks: Iterable[Ask]) -> list[int]:
    digest = [0] * BUCKETS
    for ask in asks:
        digest[ask.bucket] ^= ask.fingerprint
    return digest


@define(eq=False, slots=False)
class Sync:
    """Owns the pulls of other peers' books, a few at a time, and serves this one's within rate limits."""

    _own_key: str
    _market: str
    _clock: Clock
    _random: Random
    _network: Network
    _counts: Counter[str]
    _feed: Feed
    _fetcher: Fetcher
    _is_known: Callable[[str], bool]

    def __attrs_post_init__(self) -> None:
        self._waiting: dict[str, None] = {}
        self._pulling: set[str] = set()
        self._alarm = Alarm(self._clock)
        self._repair_ms = 0
        self.clocks = PeerClocks(self._clock, self._network)
        self._limiter = RateLimiter(self._clock, self._is_known, EACH, STRANGERS)
        self.caught_up = trio.Event()
        self.is_catching_up = False

    def catch_up(self) -> None:
        """For a node that has not been following."""
        self.caught_up, self.is_catching_up = trio.Event(), bool(peers := self._sources())
        for peer in self._random.sample(peers, min(2, len(peers))):
            self.on_join(peer)

    def on_join(self, peer: str) -> None:
        self._waiting[peer] = None
        self._alarm.ring()

    async def run(self) -> None:
        self._plan_repair(REPAIR_EVERY_MS)
        ask_quiet_ms = 0
        async with trio.open_nursery() as nursery:
            while True:
                if self._clock.steady_ms() >= self._repair_ms:
                    self._plan_repair(REPAIR_EVERY_MS)
                    if peers := self._sources():
                        self._waiting[self._random.choice(peers)] = None
                # A peer sends its gossip to only one of two nodes that have the same key. The other must ask.
                quiet = () if self._network.peers() else self._network.quiet_peers()
                if quiet and self._clock.steady_ms() >= ask_quiet_ms:
                    ask_quiet_ms = self._clock.steady_ms() + _QUIET_EVERY_MS
                    self._waiting[self._random.choice(quiet)] = None
                present = set[str]()
                if self._waiting and self._feed.is_following:
                    present = {*quiet, *self._sources(), *self._network.subscribers()}
                self._waiting = {peer: None for peer in self._waiting if peer in present}
                ready = [peer for peer in self._waiting if peer not in self._pulling]
                # At random, so that a crowd that keeps joining cannot stay ahead of everyone.
                for peer in self._random.sample(ready, min(len(ready), _AT_ONCE - len(self._pulling))):
                    del self._waiting[peer]
                    self._pulling.add(peer)
                    nursery.start_soon(self._pull, peer)
                await self._alarm.sleep(min(_QUIET_EVERY_MS, self._repair_ms - self._clock.steady_ms()))

    async def answer(self, peer: str, data: bytes) -> bytes:
        if self._limiter.wait_ms(peer):
            self._counts["sync_refused"] += 1
            return refusal("busy", "it has been asked for too much.")
        self._limiter.charge(peer, LEAST_BYTES)
        try:
            fields = Fields(unpack(data))
            fields.choice("market", (self._market,))
            digest = fields.raw.get("digest")
            if not isinstance(digest, bytes) or len(digest) != _DIGEST.size:
                fields.refuse("digest", f"{_DIGEST.size} bytes")
            interest, after = (
                Interest.of([fields.text("follow", 2048)] if "follow" in fields else []),
                Cursor.read(fields),
            )
            is_short = fields.flag("short")
        except BadInput as error:
            self._counts["bad_sync_request"] += 1
            return refusal("bad_message", str(error))
        listed, last = await self._page(peer, _DIGEST.unpack(digest), after, interest, is_short)
        refreshes, asks = (
            b"".join(data for data, short in listed if short),
            [d for d, short in listed if not short],
        )
        self._limiter.charge(peer, max(0, len(refreshes) + sum(map(len, asks)) - LEAST_BYTES))
        head = {"after": last.to_json() if last else None, "nowMs": self._clock.now_ms()}
        return join_list([pack(head | ({"refreshes": refreshes} if is_short else {})), *asks])

    async def _page(
        self, peer: str, theirs: tuple[int, ...], after: Cursor | None, interest: Interest, is_short: bool
    ) -> tuple[list[tuple[bytes, bool]], Cursor | None]:
        """Each ask, and whether it is in its short form."""
        book = self._feed.book
        book.expire(self._clock.now_ms())
        listed: list[tuple[bytes, bool]] = []
        room, last, sifted = PAGE_BYTES, None, 0
        for bucket, ours in enumerate(book.digest()):
            if (ours == theirs[bucket] and not interest.is_narrow) or (after and bucket < after.bucket):
                continue
            asks = book.bucket(bucket)
            if interest.is_narrow and asks:
                self._limiter.charge(peer, SIFTED_BYTES * len(asks))
                if (sifted := sifted + len(asks)) > _SIFTED_AT_ONCE:
                    sifted = 0
                    await trio.lowlevel.checkpoint()
                if _digest_of(asks := _part(asks, interest, peer))[bucket] == theirs[bucket]:
                    continue
            for ask in asks:
                if after and bucket == after.bucket and ask.key <= after[1:]:
                    continue
                # The peer's own go whole, since it must read even an old one to notice a twin.
                short = shortened(ask) if is_short and ask.key[0] != peer else None
                data = short or ask.packed
                if ((room := room - len(data)) < 0 or len(listed) == MAX_PAGE_ASKS) and last:
                    return listed, Cursor(last.bucket, *last.key)
                listed.append((data, bool(short)))
                last = ask
        return listed, None

    def _sources(self) -> Sequence[str]:
        """The followers. A node that follows only a part prefers those that can send only that part."""
        peers = self._network.peers()
        if not self._feed.interest.is_narrow:
            return peers
        subscribers = self._network.subscribers()
        return [peer for peer in peers if peer in subscribers] or (
            peers if self._feed.interest.models else ()
        )

    async def _pull(self, peer: str) -> None:
        try:
            pages, waiting = trio.open_memory_channel[_Page | Exception](1)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._fetch, peer, pages)
                failure = await self._take(peer, waiting)
                nursery.cancel_scope.cancel()
            if failure:
                raise failure
            if peer in (peers := self._network.peers()) or not peers:  # Or else it has only a part.
                self.caught_up.set()
        except (NoAnswer, BadInput) as error:
            self._counts["sync_unanswered" if isinstance(error, NoAnswer) else "bad_sync_answer"] += 1
            self._repair_ms = min(self._repair_ms, self._clock.steady_ms() + _RETRY_MS)
        finally:
            self._pulling.remove(peer)
            if self.caught_up.is_set() or not (self._pulling or self._waiting):
                self.is_catching_up = False
            self._alarm.ring()

    async def _fetch(self, peer: str, pages: trio.MemorySendChannel[_Page | Exception]) -> None:
        """The next page is on its way while one is judged."""
        after, until_ms = None, self._clock.steady_ms() + PULL_WITHIN_MS
        with pages:
            try:
                for _ in range(MAX_PAGES):
                    page, after = await self._fetch_page(peer, after)
                    await pages.send(page)
                    if after is None:
                        break
                    if self._clock.steady_ms() > until_ms:
                        raise NoAnswer("it is too slow. The next pull goes on from what this one has brought")
            except (NoAnswer, BadInput) as error:
                await pages.send(error)

    async def _take(self, peer: str, pages: trio.MemoryReceiveChannel[_Page | Exception]) -> Exception | None:
        async for page in pages:
            if isinstance(page, Exception):
                return page
            if not self._feed.learn(page.asks, peer):
                self._network.strike(peer)
                return BadInput("the peer sent a bad ask.")
            lacking = self._feed.learn_refreshes(page.refreshes, peer)
            if lacking and (failure := await self._fetcher.fetch(peer, lacking, Way.LEARNED)):
                return failure
        return None

    async def _fetch_page(self, peer: str, after: Cursor | None) -> tuple[_Page, Cursor | None]:
        book, interest = self._feed.book, self._feed.interest
        book.expire(self._clock.now_ms())
        if peer in self._network.peers() and peer not in self._network.subscribers():
            interest = EVERYTHING  # It sends all of its book anyway.
        digest = _digest_of(_part(book, interest, self._own_key)) if interest.is_narrow else book.digest()
        request = {
            "market": self._market,
            "digest": _DIGEST.pack(*digest),
            "short": True,
            "follow": interest.to_text(),
        }
        data = pack({**request, "after": after.to_json() if after else None})
        answer = await self._network.request(peer, SYNC_PROTOCOL, data, timeout_ms=TIMEOUT_MS)
        head, *asks = split_list(answer, MAX_PAGE_ASKS + 1) or [b""]
        fields = Fields(unpack(head))
        last = Cursor.read(fields)
        refreshes = read_refreshes(fields.raw["refreshes"], MAX_PAGE_ASKS) if "refreshes" in fields else []
        if "nowMs" in fields:
            self.clocks.note(peer, fields.integer("nowMs"))
        goes_on = last is None or ((asks or refreshes) and (after is None or last > after))
        if "refused" in fields or not goes_on:
            raise BadInput("the peer refused, or made no progress.")
        return _Page(refreshes, asks), last

    def _plan_repair(self, in_ms: int) -> None:
        self._repair_ms = self._clock.steady_ms() + int(in_ms * self._random.uniform(0.5, 1.5))
