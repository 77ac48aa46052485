"""The wires between simulated nodes: who is linked, what is cut, and what happens to a message on its way."""

import heapq
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any, Protocol

import trio

from sim.fakes import timers
from sim.fakes.clock import SimClock, true_ms

GOSSIP_GRAIN_MS = 20  # Gossip arrives on these boundaries, so that one wake-up delivers much of it.

_SLOW_MS = 500  # A message later than this counts as trouble, for the checker of promise 6.


@dataclass
class Weather:
    """Delays differ from one message to the next, which is what reorders them."""

    least_delay_ms: int = 5
    most_delay_ms: int = 40
    loss: float = 0.0
    duplication: float = 0.0
    straggling: float = 0.0  # The share of messages that take up to `straggle_ms`.
    straggle_ms: int = 15_000


@dataclass
class Line:
    """A machine's line to the internet, for its streams with another that has one. Two may share it."""

    delay_ms: int = 0  # One way, to where all lines meet.
    up_bps: float = math.inf
    down_bps: float = math.inf
    # Its router lets no hole be punched, so it reaches another such through a relay.
    is_relayed: bool = False
    sends_until_ms: float = 0
    receives_until_ms: float = 0


class End(Protocol):
    """A node's network, as the fabric sees it."""

    clock: SimClock

    def set_link(self, peer: str, is_up: bool) -> None: ...


class Fabric:
    def __init__(self, random: Random) -> None:
        self.random = random
        self.weather = Weather()
        self.networks: dict[str, End] = {}
        self.lines: dict[str, Line] = {}
        self.detours_ms: dict[frozenset[str], int] = {}  # One way, between these two alone.
        self.on_loss: Callable[[str, str, int], None] = lambda _from, _to, _for_ms: None
        self._wanted: dict[str, dict[str, None]] = {}
        self._cuts: Counter[tuple[str, str]] = Counter()
        self._calls: dict[int, list[tuple[Callable[..., None], tuple[Any, ...]]]] = {}
        self._times: list[int] = []
        self._sooner, self._next_ms = trio.Event(), math.inf

    async def run(self) -> None:
        while True:
            while self._times and self._times[0] <= true_ms():
                for call, arguments in self._calls.pop(heapq.heappop(self._times)):
                    call(*arguments)
            self._sooner, self._next_ms = trio.Event(), self._times[0] if self._times else math.inf
            await timers.sleep(self._next_ms - true_ms(), self._sooner)

    def at(self, when_ms: int, call: Callable[..., None], *arguments: object) -> None:
        calls = self._calls.get(when_ms)
        if calls is None:
            calls = self._calls[when_ms] = []
            heapq.heappush(self._times, when_ms)
            if when_ms < self._next_ms:
                self._sooner.set()
        calls.append((call, arguments))

    def delays_ms(self, sender: str, receiver: str) -> list[int]:
        """How long each copy of a message takes: none if it is lost, and two if it is duplicated."""
        weather, draw = self.weather, self.random.random
        if (self._cuts and self._cuts[sender, receiver]) or (weather.loss and draw() < weather.loss):
            return []
        span_ms = weather.most_delay_ms - weather.least_delay_ms
        if weather.straggling and draw() < weather.straggling:
            span_ms = weather.straggle_ms
        delays_ms = [weather.least_delay_ms + int(draw() * span_ms)]
        if weather.duplication and draw() < weather.duplication:
            delays_ms.append(weather.least_delay_ms + int(draw() ** 4 * weather.straggle_ms))
        return delays_ms

    def send(
        self, sender: str, receiver: str, timeout_ms: int, call: Callable[..., None], *arguments: object
    ) -> None:
        """A request or an answer: `call` happens each time that a copy arrives."""
        delays_ms = self.delays_ms(sender, receiver)
        if not delays_ms or min(delays_ms) > _SLOW_MS:
            self.on_loss(sender, receiver, timeout_ms)
        for delay_ms in delays_ms:
            self.at(true_ms() + delay_ms, call, *arguments)

    def is_relayed(self, one: str, other: str) -> bool:
        return all(key in self.lines and self.lines[key].is_relayed for key in (one, other))

    def one_way_ms(self, one: str, other: str) -> int:
        if one not in self.lines or other not in self.lines:
            return 0
        return (
            self.lines[one].delay_ms
            + self.lines[other].delay_ms
            + self.detours_ms.get(frozenset((one, other)), 0)
        )

    def truth_of(self, one: str, other: str) -> tuple[int, float, bool]:
        """A link's round trip, its bandwidth the slower way, and whether it is relayed."""
        lines = [self.lines[key] for key in (one, other) if key in self.lines]
        least_bps = min(min(line.up_bps, line.down_bps) for line in lines) if lines[1:] else math.inf
        return 2 * self.one_way_ms(one, other), least_bps, self.is_relayed(one, other)

    def arrival_ms(self, sender: str, receiver: str, size: int) -> float:
        """When a frame that is sent now arrives. It queues at both lines, behind the frames of all other streams."""
        if sender not in self.lines or receiver not in self.lines:
            return 0
        up, down = self.lines[sender], self.lines[receiver]
        up.sends_until_ms = max(up.sends_until_ms, true_ms()) + 8000 * size / up.up_bps
        down.receives_until_ms = max(down.receives_until_ms, true_ms()) + 8000 * size / down.down_bps
        return max(up.sends_until_ms, down.receives_until_ms) + self.one_way_ms(sender, receiver)

    def link(self, one: str, other: str) -> None:
        """Keep these two connected whenever they can be, as `--peer` does."""
        self._wanted.setdefault(one, {})[other] = None
        self._wanted.setdefault(other, {})[one] = None
        self.mend(one, other)

    def cut(self, sender: str, receiver: str, by: int = 1) -> None:
        """Lose all that goes this way. Cuts are counted, so that two may overlap, and `by=-1` undoes one."""
        self._cuts[sender, receiver] += by
        if not self._cuts[sender, receiver]:
            del self._cuts[sender, receiver]
        self.mend(sender, receiver)

    def is_cut(self, one: str, other: str) -> bool:
        return bool(self._cuts[one, other] or self._cuts[other, one])

    def refresh(self, key: str) -> None:
        """Bring a node's connections into line, after it has started, stopped, slept or woken."""
        for other in self._wanted.get(key, ()):
            self.mend(key, other)

    def mend(self, one: str, other: str) -> None:
        ends = self.networks.get(one), self.networks.get(other)
        # A cut in one direction leaves the connection standing, so neither side can tell.
        is_up = other in self._wanted.get(one, ()) and not (self._cuts[one, other] and self._cuts[other, one])
        is_up = is_up and all(end and not end.clock.frozen for end in ends)
        for end, key in zip(ends, (other, one), strict=True):
            if end:
                end.set_link(key, is_up)
