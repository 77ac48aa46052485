"""A batch: a task for each item, on workers that stay warm."""

import shutil
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import trio
from attrs import define

from gpumarket.jobs.log import STDOUT, Chunk, Log
from gpumarket.jobs.tasks.results import ResultFolder, sync_draft
from gpumarket.lease.bid import Ending
from gpumarket.lease.pool import COMPLETED, Failure
from gpumarket.node.pools.record import PoolRecord
from gpumarket.node.pools.task_queue import Task, TaskQueue
from gpumarket.node.pools.worker import Worker
from gpumarket.node.pools.workers import SECRETS_LOST, Workers
from gpumarket.ports.clock import Clock
from gpumarket.records.bounds import MAX_TOKEN_BYTES, RESERVE_BYTES
from gpumarket.records.errors import BadInput, CannotDo, printable

InThread = Callable[[Callable[[], Any]], Awaitable[Any]]

FIRST_TASKS = 5  # If so many fail before any succeeds, the batch stops.
SHOWN_FAILURES = 10

_SHOWN_BYTES = 2000
_BAD_WORKER = 3  # Tasks in a row that failed at one worker, and then succeeded at another.
_RATE_OVER_MS = 60_000


@define(eq=False, slots=False)
class Batch:
    """A task is over once, with a result that is whole or with its last failure. A lost worker costs it no try."""

    _clock: Clock
    _in_thread: InThread
    _log: Log
    _drive: "Callable[[Batch, Worker], Awaitable[None]]"
    record: PoolRecord
    workers: Workers

    def __attrs_post_init__(self) -> None:
        self.settings, self.tally = self.record.pool.settings, self.record.pool.tally
        self.results = ResultFolder(Path(self.settings.outputs))
        self.queue = TaskQueue(iter(()), 0)
        self.held: dict[Worker, dict[int, Task]] = {}  # What each has been handed, and has not reported.
        self._changed = trio.lowlevel.ParkingLot()
        self._blame: Counter[Worker] = Counter()
        self._new_failures = self._failed_by_last_crash = 0
        self._log_offset = self._result_bytes = 0
        self._marks: deque[tuple[int, int]] = deque()  # Times, and the tasks that were left then.
        self._ending: Ending | None = None  # Until it is saved.

    @property
    def running(self) -> int:
        return sum(min(worker.busy, self.settings.concurrency) for worker in self.workers)

    @property
    def left_ms(self) -> int | None:
        (then_ms, then), now_ms = self._marks[0] if self._marks else (0, 0), self._clock.steady_ms()
        over = then - len(self.queue)
        return len(self.queue) * (now_ms - then_ms) // over if over > 0 else None

    async def run(self) -> None:
        is_due = bytearray()
        with self.own_files():
            self._log_offset = self._log.end()
            found, is_due = await self._in_thread(self.results.survey)
            self.tally = self.tally._replace(total=found.total, done=found.done, failed=found.failed)
        with closing(self.results.due(is_due)) as unread:
            self.queue = TaskQueue(unread, sum(is_due))
            await self.workers.run(self)
        await self._in_thread(self.results.tidy)

    def steer(self) -> None:
        tally, slots, now_ms = self.tally, self.settings.concurrency, self._clock.steady_ms()
        if not (self._ending or self.queue):
            failed = Ending("tasks_failed", f"{tally.failed} of {tally.total} tasks failed.")
            self._ending = failed if tally.failed else COMPLETED
        if not any(self.workers) and self.workers.obstacle() == SECRETS_LOST:
            self._ending = self._ending or Ending("secrets", SECRETS_LOST)
        if self._ending:
            return self.record.end(self._ending)
        self.held = {worker: self.held.get(worker, {}) for worker in self.workers}
        for worker, tasks in self.held.items():
            if worker.tunnel:
                worker.busy = sum(not task.is_over for task in tasks.values())
            stuck = [
                task.is_over and self.queue.is_overdue(task, now_ms) for task in [*tasks.values()][:slots]
            ]
            if sum(stuck) == slots and self.queue.unassigned and worker.leaving_ms is None:
                self.replace(worker)
            for task in tasks.values() if worker.leaving_ms is not None else ():
                self.queue.give_back(task, worker)  # It may still finish within its notice.
        least, most = (
            -(-each // slots) for each in self.queue.slots_wanted(now_ms, self.settings.workers * slots)
        )
        at_work = sum(bool(each.busy) for each in self.workers.staying(1) if not each.is_missing)
        self.workers.resize(self.record.pool.current, least, max(most, at_work))
        self._note_progress(now_ms)
        return self.wake()

    def _note_progress(self, now_ms: int) -> None:
        """Once a second while it works, for the estimate of the time left."""
        marks = self._marks
        if any(worker.busy for worker in self.held) and (not marks or now_ms - marks[-1][0] >= 1000):
            marks.append((now_ms, len(self.queue)))
        window_ms = max(_RATE_OVER_MS, 5 * (self.queue.typical_ms or now_ms))
        while len(marks) > 1 and now_ms - marks[1][0] > window_ms:
            marks.popleft()

    async def use(self, worker: Worker) -> None:
        self.held[worker] = {}
        try:
            await self._drive(self, worker)
        finally:
            worker.busy = 0
            for task in self.held.get(worker, {}).values():
                self.queue.give_back(task, worker)

    def note_crash(self, worker: Worker, detail: str) -> bool:
        """Once others have succeeded, an item is the more likely cause than the command. All its tries count as one."""
        held = [*self.held.pop(worker, {}).values()]
        for task in held:
            self.queue.give_back(task, worker)
        for task in held[: self.settings.concurrency]:
            task.is_suspect = True
            self.fail(worker, task, f"its worker failed: {detail}")
        has_failed_more = self.tally.failed > self._failed_by_last_crash
        self._failed_by_last_crash = self.tally.failed
        return has_failed_more or not worker.was_used or self.queue.typical_ms is None

    def give_up(self, ending: Ending) -> None:
        self.record.end(ending)

    def final_fields(self) -> dict[str, Any]:
        return {"tally": self.tally}

    def replace(self, worker: Worker) -> None:
        """Only the end of its container is sure to stop a task that hangs. The others there cost no try."""
        self.record.try_to_save(f"worker {worker.name} is replaced, since a task hangs in it.")
        for task in [*self.held.get(worker, {}).values()]:
            self.release(worker, task)
        worker.leave()

    def new_draft(self) -> Path:
        with self.own_files():
            return self.results.new_draft()
        raise CannotDo("busy", "its folder cannot be written.")

    def wake(self) -> None:
        self._changed.unpark_all()

    async def changed(self) -> None:
        await self._changed.park()

    def next_task(self, worker: Worker, known: set[int], ahead: int = 0) -> Task | None:
        """Beyond its slots a worker gets up to `ahead` more, while that leaves no other without work."""
        held = self.held.setdefault(worker, {})
        slots, now_ms = self.settings.concurrency, self._clock.steady_ms()
        if self.queue.unassigned <= self.settings.workers * (slots + ahead):
            ahead = 0
        if not worker.is_ready or len(held) >= slots + ahead or self._ending or self.record.pool.ending:
            return None
        if any(each.is_suspect for each in held.values()):
            return None
        task = None
        with self.own_files():
            task = self.queue.take(worker, known, self.workers.ready(), now_ms)
        if task := task or self.queue.take_a_straggler(worker, known, now_ms):
            held[task.number], worker.busy, worker.was_used = task, worker.busy + 1, True
        return task

    def adopt(self, worker: Worker, number: int) -> None:
        with self.own_files():
            if task := self.queue.adopt(number, worker, self._clock.steady_ms()):
                self.held[worker][number], worker.busy = task, worker.busy + 1

    async def succeed(self, worker: Worker, task: Task, draft: Path, has_files: bool) -> None:
        with self.own_files():
            if has_files and not task.is_over:
                self._note_size(await self._in_thread(partial(sync_draft, draft)), draft)
            if not task.is_over:
                self.results.keep(task.number, draft)
                self.queue.close(task)
                if worker in task.holders:
                    self.queue.note_time(self._clock.steady_ms() - task.holders[worker])
                self.tally = self.tally._replace(done=self.tally.done + 1)
                self._note_success(worker, task)
            else:
                shutil.rmtree(draft, ignore_errors=True)
        self.release(worker, task)

    def fail(self, worker: Worker, task: Task, detail: str, output: bytes = b"") -> None:
        task.failures += 1
        task.failed_at.add(worker)
        if not task.is_over and task.failures >= self.settings.tries and not task.holders.keys() - {worker}:
            with self.own_files():
                self._report(task, detail, output)
        self.release(worker, task)

    def release(self, worker: Worker, task: Task) -> None:
        if self.held.get(worker, {}).pop(task.number, None):
            worker.busy = max(0, worker.busy - 1)
        self.queue.give_back(task, worker)
        self.wake()
        if not self.queue.unassigned:
            self.record.alarm.ring()

    def note_output(self, task: Task, output: bytes) -> None:
        lines = b"".join(b"[%d] %b\n" % (task.number, line) for line in output.splitlines())
        with suppress(OSError):
            for at in range(0, len(lines), 2**16):
                self._log.append(chunk := Chunk(self._log_offset, STDOUT, lines[at : at + 2**16]))
                self._log_offset = chunk.end

    @contextmanager
    def own_files(self) -> Iterator[None]:
        """If its folder cannot be used, nothing is gained by paying for more results."""
        try:
            yield
        except (OSError, BadInput) as error:
            self.stop(
                Ending("file", f"its folder of results cannot be used: {getattr(error, 'strerror', error)}")
            )

    def stop(self, ending: Ending) -> None:
        self._ending = self._ending or ending
        self.record.alarm.ring()

    def _note_size(self, size: int, draft: Path) -> None:
        """Only a token's results are limited. The owner may fill its own disk."""
        self._result_bytes += size
        if not self.record.pool.token:
            return
        if shutil.disk_usage(draft).free < RESERVE_BYTES or self._result_bytes > MAX_TOKEN_BYTES:
            self.stop(Ending("no_room", "the node has no more room for this token's results."))

    def _note_success(self, worker: Worker, task: Task) -> None:
        del self._blame[worker]
        for other in task.failed_at - {worker}:
            self._blame[other] += 1
            if self._blame[other] >= _BAD_WORKER and other.leaving_ms is None:
                del self._blame[other]
                self.workers.dismiss(other, "tasks fail there that succeed elsewhere.")
        worker.handled += 1
        self.workers.note_works(worker)

    def _report(self, task: Task, detail: str, output: bytes) -> None:
        head = f"Task {task.number}, {printable(task.item.text)}: {detail}\n"
        self._new_failures += self.results.note_failure(task.number, head.encode(errors="replace") + output)
        self.queue.close(task)
        self.tally = self.tally._replace(failed=self.tally.failed + 1)
        if len(failures := self.record.pool.failures) < SHOWN_FAILURES:
            shown = output[-_SHOWN_BYTES:].decode(errors="replace")
            self.record.try_to_save(
                failures=(*failures, Failure(task.number, printable(task.item.text)[:200], detail, shown))
            )
        if self._new_failures >= FIRST_TASKS and self.tally.done == self.tally.done_before and self.queue:
            self.stop(
                Ending("all_failed", f"its first {self.tally.failed} tasks all failed, so it was stopped.")
            )
