"""The feed keeps the book current: it judges gossip, and publishes what this node has to say."""

from collections.abc import Iterable

import trio

from gpumarket.market.ask import Ask, AskKey, BadAsk, read_ask
from gpumarket.market.book import Book, Outcome
from gpumarket.node.world import World
from gpumarket.ports.clock import Alarm
from gpumarket.ports.network import MAX_GOSSIP_BYTES, Verdict
from gpumarket.records.errors import BadInput
from gpumarket.records.packing import join_list, split_list

MAX_ASKS_PER_MESSAGE = 256
MAX_PASSED_ON = 512  # Asks of others waiting to be published. More wait for their sellers' next refresh.

# Outcomes after which peers further on may still want the ask.
_NEWS = (Outcome.ACCEPTED, Outcome.EARLY, Outcome.BOOK_FULL)
_COUNTER = {outcome: f"asks_{outcome}" for outcome in Outcome}


class Feed:
    def __init__(self, world: World) -> None:
        self._world = world
        self.book = Book()
        self._outgoing: dict[AskKey, Ask] = {}
        self._alarm = Alarm(world.clock)

    def judge(self, _peer: str, data: bytes) -> Verdict:
        try:
            packed_asks = split_list(data, MAX_ASKS_PER_MESSAGE)
        except BadInput:
            self._world.counts["rejected_message"] += 1
            return Verdict.REJECT
        judged, any_bad = self._admit(packed_asks)
        if any_bad:
            # The message stops here, so its good asks travel on in one of our own.
            self._pass_on(judged)
            return Verdict.REJECT
        return Verdict.ACCEPT if any(outcome in _NEWS for _, outcome in judged) else Verdict.IGNORE

    def learn(self, packed_asks: Iterable[bytes]) -> bool:
        """Take asks that came by a sync or in a seller's answer. False if any was provably bad.

        They are passed on, because their own gossip will be old news here and stop.
        """
        judged, any_bad = self._admit(packed_asks)
        if len(self._world.network.peers()) > 1:
            self._pass_on(judged)
        return not any_bad

    def announce(self, ask: Ask) -> None:
        self.book.add(ask, self._world.clock.now_ms(), own=True)
        self._outgoing[ask.key] = ask
        self._alarm.ring()

    async def run(self) -> None:
        while True:
            self.book.forget(self._world.clock.steady_ms())
            await self._alarm.sleep(10_000)
            self.book.expire(self._world.clock.now_ms())
            await self.flush()

    async def flush(self) -> None:
        while self._outgoing:
            batch: list[bytes] = []
            room = MAX_GOSSIP_BYTES - 3  # The list's header.
            for key, ask in list(self._outgoing.items())[:MAX_ASKS_PER_MESSAGE]:
                if (room := room - len(ask.packed)) < 0:
                    break
                batch.append(self._outgoing.pop(key).packed)
            await self._world.network.publish(join_list(batch))
        await trio.lowlevel.checkpoint()

    def _admit(self, packed_asks: Iterable[bytes]) -> tuple[list[tuple[Ask, Outcome]], bool]:
        """The validation list. Whatever can reject comes before whatever can ignore, so that a node never
        forwards unchecked an ask that the next one would hold against it."""
        world, now_ms = self._world, self._world.clock.now_ms()
        judged, any_bad = [], False
        for packed in packed_asks:
            try:
                ask = read_ask(packed)
                if ask.market != world.market:
                    raise BadAsk("it is for another market.", "market")
            except BadAsk as bad:
                world.counts[f"rejected_{bad.code}"] += 1
                any_bad = True
                continue
            outcome = self.book.add(ask, now_ms)
            world.counts[_COUNTER[outcome]] += 1
            judged.append((ask, outcome))
        return judged, any_bad

    def _pass_on(self, judged: list[tuple[Ask, Outcome]]) -> None:
        for ask, outcome in judged:
            if outcome is Outcome.ACCEPTED and len(self._outgoing) < MAX_PASSED_ON:
                self._outgoing[ask.key] = ask
                self._alarm.ring()
