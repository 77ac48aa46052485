"""The feed keeps the book current: it judges gossip, and publishes what this node has to say."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from itertools import islice

import trio
from attrs import define

from gpumarket.market.ask import Ask, AskKey, BadAsk, read_ask
from gpumarket.market.book import Book, Outcome
from gpumarket.ports.clock import Alarm, Clock
from gpumarket.ports.network import MAX_GOSSIP_BYTES, Network, Verdict
from gpumarket.records.errors import BadInput
from gpumarket.records.packing import split_list

MAX_ASKS_PER_MESSAGE = 256
MAX_PASSED_ON = 512  # Asks of others waiting to be published. More wait for their sellers' next refresh.
MAX_CARRIED = 8192  # The same, of those that their sellers have handed over.
BATCH_MS = 1000  # How long a refresh that was handed over waits for others.

# Outcomes after which peers further on may still want the ask.
_NEWS = (Outcome.ACCEPTED, Outcome.EARLY, Outcome.BOOK_FULL)
_COUNTER = {outcome: f"asks_{outcome}" for outcome in Outcome}


Publish = Callable[[list[bytes]], Awaitable[None]]
ReadMessage = Callable[[bytes], list[Ask | str]]


def read_message(data: bytes) -> list[Ask | str]:
    """It depends on the bytes alone, so the nodes of one process may share its results."""
    return [_read(packed) for packed in split_list(data, MAX_ASKS_PER_MESSAGE)]


def _read(packed: bytes) -> Ask | str:
    """The ask, or the rule that it breaks."""
    try:
        return read_ask(packed)
    except BadAsk as bad:
        return bad.code


@define(eq=False, slots=False)
class Feed:
    """Owns the queue of asks to publish, and is the only writer of the book. Nothing unverified gets in or is
    passed on."""

    _own_key: str
    _market: str
    _clock: Clock
    _network: Network
    _counts: Counter[str]
    book: Book
    _read_message: ReadMessage

    def __attrs_post_init__(self) -> None:
        self._outgoing: dict[AskKey, Ask] = {}
        self._alarm = Alarm(self._clock)
        self._flush_ms = float("inf")
        self.is_following = True
        self.own_watchers: list[
            Callable[[Ask], None]
        ] = []  # Told of each ask that arrives under its own key.

    def judge(self, _peer: str, data: bytes) -> Verdict:
        try:
            read = self._read_message(data)
        except BadInput:
            self._counts["rejected_message"] += 1
            return Verdict.REJECT
        judged, any_bad = self._admit(read)
        if any_bad:
            # The message stops here, so its good asks travel on in one of our own.
            self._pass_on(judged)
            return Verdict.REJECT
        for _, outcome in judged:
            if outcome in _NEWS:
                return Verdict.ACCEPT
        return Verdict.IGNORE

    def learn(self, packed_asks: Iterable[bytes]) -> bool:
        """Take asks that came by a sync or in a seller's answer. False if any was provably bad.

        They are passed on, because their own gossip will be old news here and stop.
        """
        judged, any_bad = self._admit(map(_read, packed_asks))
        if self.is_following and len(self._network.peers()) > 1:
            self._pass_on(judged)
        return not any_bad

    def carry(self, seller: str, packed_asks: list[bytes]) -> bool:
        """Publish a seller's asks for it: a change at once, and a refresh with others. False if it will not."""
        if len(self._outgoing) >= MAX_CARRIED:
            return False
        before = self.book.version
        judged, any_bad = self._admit(map(_read, packed_asks))
        for ask, outcome in judged:
            if outcome is Outcome.ACCEPTED:
                self._queue(ask, BATCH_MS if self.book.version == before else 0)
        if any_bad:
            self._network.strike(seller)
        return not (any_bad or any(outcome is Outcome.BOOK_FULL for _, outcome in judged))

    def announce(self, ask: Ask) -> None:
        self.book.add(ask, self._clock.now_ms(), own=True)
        self._queue(ask)

    async def run(self, publish: Publish) -> None:
        clock = self._clock
        while True:
            self.book.forget(clock.steady_ms())
            await self._alarm.sleep(min(10_000, self._flush_ms - clock.steady_ms()))
            self.book.expire(clock.now_ms())
            if clock.steady_ms() >= self._flush_ms:
                self._flush_ms = float("inf")
                await self.flush(publish)

    async def flush(self, publish: Publish) -> None:
        while self._outgoing:
            batch: list[bytes] = []
            room = MAX_GOSSIP_BYTES - 3  # The list's header.
            for key, ask in list(islice(self._outgoing.items(), MAX_ASKS_PER_MESSAGE)):
                if (room := room - len(ask.packed)) < 0:
                    break
                batch.append(self._outgoing.pop(key).packed)
            await publish(batch)
        await trio.lowlevel.checkpoint()

    def _admit(self, read: Iterable[Ask | str]) -> tuple[list[tuple[Ask, Outcome]], bool]:
        """The validation list. Whatever can reject comes before whatever can ignore, so that a node never
        forwards unchecked an ask that the next one would hold against it."""
        now_ms = self._clock.now_ms()
        judged, any_bad = [], False
        for ask in read:
            if isinstance(ask, str) or ask.market != self._market:
                self._counts[f"rejected_{ask if isinstance(ask, str) else 'market'}"] += 1
                any_bad = True
                continue
            outcome = self.book.add(ask, now_ms)
            self._counts[_COUNTER[outcome]] += 1
            judged.append((ask, outcome))
            if ask.key[0] == self._own_key:
                for watcher in self.own_watchers:
                    watcher(ask)
        return judged, any_bad

    def _pass_on(self, judged: list[tuple[Ask, Outcome]]) -> None:
        for ask, outcome in judged:
            if outcome is Outcome.ACCEPTED and len(self._outgoing) < MAX_PASSED_ON:
                self._queue(ask)

    def _queue(self, ask: Ask, within_ms: int = 0) -> None:
        self._outgoing[ask.key] = ask
        if (due_ms := self._clock.steady_ms() + within_ms) < self._flush_ms:
            self._flush_ms = due_ms
            self._alarm.ring()
