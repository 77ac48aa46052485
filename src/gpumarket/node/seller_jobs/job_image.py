"""The image that one job runs on: pulled, or sent by its buyer, and perhaps changed by a set-up command."""

import hashlib
from collections.abc import Callable, Sequence

import trio
from attrs import define

from gpumarket.lease.jobs.job import JobSpec, JobStatus
from gpumarket.ports.clock import Clock
from gpumarket.ports.machine import Pulled, Sandbox

_QUIET_MS = 2000


@define(eq=False, slots=False)
class JobImage:
    """Gets the image, and keeps the progress that its buyer is shown. Only its own buyer's set-ups are reused."""

    _clock: Clock
    _sandbox: Sandbox
    _buyer: str
    _job: str
    _spec: JobSpec
    _on_bytes: Callable[[int], None]

    def __attrs_post_init__(self) -> None:
        # The prefix of the keys of its buyer's own images. With `no_cache` it names this job too.
        self.keys = f"{self._buyer} {self._job if self._spec.no_cache else ''} "
        self.has_arrived = trio.Event()  # All that the buyer will send of it.
        self._pulled: Pulled | None = None
        self._fetched_ms = 0  # When more of it last arrived.

    def with_progress(self, status: JobStatus) -> JobStatus:
        if (pulled := self._pulled) is None:
            return status
        unpacked = pulled.unpacked if self._clock.steady_ms() - self._fetched_ms > _QUIET_MS else None
        return status._replace(pulled=pulled.fetched, image_bytes=pulled.total, unpacked=unpacked)

    async def sent_before(self) -> str | None:
        """The id of the one that its buyer sends, if this machine has it."""
        return await self._sandbox.own_image(self._job, f"{self.keys}{self._spec.sent_image}")

    async def get(self, registries: Sequence[str], devices: Sequence[str]) -> tuple[str, bool]:
        """Its id, and whether the set-up command has yet to run on it."""
        sandbox, job, spec = self._sandbox, self._job, self._spec
        self._note(Pulled())
        try:
            base_id = await (
                self._load() if spec.sent_image else sandbox.pull(job, spec.image, registries, self._note)
            )
            set_up = await sandbox.own_image(job, self._setup_key(base_id)) if spec.setup else None
            pulled = self._pulled or Pulled()
            await sandbox.unpack(
                job,
                set_up or base_id,
                devices,
                lambda count: self._note(pulled._replace(unpacked=pulled.unpacked + count)),
            )
        finally:
            self._pulled = None
        return set_up or base_id, bool(spec.setup and not set_up)

    async def keep_set_up(self, base_id: str, devices: Sequence[str]) -> str:
        image_id = await self._sandbox.commit(self._job, self._setup_key(base_id), base_id)
        await self._sandbox.unpack(self._job, image_id, devices, lambda _: None)
        return image_id

    async def _load(self) -> str:
        if not await self.sent_before():
            await self.has_arrived.wait()
        # Another job may have brought it meanwhile, and then no files have come.
        key = f"{self.keys}{self._spec.sent_image}"
        return await self.sent_before() or await self._sandbox.load(
            self._job, key, lambda count: self._note(Pulled(0, count))
        )

    def _setup_key(self, base_id: str) -> str:
        spec = self._spec
        made_from = repr((base_id, spec.setup, spec.setup_files, spec.user, spec.workdir))
        return self.keys + hashlib.sha256(made_from.encode()).hexdigest()

    def _note(self, pulled: Pulled) -> None:
        if self._pulled and pulled.fetched > self._pulled.fetched:
            self._fetched_ms = self._clock.steady_ms()
        self._pulled = pulled
        self._on_bytes(pulled.fetched + pulled.unpacked)
