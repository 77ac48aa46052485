"""Holds virtual time to a multiple of real time, and shows it to other processes."""

import mmap
import os
import time
from pathlib import Path

import trio

from sim.fakes.clock import EPOCH_MS

_TICK_S = 0.005  # Real time. A request may wait this long to be noticed.


class Pace:
    """Time still jumps only when every task waits. So on a slow computer the market runs slower, and no lease
    lapses for want of a processor, as it would on a clock with a fixed rate."""

    def __init__(self, speed: float, folder: Path) -> None:
        self._speed = speed
        self._path = folder / "clock"
        self._path.write_bytes(bytes(16))
        with self._path.open("r+b") as file:
            # How far the market's Unix time is ahead of the computer's monotonic clock, and the speed.
            self._shared = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")
        self._shared[1] = speed
        self._show()

    def variables(self) -> dict[str, str]:
        """With these, a Python program sleeps and tells the time by the market's clock."""
        paths = [str(Path(__file__).with_name("site")), os.environ.get("PYTHONPATH")]
        return {
            "GPUMARKET_PRACTICE_CLOCK": str(self._path),
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        }

    async def run(self) -> None:
        due_s = time.monotonic()
        while True:
            await trio.sleep(_TICK_S * self._speed)
            due_s = max(due_s + _TICK_S, time.monotonic() - _TICK_S)  # Lost time is not made up in a rush.
            # The whole loop stops, since it would take any wait of its own as leave to jump ahead.
            time.sleep(max(0, due_s - time.monotonic()))
            self._show()

    def _show(self) -> None:
        self._shared[0] = EPOCH_MS / 1000 + trio.current_time() - time.monotonic()
