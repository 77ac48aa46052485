"""One try at a job, on one lease: it delivers the inputs, and follows the job until it has stopped."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

import trio
from attrs import define

from gpumarket.jobs.log import Log
from gpumarket.jobs.log_stream import copy_log
from gpumarket.jobs.transfer import Progress, naming_the_file
from gpumarket.lease.jobs.group import Group
from gpumarket.lease.jobs.idleness import Idleness
from gpumarket.lease.jobs.job import IMAGE, Cause, JobState, JobStatus
from gpumarket.lease.jobs.order import JobOrder
from gpumarket.lease.jobs.pace import Pace
from gpumarket.node.buyer_jobs.job_client import PASSING, JobClient
from gpumarket.node.buyer_jobs.job_files import JobFiles
from gpumarket.node.buyer_jobs.job_history import Part
from gpumarket.ports.clock import Alarm, Clock
from gpumarket.ports.network import NoAnswer
from gpumarket.records.errors import CannotDo

T = TypeVar("T")

RETRY_MS = 1000
SECRETS_LOST = JobStatus.failure(
    "secrets", "this node has restarted, and secrets are not kept. Order it again."
)

_CAUSES = {"too_large": Cause.DISK, "file": "input", "not_found": "input", "no_room": Cause.STALLED}
_SETUP_POLL_MS = 1000
_QUICK_RETRIES = 10  # Of a copy, before its user is told.
_VOLUME_SHARE = 10  # After a copy of its volumes, it pauses for this many times as long as that took.
_WRITTEN_BYTES_A_MS, _FASTEST_BYTES_A_MS = 20_000, 100_000
_PREPARED_WITHIN_MS = 50_000
_PENDING_POLL_MS = 100
_RUNNING_POLL_MS = 5000  # The end of its log says sooner that it has stopped.


@define(eq=False, slots=False)
class Attempt:
    """Owns one try of a job on one lease: its transfers, its copy of the log, and the seller's last status."""

    _clock: Clock
    client: JobClient
    _order: JobOrder
    _log: Log
    _files: JobFiles
    _secrets: Mapping[str, str]
    _tell: Callable[[str], None]
    _is_all_ready: Callable[[], bool]  # Asked only for a job in a group.
    _newer_group: Callable[[int], Group | None]  # Than this version.

    def __attrs_post_init__(self) -> None:
        self._alarm = Alarm(self._clock)
        self._group_alarm, self._members_alarm = Alarm(self._clock), Alarm(self._clock)
        self.status = JobStatus()
        self.pace = Pace()
        self._moved = 0  # By the transfers that are over.
        self.transfer: tuple[str, Progress] | None = None
        self.trouble: str | None = None  # Why the seller cannot be heard now.
        self._copy_troubles: dict[str, str] = {}  # By what keeps failing to be copied.
        self._failure: JobStatus | None = None
        self.idleness = Idleness(self._clock.steady_ms())
        self.image_ms = 0  # That its seller was seen to spend on the image and the set-up command.
        self._heard_ms = self._clock.steady_ms()
        # Its seller is waiting, because this node is reading its files or the rest of its group is not ready.
        self._is_awaited = False
        self._parts: list[Part] = []
        self._awaited_ms = self._preparing_ms = self._done = self._pulled = 0

    @property
    def excused_ms(self) -> int:
        """How much of a slow start is not the seller's fault: transfers, waits, and writing its files and image."""
        pulled = min(self._pulled, self.pace.moving_ms * _FASTEST_BYTES_A_MS)  # It is only the seller's word.
        size = pulled + sum(part.sent.tree.size for part in self._parts)
        return self.pace.moving_ms + self._awaited_ms + self._preparing_ms + size // _WRITTEN_BYTES_A_MS

    @property
    def copy_trouble(self) -> str | None:
        return next(iter(self._copy_troubles.values()), None)

    @property
    def group(self) -> Group | None:
        return self._order.spec.group

    @property
    def phase(self) -> str:
        if self.status.state is not JobState.PENDING:
            return "setup" if self.status.is_setting_up else "running"
        if self.transfer:
            return "image" if self.transfer[0] == IMAGE else "data"
        return "starting" if self.status.pulled is None else "image"

    def notice(self) -> None:
        self._alarm.ring()
        self._group_alarm.ring()
        self._members_alarm.ring()

    async def follow(self, every_ms: int, goes_on: Callable[[JobStatus], bool]) -> JobStatus | None:
        """Until the job is over or `goes_on` says no. Returns a failure that the seller does not know of."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._deliver, nursery, every_ms)
            while not self._failure and goes_on(self.status) and not self.status.state.is_final:
                await self._alarm.sleep()
            nursery.cancel_scope.cancel()
        return self._failure

    async def last_status(self, patience_ms: int) -> JobStatus | None:
        """How it ended, once its notice has passed. None if the seller does not say."""
        until_ms = self._clock.steady_ms() + self.client.terms.notice_ms + 60_000
        with suppress(CannotDo):
            while not self.status.state.is_final and self._clock.steady_ms() < until_ms:
                self.status = await self.retry(partial(self.client.call, "status"), patience_ms)
                await self._clock.sleep(0 if self.status.state.is_final else _PENDING_POLL_MS)
        return self.status if self.status.state.is_final else None

    async def copy_log(self) -> None:
        with naming_the_file():
            offset = self._log.end()
            async with self.client.open("log", offset=offset) as wire:
                await copy_log(wire, self._log, offset)

    async def move(
        self, what: str, transfer: Callable[[Progress], Awaitable[object]], patience_ms: float
    ) -> Progress:
        self.transfer = (what, progress := Progress())
        self._alarm.ring()
        try:
            await self.retry(partial(transfer, progress), patience_ms)
        finally:
            self.transfer = None
            self._alarm.ring()
        self._name_left_out(what, progress.left_out)
        return progress

    def _name_left_out(self, what: str, names: Sequence[str]) -> None:
        if names:
            self._tell(
                f"left out of the {what}, as special files or links that lead outside: {', '.join(names)}"
            )

    async def retry(self, call: Callable[[], Awaitable[T]], patience_ms: float = float("inf")) -> T:
        """Until it works, is refused for good, or has kept failing for this long."""
        clock, since_ms = self._clock, None
        while True:
            began_ms = clock.steady_ms()
            try:
                found = await call()
            except (NoAnswer, CannotDo) as error:
                if isinstance(error, CannotDo) and error.code not in PASSING:
                    raise
                was_getting_somewhere = clock.steady_ms() - began_ms > 30_000
                if since_ms is None or was_getting_somewhere:
                    since_ms = clock.steady_ms()
                self.trouble = (
                    f"the seller did not answer: {error}." if isinstance(error, NoAnswer) else str(error)
                )
                if (failing_ms := clock.steady_ms() - since_ms) >= patience_ms:
                    raise CannotDo("no_answer", self.trouble) from None
                await clock.sleep(min(max(RETRY_MS, failing_ms // 10), 60_000))
            else:
                self.trouble = None
                return found

    async def _deliver(self, nursery: trio.Nursery, every_ms: int) -> None:
        try:
            self._hear(await self.retry(partial(self.client.call, "submit", **self._order.spec.to_json())))
            polling = Alarm(self._clock)
            nursery.start_soon(self._poll, polling)
            if self._order.spec.group and self._order.spec.group.has_network:
                nursery.start_soon(self._keep_telling_members)
            if not self.status.has_inputs:
                await self._send_all()
                while self._order.spec.group and not (self.status.has_image and self._is_all_ready()):
                    self._is_awaited = self.status.has_image
                    await self._group_alarm.sleep()
                self._is_awaited = False
                await self.retry(partial(self.client.call, "go", secrets=dict(self._secrets)))
            elif self._order.spec.group:
                self._is_all_ready()  # After a restart, the others must still hear that this one is.
        except CannotDo as error:
            # The seller refuses more once the job is over, and its own account of that says more.
            if error.code != "not_running":
                self._failure = JobStatus.failure(_CAUSES.get(error.code, error.code), str(error))
                self._alarm.ring()
            return
        if not self._order.is_pooled:
            nursery.start_soon(self._keep_copying, "checkpoint", self._files.copy_checkpoint, every_ms, 0)
        if self._order.writes_volumes:
            nursery.start_soon(
                self._keep_copying, "volumes", self._files.copy_volumes, every_ms, _VOLUME_SHARE
            )
        with suppress(CannotDo):
            await self.retry(self.copy_log)
        polling.ring()

    async def _keep_telling_members(self) -> None:
        version = 0  # After a restart, its seller may have any.
        while True:
            if (group := self._newer_group(version)) is None:
                await self._members_alarm.sleep()
                continue
            try:
                await self.retry(partial(self.client.call, "regroup", group=group.to_json()))
                version = group.version
            except CannotDo as error:
                if error.code != "not_running":
                    self._tell(f"its seller has not taken in the group's new rank: {error}")
                await self._clock.sleep(_RUNNING_POLL_MS)

    async def _send_all(self) -> None:
        if self._order.spec.secrets and not self._secrets:
            raise CannotDo(SECRETS_LOST.cause or "", SECRETS_LOST.detail or "")
        self._is_awaited = True
        await self._files.prepare()
        self._is_awaited, self._parts = False, self._files.parts()
        for part in self._parts:
            self._name_left_out(part.what, part.sent.left_out)
            progress = await self.move(part.what, partial(self._files.send, self.client, part), float("inf"))
            self._moved += progress.moved
            if part.name == IMAGE:
                await self.retry(partial(self.client.call, "load"))

    async def _poll(self, polling: Alarm) -> None:
        began_ms = self._clock.steady_ms()
        try:
            while True:
                slower_ms = min(1000, (self._clock.steady_ms() - began_ms) // 20)
                is_pending = self.status.state is JobState.PENDING
                running_ms = _SETUP_POLL_MS if self.status.is_setting_up else _RUNNING_POLL_MS
                if self._order.idle_ms:  # The status has `cpu_ms`, by which idleness is judged.
                    running_ms = min(running_ms, self._order.idle_ms // 6 or running_ms)
                await polling.sleep(max(_PENDING_POLL_MS, slower_ms) if is_pending else running_ms)
                self._hear(await self.retry(partial(self.client.call, "status")))
        except CannotDo as error:
            self._failure = JobStatus.failure("lost", f"the seller has lost the job: {error}")
            self._alarm.ring()

    async def _keep_copying(
        self, what: str, copy: Callable[[JobClient, Progress], Awaitable[object]], every_ms: int, share: int
    ) -> None:
        failures = rest_ms = 0
        while True:
            is_retry = 0 < failures < _QUICK_RETRIES
            await self._clock.sleep(RETRY_MS if is_retry else max(RETRY_MS, every_ms, rest_ms))
            began_ms = self._clock.steady_ms()
            try:
                if self.status.state is JobState.RUNNING:
                    if await copy(self.client, Progress()):
                        self.idleness.note_use(self._clock.steady_ms())
                    await self._files.tidy()
                failures = 0
                self._copy_troubles.pop(what, None)
            except NoAnswer:
                failures += 1
            except CannotDo as error:
                failures += 1
                if failures >= _QUICK_RETRIES and what not in self._copy_troubles:
                    self._copy_troubles[what] = f"the {what} cannot be copied: {error}"
                    self._tell(self._copy_troubles[what])
            rest_ms = min(share * (self._clock.steady_ms() - began_ms), 300_000)

    def _hear(self, status: JobStatus) -> None:
        now_ms = self._clock.steady_ms()
        if self.status.is_setting_up or (self.status.pulled is not None and status.pulled is not None):
            self.image_ms += now_ms - self._heard_ms
        if status.state is JobState.PENDING or status.is_setting_up:
            self.idleness.note_use(now_ms)
        elif status.cpu_ms is not None:
            self.idleness.note_cpu(status.cpu_ms, now_ms)
        done = self.transfer[1].done if self.transfer else 0
        if self._is_awaited or done != self._done:
            self._awaited_ms += now_ms - self._heard_ms
        if status.is_preparing:
            self._preparing_ms = min(self._preparing_ms + now_ms - self._heard_ms, _PREPARED_WITHIN_MS)
        self._done, self._pulled = done, max(self._pulled, status.pulled or 0)
        self.status, self._heard_ms = status, now_ms
        sent = self._moved + (self.transfer[1].moved if self.transfer else 0)
        for what, count in (("image", status.pulled), ("unpacked", status.unpacked), ("inputs", sent)):
            self.pace.note(what, count or 0, now_ms)
        self.notice()
