"""Time, which a node reads and waits for only through this port."""

from typing import Protocol

import trio


class Clock(Protocol):
    boot: str  # Readings of `steady_ms` can be compared, also between processes, while this stays the same.

    def now_ms(self) -> int:
        """Unix time. It may be wrong, and it may jump, so it dates records and never measures."""

    def steady_ms(self) -> int:
        """Time since some moment. It never jumps, and it goes on while the machine sleeps."""

    async def sleep(self, duration_ms: float, unless: trio.Event | None = None) -> None:
        """Wait this long, which may be for ever, or until the event is set."""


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
