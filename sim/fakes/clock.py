"""Virtual time: one true clock for the run, and a fallible one for each machine."""

import trio

from sim.fakes import timers

EPOCH_MS = 1_800_000_000_000


def true_ms() -> int:
    return round(trio.current_time() * 1000)


class SimClock:
    """The clock port. Everything that a node waits for passes through here, so here is where it freezes."""

    def __init__(self) -> None:
        self.error_ms = 0
        self.boot = "0"
        self._booted_ms = 0
        self._thawed: trio.Event | None = None

    @property
    def frozen(self) -> bool:
        return self._thawed is not None

    def now_ms(self) -> int:
        return EPOCH_MS + true_ms() + self.error_ms

    def steady_ms(self) -> int:
        return true_ms() - self._booted_ms

    async def sleep(self, duration_ms: float, unless: trio.Event | None = None) -> None:
        await timers.sleep(duration_ms, unless)
        if self._thawed is not None:
            await self.awake()

    async def awake(self) -> None:
        while self._thawed is not None:
            await self._thawed.wait()

    def reboot(self) -> None:
        self.boot, self._booted_ms = str(int(self.boot) + 1), true_ms()

    def freeze(self) -> None:
        if self._thawed is None:
            self._thawed = trio.Event()

    def thaw(self) -> None:
        if self._thawed is not None:
            self._thawed.set()
            self._thawed = None
