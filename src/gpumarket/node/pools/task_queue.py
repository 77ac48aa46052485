"""Which task goes to which worker. Only the tasks that have been begun and are not over are in memory."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import islice

from gpumarket.jobs.tasks.items import Item
from gpumarket.node.pools.worker import Worker

_MOST_READ_AHEAD = 4096
_LEAST_OVERDUE_MS = 2000
_WORTH_WAITING_MS = 30_000  # For a task to become overdue, with a worker that has nothing else to do.


@dataclass(eq=False)
class Task:
    number: int
    item: Item
    holders: dict[Worker, int] = field(default_factory=dict)  # Each with when it was handed the task.
    failures: int = 0
    failed_at: set[Worker] = field(default_factory=set)
    # A worker crashed while it ran. From then on it runs alone, so that no other is blamed.
    is_suspect: bool = False
    is_over: bool = False


class TaskQueue:
    """Every task that is not over is unread, waits, or has a holder."""

    def __init__(self, unread: Iterator[tuple[int, Item]], count: int) -> None:
        self._unread = unread
        self._unread_count = count
        self._last_read = -1
        self._open: dict[int, Task] = {}
        self._waiting: dict[int, Task] = {}
        self.typical_ms: float | None = None  # From being handed to being done.

    def __len__(self) -> int:
        return self._unread_count + len(self._open)

    @property
    def unassigned(self) -> int:
        return self._unread_count + len(self._waiting)

    def take(
        self, worker: Worker, held: Collection[int], others: Collection[Worker], now_ms: int
    ) -> Task | None:
        """A task that has failed at this worker is left to the others, unless it has failed at all of them."""

        def suits(task: Task) -> bool:
            is_too_early = self.typical_ms is None and self._unread_count
            if task.number in held or (task.is_suspect and (held or is_too_early)):
                return False
            return worker not in task.failed_at or task.failed_at.issuperset(others)

        task = next(filter(suits, self._waiting.values()), None)
        if task is None and self._unread_count and len(self._waiting) < _MOST_READ_AHEAD:
            task = self._read()
        return task and self._hand(task, worker, now_ms)

    def take_a_straggler(self, worker: Worker, held: Collection[int], now_ms: int) -> Task | None:
        task = next((each for each in self._overdue(now_ms) if each.number not in held), None)
        return task and self._hand(task, worker, now_ms)

    def adopt(self, number: int, worker: Worker, now_ms: int) -> Task | None:
        """One that the worker still has from before a restart."""
        while self._unread_count and self._last_read < number and len(self._waiting) < _MOST_READ_AHEAD:
            self._read()
        task = self._open.get(number)
        return task and self._hand(task, worker, now_ms)

    def give_back(self, task: Task, worker: Worker) -> None:
        task.holders.pop(worker, None)
        if not (task.holders or task.is_over):
            self._waiting[task.number] = task

    def close(self, task: Task) -> None:
        task.is_over = True
        del self._open[task.number]
        self._waiting.pop(task.number, None)

    def note_time(self, took_ms: int) -> None:
        self.typical_ms = took_ms if self.typical_ms is None else 0.9 * self.typical_ms + 0.1 * took_ms

    def is_overdue(self, task: Task, now_ms: int) -> bool:
        since_ms = max(task.holders.values(), default=now_ms)
        return self.typical_ms is not None and now_ms - since_ms > 2 * self.typical_ms + _LEAST_OVERDUE_MS

    def slots_wanted(self, now_ms: int, most: int) -> tuple[int, int]:
        """Those that have work now, and those that may have soon."""
        if len(self) >= most:
            return most, most
        now, soon = (
            len([*islice(self._overdue(at_ms), most)]) for at_ms in (now_ms, now_ms + _WORTH_WAITING_MS)
        )
        copies = sum(max(1, len(task.holders)) for task in self._open.values()) + self._unread_count
        return min(most, copies + now), min(most, copies + soon)

    def _overdue(self, now_ms: int) -> Iterator[Task]:
        """One that has failed gets no copy, or two workers would hand it back and forth for ever."""
        for task in () if self.unassigned else self._open.values():
            if len(task.holders) == 1 and not task.failures and self.is_overdue(task, now_ms):
                yield task

    def _read(self) -> Task | None:
        if (found := next(self._unread, None)) is None:
            raise OSError(0, "its list of items has been cut short")
        self._unread_count, self._last_read = self._unread_count - 1, found[0]
        task = self._open[found[0]] = self._waiting[found[0]] = Task(*found)
        return task

    def _hand(self, task: Task, worker: Worker, now_ms: int) -> Task:
        self._waiting.pop(task.number, None)
        task.holders[worker] = now_ms
        return task
