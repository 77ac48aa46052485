"""Virtual time, and a sleep on it that costs a fraction of trio's own. All that uses trio's insides is here."""

import heapq
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import trio
from trio._core import _run
from trio.lowlevel import Abort, RunVar, Task
from trio.testing import MockClock

_timers: RunVar["_Timers | None"] = RunVar("timers", None)


class _Timers:
    """Whenever every task waits, time jumps to the next of these or to the next of trio's deadlines."""

    def __init__(self, runner: Any, grain_ms: int) -> None:
        self._runner = runner
        self._clock: MockClock = runner.clock
        self._grain_ms = grain_ms
        self._times: list[int] = []
        self._sleepers: dict[int, dict[Task, set[Task]]] = {}  # Each with the waiters of its event.

    def jump(self) -> None:
        while self._times and not self._sleepers[self._times[0]]:
            del self._sleepers[heapq.heappop(self._times)]
        own_s = self._times[0] / 1000 if self._times else math.inf
        if (next_s := min(own_s, self._runner.deadlines.next_deadline())) < math.inf:
            self._clock.jump(max(0, next_s - self._clock.current_time()))
        if own_s == next_s < math.inf:
            for task, waiters in self._sleepers.pop(heapq.heappop(self._times)).items():
                waiters.remove(task)
                trio.lowlevel.reschedule(task)

    async def sleep(self, duration_ms: float, unless: Any) -> None:
        task, grain_ms = trio.lowlevel.current_task(), self._grain_ms
        when_ms = math.ceil((round(self._clock.current_time() * 1000) + duration_ms) / grain_ms) * grain_ms
        if (sleepers := self._sleepers.get(when_ms)) is None:
            sleepers = self._sleepers[when_ms] = {}
            heapq.heappush(self._times, when_ms)
        waiters = sleepers[task] = set() if unless is None else unless._tasks
        waiters.add(task)

        def abort(_: object) -> Abort:
            waiters.remove(task)
            return Abort.SUCCEEDED

        try:
            await trio.lowlevel.wait_task_rescheduled(abort)
        finally:
            del sleepers[task]


async def sleep(duration_ms: float, unless: trio.Event | None = None) -> None:
    if duration_ms <= 0 or (unless is not None and unless.is_set()):
        await trio.lowlevel.checkpoint()
    elif duration_ms < math.inf and (timers := _timers.get()):
        await timers.sleep(duration_ms, unless)
    elif duration_ms == math.inf and unless is not None:
        await unless.wait()
    else:
        with trio.move_on_after(duration_ms / 1000):
            await (trio.Event() if unless is None else unless).wait()


@contextmanager
def virtual_time(seed: int, grain_ms: int = 1) -> Iterator[None]:
    """Inside a trio run that has set no timer yet: skip every wait, and take tasks in the seed's order.

    Sleeps end on multiples of `grain_ms`, since each moment at which something happens has a cost."""
    # trio has no public way to seed its scheduler, nor pytest-trio one for a fixture to bring its own clock.
    core: Any = _run
    allowed, core._ALLOW_DETERMINISTIC_SCHEDULING = core._ALLOW_DETERMINISTIC_SCHEDULING, True
    core._r.seed(seed)
    runner = core.GLOBAL_RUN_CONTEXT.runner
    runner.clock = MockClock()
    _timers.set(timers := _Timers(runner, grain_ms))
    runner.clock._autojump, runner.clock.autojump_threshold = timers.jump, 0
    try:
        yield
    finally:
        core._ALLOW_DETERMINISTIC_SCHEDULING = allowed
