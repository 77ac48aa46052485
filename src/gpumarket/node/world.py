"""Everything that the parts of a node share."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from random import Random

import trio

from gpumarket.ports.clock import Clock
from gpumarket.ports.network import Network
from gpumarket.ports.settlement import Hook
from gpumarket.records.keys import Identity
from gpumarket.store.store import Store


@dataclass(frozen=True)
class World:
    identity: Identity
    market: str
    clock: Clock
    random: Random
    network: Network
    store: Store
    hooks: Mapping[str, Hook] = field(default_factory=dict)
    ask_ttl_ms: int = 180_000
    counts: Counter[str] = field(default_factory=Counter)  # What was dropped, and why. Peers choose no key.


class Alarm:
    """A sleep that others can cut short. A ring while nobody sleeps cuts the next one short."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._rung = trio.Event()

    def ring(self) -> None:
        self._rung.set()

    async def sleep(self, duration_ms: float = float("inf")) -> None:
        await self._clock.sleep(max(0, duration_ms), self._rung)
        if self._rung.is_set():
            self._rung = trio.Event()
