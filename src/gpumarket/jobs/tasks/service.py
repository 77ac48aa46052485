"""The seller's side of a batch: it puts each item into the job's task folder, and sends back what the task leaves.

All that it knows is in that folder, so tasks go on through a restart of either node. The job can change the folder
at will, so nothing there is followed or waited for.
"""

import os
import shutil
import stat
from collections import deque
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path

import trio

from gpumarket.jobs.file_service import job_user
from gpumarket.jobs.folder import ENTRY_BYTES, Folder, disk_use, open_file, read_parts
from gpumarket.jobs.relay import together
from gpumarket.jobs.takeover import Takeover
from gpumarket.jobs.tasks.parcels import receive_parcel, send_parcel, skip_parcel
from gpumarket.jobs.transfer import naming_the_file
from gpumarket.jobs.wire import Wire, read_bytes
from gpumarket.lease.jobs.tasks import FOLDER, MAX_HANDED, MAX_ITEM_BYTES, MAX_OUTPUT_BYTES, PATH
from gpumarket.ports.machine import TaskRequest
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.fields import Fields


class TaskService:
    """A job has one stream of tasks. A new one takes over from a broken one."""

    def __init__(self) -> None:
        self._streams = Takeover()

    async def serve(self, job_folder: Path, request: TaskRequest, wire: Wire) -> None:
        with self._streams.of(job_folder), naming_the_file(), ExitStack() as stack:
            await _Tasks(job_folder / FOLDER, request, wire, stack).run()


class _Tasks:
    def __init__(self, top: Path, request: TaskRequest, wire: Wire, stack: ExitStack) -> None:
        self._top = top
        self._folder = Folder(top, ())
        self._folder.owner = job_user(top)
        self._request = request
        self._wire = wire
        self._fd = os.open(top, os.O_RDONLY | os.O_DIRECTORY)
        stack.callback(os.close, self._fd)
        self._go, self._done = (self._open_pipe(name, stack) for name in ("go", "done"))
        self._waiting: deque[int] = deque()
        self._running: dict[int, float] = {}  # Since when.
        self._refused: dict[int, str] = {}  # Why each one's file could not be taken.
        self._sizes: dict[int, int] = {}  # Of each task that has not been taken back.

    async def run(self) -> None:
        with os.scandir(self._fd) as entries:
            names = [each.name for each in islice(entries, MAX_HANDED) if each.name.isascii()]
        for number in sorted(int(name) for name in names if name.isdigit() and len(name) < 10):
            if self._read(number, "started") is None:
                self._remove(number)
            else:
                self._running[number] = trio.current_time()
                self._sizes[number] = disk_use([self._top / str(number)], self._request.limit)
        await self._wire.tell(has=[*self._running])
        await together(self._take_orders, self._report)

    async def _take_orders(self) -> None:
        while True:
            order = await self._wire.hear()
            if "taken" in order:
                if (number := order.integer("taken")) not in (*self._running, *self._waiting):
                    self._remove(number)
                continue
            number = order.integer("task", 0, 10**9 - 1)
            if number in self._sizes or len(self._sizes) >= MAX_HANDED:
                raise BadInput(f"a job may have {MAX_HANDED} tasks at a time, and each of them once.")
            try:
                await self._add(number, order)
                self._waiting.append(number)
            except CannotDo as error:
                self._refused[number] = str(error)
                self._ring(self._done, b"\n")
            self._start_some()

    async def _add(self, number: int, order: Fields) -> None:
        if len(item := read_bytes(order, "item")) > MAX_ITEM_BYTES:
            raise BadInput(f"an item may have {MAX_ITEM_BYTES} bytes.")
        self._sizes[number] = len(item) + ENTRY_BYTES
        room = self._request.limit - sum(self._sizes.values())
        if order.flag("file"):
            if len(steps := read_parts(os.fsdecode(item))) != 1:
                await skip_parcel(self._wire)
                raise CannotDo("file", "the item's name is not a plain file name.")
            place = self._folder.within(str(number)).within("in").within(steps[0])
            self._sizes[number] += (await receive_parcel(self._wire, place, room, steps[0])).total
            item = f"{PATH}/{number}/in/".encode() + item
        elif room < 0:
            raise CannotDo("too_large", "the job's disk is full.")
        with naming_the_file():
            self._write(number, "item", item + b"\n")
            with self._folder.parent((str(number), "out", ""), create=True):
                pass

    def _start_some(self) -> None:
        while self._waiting and len(self._running) < self._request.slots:
            self._running[number := self._waiting.popleft()] = trio.current_time()
            self._write(number, "started", b"")
            self._ring(self._go, b"%d\n" % number)

    async def _report(self) -> None:
        while True:
            with suppress(BlockingIOError):
                os.read(self._done, 65_536)
            for number in [*self._refused]:
                await self._wire.tell(task=number, detail=self._refused.pop(number))
            for number, began_s in [*self._running.items()]:
                took_ms = int(1000 * (trio.current_time() - began_s))
                if (code := self._read(number, "exit") or b"").endswith(b"\n"):
                    del self._running[number]
                    self._start_some()
                    is_number = len(code) < 5 and code[:-1].isdigit()
                    await self._tell_end(number, int(code) % 256 if is_number else 255, took_ms)
                elif self._request.timeout_ms and took_ms > self._request.timeout_ms:
                    self._running[number] = trio.current_time()  # It keeps its slot, since it still runs.
                    await self._wire.tell(task=number, timedOut=True, output=self._read(number, "log") or b"")
            await trio.sleep(0.0005)  # So that a job which keeps writing to `done` cannot keep this busy.
            with trio.move_on_after(0.5):
                await trio.lowlevel.wait_readable(self._done)

    async def _tell_end(self, number: int, code: int, took_ms: int) -> None:
        await self._wire.tell(task=number, exitCode=code, ms=took_ms, output=self._read(number, "log") or b"")
        if not code:
            await send_parcel(self._wire, Folder(self._top, (str(number), "out"), [f"{PATH}/{number}/out"]))

    def _open_pipe(self, name: str, stack: ExitStack) -> int:
        fd = os.open(name, os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=self._fd)
        stack.callback(os.close, fd)
        if not stat.S_ISFIFO(os.fstat(fd).st_mode):
            raise CannotDo("file", f"a task has replaced {PATH}/{name}.")
        return fd

    def _ring(self, pipe: int, data: bytes) -> None:
        with suppress(BlockingIOError):
            os.write(pipe, data)

    def _read(self, number: int, name: str) -> bytes | None:
        """The last bytes of one of the task's files."""
        with suppress(OSError), self._folder.open((str(number), name)) as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - MAX_OUTPUT_BYTES))
            return file.read(MAX_OUTPUT_BYTES)
        return None

    def _write(self, number: int, name: str, data: bytes) -> None:
        with (
            self._folder.parent((str(number), name), create=True) as (fd, _),
            open_file(fd, name, os.O_RDWR | os.O_CREAT | os.O_EXCL) as file,
        ):
            file.write(data)
            self._folder.give(fd, name)

    def _remove(self, number: int) -> None:
        self._sizes.pop(number, None)
        with suppress(OSError, RecursionError):
            shutil.rmtree(str(number), dir_fd=self._fd)
