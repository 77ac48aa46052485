"""The feed keeps the book current: it judges gossip, and publishes what this node has to say."""

from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from enum import Enum, auto
from itertools import islice
from typing import NamedTuple

import trio
from attrs import define

from gpumarket.market.ask import Ask, BadAsk, read_asks
from gpumarket.market.book import Book, Outcome
from gpumarket.market.interest import Interest
from gpumarket.market.refresh import Refresh, expand, is_refresh_of, read_refreshes, shortened
from gpumarket.node.core.pacing import paced
from gpumarket.node.gossip.fanout import (
    GATHER_MS,
    MAX_ASKS_PER_MESSAGE,
    MAX_REFRESHES_PER_MESSAGE,
    Fanout,
    News,
)
from gpumarket.ports.clock import Alarm, Clock
from gpumarket.ports.network import MAX_GOSSIP_BYTES, Network, Verdict
from gpumarket.rate_limits import RateLimit, RateLimiter
from gpumarket.records.errors import BadInput
from gpumarket.records.packing import split_list, unpack
from gpumarket.records.signatures import Check

# Whole asks from a sync that wait to be published. More wait for their sellers' next refresh.
MAX_PASSED_ON = 512
MAX_CARRIED = 8192  # The same, of those that were handed over or came in short lists.
MAX_UNHELD = 8192  # Asks that were passed on in the last minute although the book did not take them.
BATCH_MS = 1000  # How long a refresh that was handed over waits for others.
# Short forms from one peer that were verified for nothing. Past it, what that peer names is fetched whole.
WASTED = RateLimit(4096, 100)

_UNHELD_FOR_MS = 60_000
# Outcomes after which peers further on may still want the ask.
_NEWS = (Outcome.ACCEPTED, Outcome.EARLY, Outcome.BOOK_FULL)
_COUNTER = {outcome: f"asks_{outcome}" for outcome in Outcome}

Publish = Callable[[list[bytes]], Awaitable[None]]


class Way(Enum):
    """How an ask came, which decides how it travels on."""

    FORWARDED = auto()  # In a gossip message that the network itself forwards to those who take whole asks.
    GOSSIP = auto()  # In a short list, or in a message that stops here.
    FETCHED = auto()  # Whole, after its short form in gossip was not enough.
    LEARNED = auto()  # By a sync, or in a seller's answer. Its own gossip will be old news here, and stop.
    CARRIED = auto()


class _Judged(NamedTuple):
    news: list[tuple[Ask, Ask | None, Outcome]]  # Each with the ask that was held before.
    any_bad: bool


@define(eq=False, slots=False)
class Feed:
    """Owns the queues of asks to publish, and is the only writer of the book. Nothing unverified gets in or is
    passed on."""

    _own_key: str
    _market: str
    _clock: Clock
    _network: Network
    _counts: Counter[str]
    book: Book
    interest: Interest
    _check: Check

    def __attrs_post_init__(self) -> None:
        self._outgoing: dict[Hashable, Ask] = {}  # For carriers, or for the peers that take only whole asks.
        self._fanout = Fanout(self._clock, self._network)
        self._unheld: dict[str, int] = {}  # By id, and until when. It keeps them from going round for ever.
        self._wasted = RateLimiter(self._clock, lambda _: True, WASTED, WASTED)
        self._alarm = Alarm(self._clock)
        self._flush_ms = self._wake_ms = float("inf")
        self.is_following = True
        # Told of each ask that arrives under its own key.
        self.own_watchers: list[Callable[[Ask], None]] = []
        self.on_lacking: Callable[[str, list[Refresh]], None] = lambda *_: None

    def judge(self, peer: str, data: bytes) -> Verdict:
        """A gossip message of whole asks."""
        try:
            packed_asks = split_list(data, MAX_ASKS_PER_MESSAGE)
        except BadInput:
            self._counts["rejected_message"] += 1
            return Verdict.REJECT
        judged = self._admit(read_asks(packed_asks, self._check), peer)
        self._pass_on(judged, peer, Way.GOSSIP if judged.any_bad else Way.FORWARDED)
        return Verdict.REJECT if judged.any_bad else Verdict.ACCEPT if judged.news else Verdict.IGNORE

    def judge_short(self, peer: str, data: bytes) -> Verdict:
        """A short list: refreshes, and then whole asks. The network never forwards one."""
        try:
            first, *packed_asks = split_list(data, MAX_ASKS_PER_MESSAGE + 1) or [b""]
            refreshes = read_refreshes(unpack(first), MAX_REFRESHES_PER_MESSAGE)
        except BadInput:
            self._counts["rejected_message"] += 1
            return Verdict.REJECT
        judged, lacking = self._admit_refreshes(refreshes, peer)
        if packed_asks:
            whole = self._admit(read_asks(packed_asks, self._check), peer)
            judged = _Judged(judged.news + whole.news, whole.any_bad)
        self._pass_on(judged, peer, Way.GOSSIP)
        if lacking:
            self.on_lacking(peer, lacking)
        return Verdict.REJECT if judged.any_bad else Verdict.ACCEPT if judged.news else Verdict.IGNORE

    def learn(self, packed_asks: Sequence[bytes], peer: str = "", way: Way = Way.LEARNED) -> bool:
        """Take whole asks that did not come as gossip. False if any was provably bad."""
        judged = self._admit(read_asks(packed_asks, self._check), peer)
        self._pass_on(judged, peer, way)
        return not judged.any_bad

    def learn_refreshes(self, refreshes: list[Refresh], peer: str) -> list[Refresh]:
        """Returns those that have to be fetched whole."""
        judged, lacking = self._admit_refreshes(refreshes, peer)
        self._pass_on(judged, peer, Way.LEARNED)
        return lacking

    def carry(self, seller: str, packed_asks: list[bytes]) -> bool:
        """Publish a seller's asks for it: a change at once, and a refresh with others. False if it will not."""
        if max(len(self._outgoing), len(self._fanout)) >= MAX_CARRIED:
            return False
        judged = self._admit(read_asks(packed_asks, self._check), seller)
        self._pass_on(judged, seller, Way.CARRIED)
        if judged.any_bad:
            self._network.strike(seller)
        return not (judged.any_bad or any(outcome is Outcome.BOOK_FULL for _, _, outcome in judged.news))

    def announce(self, ask: Ask) -> None:
        old = self.book.get(ask.key)
        self.book.add(ask, self._clock.now_ms(), own=True)
        if self.is_following:
            short = shortened(ask) if old and old is not ask and is_refresh_of(ask, old) else None
            self._fanout.add(ask.key, News(ask, old, short, set(), is_for_all=True), 0)
        self._queue(ask.key, ask, 0)
        self._wake_in_time()

    async def run(self, publish: Publish) -> None:
        clock = self._clock
        while True:
            self.book.forget(steady_ms := clock.steady_ms())
            if self._unheld and next(iter(self._unheld.values())) <= steady_ms:
                self._unheld = {
                    key: until_ms for key, until_ms in self._unheld.items() if until_ms > steady_ms
                }
            self._wake_ms = min(steady_ms + 10_000, self._flush_ms, self._fanout.due_ms)
            await self._alarm.sleep(self._wake_ms - steady_ms)
            await paced(self.book.sweep(clock.now_ms()))
            if clock.steady_ms() >= self._flush_ms:
                await self.flush(publish)
            elif clock.steady_ms() >= self._fanout.due_ms:
                await self._flush_short()

    async def flush(self, publish: Publish) -> None:
        self._flush_ms = float("inf")
        await self._flush_short()
        while self._outgoing:
            batch: list[bytes] = []
            room = MAX_GOSSIP_BYTES - 3  # The list's header.
            for key, ask in list(islice(self._outgoing.items(), MAX_ASKS_PER_MESSAGE)):
                if (room := room - len(packed := ask.packed)) < 0:
                    break
                batch.append(packed)
                del self._outgoing[key]
            await publish(batch)
        await trio.lowlevel.checkpoint()

    async def _flush_short(self) -> None:
        while len(self._fanout):
            self._fanout.send_some()
            await self._network.make_room()

    def _admit_refreshes(self, refreshes: list[Refresh], peer: str) -> tuple[_Judged, list[Refresh]]:
        """Also returns those for which the book has nothing that fits. An old one is ignored unverified, which is
        safe because nothing is passed on as it came."""
        pairs, lacking, counts = [], [], self._counts
        for refresh in refreshes:
            held, seq = self.book.tagged(refresh.tag)
            if held and held.signature == refresh.signature:
                counts["asks_duplicate"] += 1
                self._fanout.note_holder(held, peer)
            elif refresh.seq < seq + (held is None):
                counts["asks_stale"] += 1
            elif held:
                pairs.append((held, refresh))
            else:
                lacking.append(refresh)
        if not pairs or self._wasted.wait_ms(peer):
            return _Judged([], False), lacking + [refresh for _, refresh in pairs]
        asks = expand(pairs, self._check)
        judged = self._admit(filter(None, asks), peer)
        if wasted := len(pairs) - sum(outcome is Outcome.ACCEPTED for _, _, outcome in judged.news):
            self._wasted.charge(peer, wasted)
        return judged, lacking + [refresh for (_, refresh), ask in zip(pairs, asks, strict=True) if not ask]

    def _admit(self, read: Iterable[Ask | BadAsk], peer: str) -> _Judged:
        """The validation list. Whatever can reject comes before whatever can ignore, so that a node never
        forwards unchecked an ask that the next one would hold against it."""
        now_ms, book = self._clock.now_ms(), self.book
        news, any_bad = [], False
        for ask in read:
            if isinstance(ask, BadAsk) or ask.market != self._market:
                self._counts[f"rejected_{ask.code if isinstance(ask, BadAsk) else 'market'}"] += 1
                any_bad = True
                continue
            old = book.get(ask.key)
            outcome = book.add(ask, now_ms)
            self._counts[_COUNTER[outcome]] += 1
            if outcome in _NEWS:
                news.append((ask, old, outcome))
            elif outcome is Outcome.DUPLICATE:
                self._fanout.note_holder(ask, peer)
            if ask.key[0] == self._own_key:
                for watcher in self.own_watchers:
                    watcher(ask)
        return _Judged(news, any_bad)

    def _pass_on(self, judged: _Judged, source: str, way: Way) -> None:
        if not (judged.news and self.is_following):
            return
        subscribers, followers = self._network.subscribers(), self._network.peers()
        # A node that follows only a part of the market spares its line: followers reach each other without it.
        is_local = self.interest.is_narrow and source in followers
        is_for_all = way is Way.CARRIED or self.interest.is_narrow  # Which has no mesh.
        goes_short = len(subscribers) > (source in subscribers)
        goes_whole = way is Way.CARRIED or (
            not (way is Way.FORWARDED or is_local)
            and any(peer != source and peer not in subscribers for peer in followers)
        )
        most_whole = MAX_PASSED_ON if way is Way.LEARNED else MAX_CARRIED
        for ask, old, outcome in judged.news if goes_short or goes_whole else ():
            is_held = outcome is Outcome.ACCEPTED
            if not is_held and (way in (Way.LEARNED, Way.CARRIED) or not self._is_first_unheld(ask)):
                continue
            key, wait_ms = ask.key if is_held else ask.id, 0
            is_refresh = is_held and old is not None and is_refresh_of(ask, old)
            if is_refresh and old and old.free == ask.free:
                wait_ms = min(BATCH_MS, (ask.expires_ms - ask.created_ms) // 50)
            if goes_short:
                # Most peers have what this node had to ask for, and the others can ask too.
                is_short = is_refresh or (is_held and way in (Way.LEARNED, Way.FETCHED))
                short = shortened(ask) if is_short else None
                self._fanout.add(key, News(ask, old, short, {source}, is_for_all, is_local), wait_ms)
            if goes_whole and (len(self._outgoing) < most_whole or way is Way.CARRIED):
                self._queue(key, ask, wait_ms if way is Way.CARRIED else min(wait_ms, GATHER_MS))
        # Gossip goes on at once, since the network waits for full queues before it reads more.
        if way in (Way.FORWARDED, Way.GOSSIP) and self._fanout.due_ms <= self._clock.steady_ms():
            self._fanout.send_some()
        self._wake_in_time()

    def _is_first_unheld(self, ask: Ask) -> bool:
        if is_first := ask.id not in self._unheld and len(self._unheld) < MAX_UNHELD:
            self._unheld[ask.id] = self._clock.steady_ms() + _UNHELD_FOR_MS
        return is_first

    def _queue(self, key: Hashable, ask: Ask, within_ms: int) -> None:
        self._outgoing[key] = ask
        self._flush_ms = min(self._flush_ms, self._clock.steady_ms() + within_ms)

    def _wake_in_time(self) -> None:
        if (due_ms := min(self._flush_ms, self._fanout.due_ms)) < self._wake_ms:
            self._wake_ms = due_ms
            self._alarm.ring()
