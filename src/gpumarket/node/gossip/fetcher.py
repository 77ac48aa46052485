"""Fetching the whole ask, where its short form came and the book has nothing that it fits."""

from collections import Counter, deque
from collections.abc import Callable, Iterable

import trio
from attrs import define

from gpumarket.market.ask import TAG_BYTES
from gpumarket.market.refresh import Refresh
from gpumarket.node.gossip.feed import Feed, Way
from gpumarket.ports.clock import Clock
from gpumarket.ports.network import Network, NoAnswer
from gpumarket.rate_limits import RateLimit, RateLimiter
from gpumarket.records.errors import BadInput
from gpumarket.records.fields import Fields
from gpumarket.records.packing import join_list, pack, split_list, unpack

FETCH_PROTOCOL = "/gpumarket/fetch/1.0.0"
PAGE_BYTES = 196_608
MAX_TAGS = 128
MAX_WANTED = 1024  # For one peer,
MAX_PEERS = 32  # and so many peers at once. The rest is left to a sync.
# In bytes, of which any request counts as at least `LEAST_BYTES`.
EACH, STRANGERS = RateLimit(256 * 2**20, 2**18), RateLimit(2**30, 8 * 2**20)
LEAST_BYTES = 2**13
TIMEOUT_MS = 10_000

_AT_ONCE = 3  # Requests to one peer.
# How long it waits for an ask that another peer has been asked for.
_OTHERS_WITHIN_MS = {Way.FETCHED: 1000, Way.LEARNED: 3000}


def refusal(code: str, detail: str) -> bytes:
    return join_list([pack({"refused": code, "detail": detail})])


@define(eq=False, slots=False)
class Fetcher:
    """Owns what is wanted of each peer. Several peers name the same ask, and only one is asked while it answers."""

    _market: str
    _clock: Clock
    _network: Network
    _counts: Counter[str]
    _feed: Feed
    _is_known: Callable[[str], bool]
    _nursery: trio.Nursery

    def __attrs_post_init__(self) -> None:
        self._wanted: dict[str, dict[bytes, Refresh]] = {}
        self._asked: dict[bytes, trio.Event] = {}
        self._limiter = RateLimiter(self._clock, self._is_known, EACH, STRANGERS)
        self._feed.on_lacking = self._want

    async def answer(self, peer: str, data: bytes) -> bytes:
        if self._limiter.wait_ms(peer):
            self._counts["fetch_refused"] += 1
            return refusal("busy", "it has been asked for too much.")
        self._limiter.charge(peer, LEAST_BYTES)
        try:
            fields = Fields(unpack(data))
            fields.choice("market", (self._market,))
            tags = fields.raw.get("tags")
            if not isinstance(tags, bytes) or len(tags) % TAG_BYTES or len(tags) > MAX_TAGS * TAG_BYTES:
                fields.refuse("tags", f"up to {MAX_TAGS} tags of {TAG_BYTES} bytes")
        except BadInput as error:
            self._counts["bad_fetch_request"] += 1
            return refusal("bad_message", str(error))
        asks, room, done = [], PAGE_BYTES, 0
        for at in range(0, len(tags), TAG_BYTES):
            if ask := self._feed.book.tagged(tags[at : at + TAG_BYTES])[0]:
                if (room := room - len(packed := ask.packed)) < 0:
                    break
                asks.append(packed)
            done += 1
        self._limiter.charge(peer, max(0, PAGE_BYTES - room - LEAST_BYTES))
        return join_list([pack({"done": done}), *asks])

    async def fetch(self, peer: str, refreshes: Iterable[Refresh], way: Way) -> NoAnswer | BadInput | None:
        """Returns what went wrong, if anything."""
        queue, until_ms = deque(refreshes), self._clock.steady_ms() + _OTHERS_WITHIN_MS[way]
        while queue and self._clock.steady_ms() < until_ms:
            elsewhere: dict[Refresh, trio.Event] = {}
            if failure := await self._ask_all(peer, queue, elsewhere, way):
                return failure
            for answered in dict.fromkeys(elsewhere.values()):
                await self._clock.sleep(max(0, until_ms - self._clock.steady_ms()), answered)
            queue = deque(elsewhere)
        return await self._ask_all(peer, queue, None, way)

    def _want(self, peer: str, refreshes: list[Refresh]) -> None:
        if peer not in self._wanted:
            if len(self._wanted) >= MAX_PEERS:
                return
            self._wanted[peer] = {}
            self._nursery.start_soon(self._fetch_wanted, peer)
        wanted = self._wanted[peer]
        wanted |= {refresh.tag: refresh for refresh in refreshes[: MAX_WANTED - len(wanted)]}

    async def _fetch_wanted(self, peer: str) -> None:
        while wanted := self._wanted[peer]:
            self._wanted[peer] = {}
            if await self.fetch(peer, wanted.values(), Way.FETCHED):
                self._counts["fetch_failed"] += 1
        del self._wanted[peer]

    async def _ask_all(
        self, peer: str, queue: deque[Refresh], elsewhere: dict[Refresh, trio.Event] | None, way: Way
    ) -> NoAnswer | BadInput | None:
        failures: list[NoAnswer | BadInput] = []

        async def ask_on() -> None:
            while not failures and (some := self._next(queue, elsewhere)):
                mine = dict.fromkeys((each.tag for each in some if each.tag not in self._asked), trio.Event())
                self._asked |= mine
                try:
                    queue.extend(some[await self._ask(peer, some, way) :])
                except (NoAnswer, BadInput) as error:
                    failures.append(error)
                finally:
                    for tag in mine:
                        self._asked.pop(tag).set()

        async with trio.open_nursery() as nursery:
            for _ in range(min(_AT_ONCE, -(-len(queue) // MAX_TAGS))):
                nursery.start_soon(ask_on)
        return failures[0] if failures else None

    def _next(self, queue: deque[Refresh], elsewhere: dict[Refresh, trio.Event] | None) -> list[Refresh]:
        some: list[Refresh] = []
        while queue and len(some) < MAX_TAGS:
            refresh = queue.popleft()
            held, seq = self._feed.book.tagged(refresh.tag)
            if seq > refresh.seq or (
                seq == refresh.seq and (not held or held.signature == refresh.signature)
            ):
                continue
            if elsewhere is not None and refresh.tag in self._asked:
                elsewhere[refresh] = self._asked[refresh.tag]
            else:
                some.append(refresh)
        return some

    async def _ask(self, peer: str, some: list[Refresh], way: Way) -> int:
        """Returns how many of them the peer has dealt with."""
        request = pack({"market": self._market, "tags": b"".join(refresh.tag for refresh in some)})
        answer = await self._network.request(peer, FETCH_PROTOCOL, request, timeout_ms=TIMEOUT_MS)
        head, *asks = split_list(answer, len(some) + 1) or [b""]
        # The largest asks fill a page with 12, so a peer cannot draw this out by one at a time.
        done = Fields(unpack(head)).integer("done", min(len(some), 8), len(some))
        self._counts["asks_fetched"] += len(asks)
        if not self._feed.learn(asks, peer, way):
            self._network.strike(peer)
            raise BadInput("the peer sent a bad ask.")
        return done
