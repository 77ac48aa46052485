"""In a large market a node that only sells stops following it, since it runs on somebody's gaming PC.

It hands its asks to two peers, which publish them with those of others, and now and then asks a third if they arrive.
"""

import logging
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from random import Random

import trio
from attrs import define

from gpumarket.market.offers.gpu import Gpu
from gpumarket.market.prices import card_title
from gpumarket.node.gossip.ask_forwarder import CARRY_PROTOCOL, MAX_SAMPLE
from gpumarket.node.gossip.feed import Feed
from gpumarket.node.gossip.sync import Sync
from gpumarket.node.seller.listings import Listings
from gpumarket.ports.clock import Clock
from gpumarket.ports.network import Network, NoAnswer
from gpumarket.records.errors import BadInput
from gpumarket.records.fields import Fields
from gpumarket.records.packing import join_list, pack, split_list, unpack
from gpumarket.store.database import StoreError
from gpumarket.store.store import Store

log = logging.getLogger(__name__)

CARRIERS = 2
WANTED_FOR_MS = 600_000  # After its user has looked at the book.
CHECK_EVERY_MS = 120_000
ALONE_FOR_MS = 20_000  # With nobody to carry its asks, it follows again.

_LOOK_EVERY_MS = 5000
_ANSWER_WITHIN_MS = 1500
_SYNC_WITHIN_MS = 20_000
_SPREAD_MS = 5000  # By then an ask has reached every book.


@define(eq=False, slots=False)
class LightMode:
    """Decides whether this node follows gossip. While it does not, it keeps two peers that publish its asks."""

    _market: str
    _clock: Clock
    _random: Random
    _network: Network
    _store: Store
    _large_market: float
    _counts: Counter[str]
    _feed: Feed
    _sync: Sync
    _listings: Listings
    _is_buying: Callable[[], bool]

    def __attrs_post_init__(self) -> None:
        self._carriers: list[str] = []
        self._whole_peers: set[str] = set()
        self._wanted_until_ms = self._check_ms = self._sample_ms = 0
        self._heard_ms = self._clock.steady_ms()
        self._is_behind = False  # Some ask has reached no carrier.
        self._market_sizes = deque[int](maxlen=CARRIERS + 1)  # One peer that has just started knows too few.
        has_left = self._store.notes.get("not_following") == self._market
        self._feed.is_following = not has_left or self._large_market == float("inf") or self._is_buying()

    def stays(self) -> bool:
        """Whether it would follow however large the market grew."""
        is_wanted = self._clock.steady_ms() < self._wanted_until_ms or self._is_buying()
        only_sells = not self._feed.is_following or bool(self._listings.listed())
        return self._large_market == float("inf") or is_wanted or not only_sells

    async def publish(self, asks: list[bytes]) -> None:
        await (self._network.publish(join_list(asks)) if self._feed.is_following else self._hand_over(asks))

    async def wake(self) -> None:
        """Returns when the book is whole, or no peer has given it in time."""
        self._wanted_until_ms = self._clock.steady_ms() + WANTED_FOR_MS
        if not self._feed.is_following:
            await self._set(is_following=True)
        if self._sync.is_catching_up:
            await self._clock.sleep(_SYNC_WITHIN_MS, self._sync.caught_up)

    async def inquire(self, gpu: Gpu) -> None:
        """Brings a sample of this card's asks into the book, if this node does not follow that card."""
        for peer in () if self._feed.interest.covers(gpu) else self._others()[:3]:
            if await self._ask(peer, {"like": card_title(gpu)}):
                return

    async def run(self) -> None:
        feed = self._feed
        await self._network.follow(feed.is_following)
        while True:
            await self._clock.sleep(_LOOK_EVERY_MS / (5 if self._is_behind and not feed.is_following else 1))
            if feed.is_following and feed.interest.is_narrow:
                await self._mind_narrow()
            if not feed.is_following:
                await self._mind_carriers()
            elif feed.book.current >= self._large_market and not self.stays():
                await self._try_to_leave()

    async def _try_to_leave(self) -> None:
        """Only beside a peer that stays, or else a market of sellers would have nobody left to carry it."""
        if self._clock.steady_ms() < self._check_ms:
            return
        self._check_ms = self._clock.steady_ms() + CHECK_EVERY_MS // 4
        for peer in self._others()[:8]:
            answer = await self._ask(peer, {})
            if answer and answer.raw.get("stays") is True and not self.stays():
                self._carriers = [peer]
                await self._set(is_following=False)
                return

    async def _mind_carriers(self) -> None:
        if self._clock.steady_ms() >= self._check_ms:
            self._check_ms = self._clock.steady_ms() + int(CHECK_EVERY_MS * self._random.uniform(0.5, 1))
            await self._check()
        if set(self._carriers) & set(self._network.peers()) or not self._listings.asks():
            self._heard_ms = self._clock.steady_ms()
        is_small = max(self._market_sizes, default=self._large_market) < self._large_market / 2
        is_alone = self._clock.steady_ms() - self._heard_ms > ALONE_FOR_MS
        if not self._feed.is_following and (is_small or is_alone or self.stays()):
            await self._set(is_following=True)
        elif self._is_behind or not set(self._carriers) <= set(self._network.peers()):
            self._say_again()

    async def _check(self) -> None:
        now_ms, own = self._clock.now_ms(), self._listings.asks()
        settled = [ask for ask in own if now_ms - ask.created_ms > _SPREAD_MS and ask.expires_ms > now_ms]
        if settled and (others := self._others()):
            ask = self._random.choice(settled)
            answer = await self._ask(others[0], {"offerId": ask.key[1]})
            if answer and not (isinstance(seq := answer.raw.get("seq"), int) and seq >= ask.seq):
                self._counts["carriers_replaced"] += 1
                self._carriers, self._is_behind = others[:CARRIERS], True
        await self._sample_prices()

    async def _mind_narrow(self) -> None:
        """For a node that follows only a part of the market."""
        # Peers that take only whole asks do not count it as a follower, so they never sync from it.
        before, self._whole_peers = (
            self._whole_peers,
            {*self._network.peers()} - {*self._network.subscribers()},
        )
        if not self._whole_peers <= before:
            self._say_again()
        if self._clock.steady_ms() >= self._sample_ms and self._network.peers() and self._listings.listed():
            self._sample_ms = self._clock.steady_ms() + int(CHECK_EVERY_MS * self._random.uniform(0.5, 1))
            await self._sample_prices()

    async def _sample_prices(self) -> None:
        """An automatic price needs others to follow."""
        titles = {card_title(offer.gpu) for offer in self._listings.listed() if offer.has_auto_price}
        for title in sorted(titles):
            for peer in [*self._others(), *self._carriers][:1]:
                await self._ask(peer, {"like": title})

    async def _hand_over(self, asks: list[bytes]) -> None:
        peers = set(self._network.peers())
        queue, took = [*(peer for peer in self._carriers if peer in peers), *self._others()][:8], list[str]()

        async def find_one() -> None:
            while queue:
                if await self._ask(peer := queue.pop(0), {}, asks):
                    return took.append(peer)
            return None

        async with trio.open_nursery() as nursery:
            for _ in range(CARRIERS):
                nursery.start_soon(find_one)
        self._carriers, self._is_behind = took, self._is_behind or not took

    async def _ask(self, peer: str, question: dict[str, object], asks: Sequence[bytes] = ()) -> Fields | None:
        data = join_list([pack({"market": self._market, **question}), *asks])
        with suppress(NoAnswer, BadInput):
            reply = await self._network.request(peer, CARRY_PROTOCOL, data, timeout_ms=_ANSWER_WITHIN_MS)
            head, *sample = split_list(reply, MAX_SAMPLE + 1) or [b""]
            if "refused" not in (answer := Fields(unpack(head))):
                self._sync.clocks.note(peer, answer.integer("nowMs"))
                self._market_sizes.append(answer.integer("asks"))
                if not self._feed.learn(sample, peer):
                    self._network.strike(peer)
                return answer
        return None

    def _others(self) -> list[str]:
        others = [peer for peer in self._network.peers() if peer not in self._carriers]
        return self._random.sample(others, len(others))

    def _say_again(self) -> None:
        if self._network.peers():
            self._is_behind = False
            for ask in self._listings.asks():
                self._feed.announce(ask)

    async def _set(self, *, is_following: bool) -> None:
        self._feed.is_following = is_following
        self._heard_ms, self._carriers = self._clock.steady_ms(), [] if is_following else self._carriers
        self._check_ms = self._heard_ms + (CHECK_EVERY_MS if is_following else 0)
        log.info(
            "it follows the market again" if is_following else "the market is large, so it stops following it"
        )
        with suppress(StoreError):
            self._store.notes.put("not_following", None if is_following else self._market)
        if is_following:
            self._sync.catch_up()
        await self._network.follow(is_following)
        self._say_again()
