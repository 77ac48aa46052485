"""Puts a Python strategy on the market's time. Python runs this at start-up, since it is first on PYTHONPATH.

The strategy may have an interpreter of its own, so nothing of the project is imported.
"""

# Imported before `time` is changed, these keep the real clock: they time out on real sockets and locks.
import asyncio
import mmap
import os
import queue  # noqa: F401
import subprocess
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

_LONGEST_NAP_S = 0.05


def _follow(path: Path) -> None:
    with path.open("rb") as file:  # As `Pace` writes it.
        shared = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)).cast("d")
    real, latest_s = SimpleNamespace(**vars(time)), 0.0

    def now_s() -> float:
        nonlocal latest_s
        latest_s = max(latest_s, real.monotonic() + shared[0])
        return latest_s

    def naps(seconds: float) -> Iterator[float]:
        """The market may run slower than it was asked to, so its clock is read again after each."""
        end_s = now_s() + seconds
        yield min(seconds / shared[1], _LONGEST_NAP_S)
        while (left_s := end_s - now_s()) > 0:
            yield min(left_s / shared[1] + 0.001, _LONGEST_NAP_S)

    def sleep(seconds: float) -> None:
        for nap_s in naps(seconds):
            real.sleep(nap_s)

    def paced(real_sleep: Callable[[float], Awaitable[None]]) -> Callable[..., Awaitable[Any]]:
        async def sleep(delay: float, result: Any = None) -> Any:
            for nap_s in naps(delay):
                await real_sleep(nap_s)
            return result

        return sleep

    for module in (asyncio.base_events, subprocess):
        vars(module)["time"] = real
    vars(time).update(sleep=sleep, time=now_s, monotonic=now_s)
    vars(asyncio)["sleep"] = paced(asyncio.sleep)
    with suppress(ImportError):
        import trio

        vars(trio)["sleep"] = paced(trio.sleep)


if clock_file := os.environ.get("GPUMARKET_PRACTICE_CLOCK"):
    with suppress(FileNotFoundError):  # The market is over.
        _follow(Path(clock_file))
