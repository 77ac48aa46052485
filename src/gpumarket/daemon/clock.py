"""The clock port on this machine's clocks."""

import time
import uuid
from pathlib import Path

import trio

# Linux's monotonic clock stops during suspend, and a buyer that slept must still pay for that time.
_STEADY = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class SystemClock:
    def __init__(self) -> None:
        try:
            self.boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        except OSError:
            self.boot = str(uuid.uuid4())  # Elsewhere, each start counts as a reboot.

    def now_ms(self) -> int:
        return time.time_ns() // 1_000_000

    def steady_ms(self) -> int:
        return time.clock_gettime_ns(_STEADY) // 1_000_000

    async def sleep(self, duration_ms: float, unless: trio.Event | None = None) -> None:
        with trio.move_on_after(duration_ms / 1000):
            await (trio.sleep_forever() if unless is None else unless.wait())
