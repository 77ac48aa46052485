"""The sandbox port on podman. A container is set up, shown to be confined, and only then handed to its keeper."""

import logging
import os
import re
import shutil
import socket
import subprocess
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import psutil
import trio

from gpumarket.jobs.log import Log
from gpumarket.lease.jobs.job import FOLDERS, IMAGE, Cause, JobSpec
from gpumarket.machine import cdi, container, keeping, problems, processors, secrets
from gpumarket.machine.confinement import Isolation
from gpumarket.machine.egress import serve_proxy
from gpumarket.machine.file_worker import FileWorker
from gpumarket.machine.images import Images
from gpumarket.machine.job_options import ImageConfig, launch_of, lay_out
from gpumarket.machine.job_processes import JobProcesses
from gpumarket.machine.limit_checks import used_cpu_ms
from gpumarket.machine.loopback import Loopback
from gpumarket.machine.own_images import OwnImages
from gpumarket.machine.podman import LEASE_LABEL, NODE_LABEL, over_all_users, podman
from gpumarket.machine.shell import open_shell
from gpumarket.machine.trial import TrialResult, run_trial
from gpumarket.machine.tun import Tun
from gpumarket.market.offers.images import Image
from gpumarket.ports.machine import (
    Allotment,
    CacheUse,
    Exit,
    FileRequest,
    Pulled,
    Shell,
    TaskRequest,
    TreeRequest,
)
from gpumarket.ports.network import Stream
from gpumarket.records.errors import CannotDo

log = logging.getLogger(__name__)

_TRIM_EVERY_S = 3600


class PodmanSandbox:
    """Owns this node's containers, their folders and their sockets. Jobs outlive it, and a new one finds them."""

    def __init__(self, home: Path, key: str, cache_mb: int, data_cache_mb: int = 0) -> None:
        self._root = home / "sandbox"
        self._key = key
        self._images = Images(home / "images.json", cache_mb)
        self._own_images = OwnImages(home / "own-images.json", self._images)
        self._last_image: ImageConfig | None = None
        self._caches = home / "caches"
        self._files = FileWorker(self._caches, self._root, data_cache_mb * 2**20)
        self._trials: dict[str, TrialResult] = {}  # Of each device's last trial.
        self._failed: set[str] = set()  # The devices on which a start has failed since then.
        # podman locks its store while it copies an image. Other calls wait here, where they do not time out.
        self._store = trio.Lock()
        self._listeners: dict[str, socket.socket] = {}
        self._links: dict[str, dict[int, socket.socket]] = {}
        self._tuns: dict[str, Tun] = {}
        self._loopbacks: dict[str, Loopback] = {}  # Of the jobs that have been connected to.
        self._keepers: dict[str, subprocess.Popen[bytes]] = {}
        self._container_ids: dict[Path, str] = {}
        self._processors: dict[Path, Collection[int]] = {}
        for folder in self._root.glob("*"):
            with suppress(OSError, ValueError, LookupError):
                self._container_ids[folder] = Loopback(folder).container_id()
                if keeping.is_kept(folder):
                    self._processors[folder] = os.sched_getaffinity(Loopback(folder).pid())

    def is_job(self, container_id: str) -> bool:
        return container_id in self._container_ids.values()

    def share(self, cards: int) -> tuple[int, int]:
        """Half of the machine, so that its owner keeps the other half."""
        vcpu, ram_mb = os.cpu_count() or 1, psutil.virtual_memory().total // 2**20
        return max(1, vcpu // 2 // cards), max(64, ram_mb // 2 // cards)

    def check_devices(self, devices: Sequence[str]) -> None:
        cdi.check_distinct(devices)

    async def obstacle(self, devices: Sequence[str]) -> str | None:
        try:
            verdict = await self._try(devices)
        except CannotDo as error:
            return str(error)
        return None if verdict.isolation else str(verdict.problem)

    def limitation(self, devices: Sequence[str]) -> str | None:
        verdicts = (self._trials[device] for device in devices if device in self._trials)
        return next((str(each.problem) for each in verdicts if each.isolation and each.problem), None)

    def no_network(self, devices: Sequence[str]) -> str | None:
        verdicts = (self._trials[device] for device in devices if device in self._trials)
        return next((str(each.no_network) for each in verdicts if each.no_network), None)

    def is_in_doubt(self, devices: Sequence[str]) -> bool:
        return not self._failed.isdisjoint(devices) or problems.of_specs(devices) is not None

    async def sweep(self, keep: Collection[str]) -> None:
        if not (self._root.exists() and shutil.which("podman")):  # A buyer need not have podman.
            return
        kept = {self._container(job) for job in keep}
        listed = await podman(
            "ps", "--all", f"--filter=label={NODE_LABEL}={self._key}", "--format={{.Names}}"
        )
        for name in set(listed.split()) - kept:
            log.warning("removing the container %s, which belongs to no job", name)
            await container.remove(name)
        for folder in set(self._root.iterdir()) - {self._path(job) for job in keep}:
            await secrets.remove(folder)
            await _remove_tree(folder)

    async def keep_tidy(self) -> None:
        while True:
            await self._trim_caches()
            await trio.sleep(_TRIM_EVERY_S)

    async def caches(self) -> list[CacheUse]:
        listed = await self._files.ask("list") if self._has_caches() else []
        uses = {each[0]: CacheUse(*each) for each in listed}
        for key, size in (await self._own_images.sizes()).items():
            use = uses.get(buyer := key.partition(" ")[0], CacheUse(buyer, 0, None))
            uses[buyer] = use._replace(image_bytes=use.image_bytes + size)
        return list(uses.values())

    async def clear_cache(self, buyer: str) -> None:
        if self._has_caches():
            await self._files.ask("clear", buyer)
        await self._own_images.forget(buyer)

    def folder(self, job: str) -> Path:
        folder = self._path(job)
        for name in FOLDERS:
            (folder / name).mkdir(parents=True, exist_ok=True)
        return folder

    async def copy(self, job: str, request: FileRequest | TreeRequest | TaskRequest, buyer: Stream) -> None:
        if isinstance(request, TreeRequest) and request.name == IMAGE:
            request = request._replace(limit=self._images.cache_bytes)
        with _system_errors():
            await self._files.serve(self.folder(job), request, buyer)

    async def pull(
        self, job: str, image: Image, registries: Sequence[str], on_bytes: Callable[[Pulled], None]
    ) -> str:
        with _system_errors():
            return await self._images.fetch(job, image, self.folder(job), registries, on_bytes)

    async def own_image(self, job: str, key: str) -> str | None:
        with _system_errors():
            return await self._own_images.find(job, key)

    async def load(self, job: str, key: str, on_bytes: Callable[[int], None]) -> str:
        with _system_errors():
            image_id = await self._own_images.load(job, key, self._path(job), on_bytes)
            for name in ("layout", IMAGE):
                await _remove_tree(self._path(job) / name)
            return image_id

    async def commit(self, job: str, key: str, base_id: str) -> str:
        with _system_errors():
            if not (image_id := await self._own_images.find(job, key)):
                base, name = await ImageConfig.of(base_id), self._container(job)
                image_id = await self._own_images.commit(job, key, name, base, self._path(job))
            await self.remove(job)
            keeping.forget_start(self._path(job))
            return image_id

    async def unpack(
        self, job: str, image_id: str, devices: Sequence[str], on_bytes: Callable[[int], None]
    ) -> None:
        with _system_errors():
            isolation, name = await self._isolation(devices), self._container(job)
            if not self._images.is_unpacked(image_id, isolation):
                async with self._store:
                    await self._images.unpack(image_id, isolation, name, {NODE_LABEL: self._key}, on_bytes)

    def set_deadline(self, job: str, steady_ms: int, notice_ms: int) -> None:
        with _system_errors():
            keeping.write_deadline(self._path(job), steady_ms, notice_ms)

    async def start(
        self, job: str, image_id: str, spec: JobSpec, allotment: Allotment, values: Mapping[str, str]
    ) -> None:
        with self._noting_failure(allotment.devices), _system_errors():
            if keeping.was_started(folder := self.folder(job)):
                return
            if values.keys() != {*spec.secrets}:
                raise CannotDo(Cause.STALLED, "the seller's node restarted, and so lost the job's secrets.")
            # A set-up gets no network. Its result is cached, so the other ranks may not be running theirs.
            if spec.setup and spec.group:
                spec = replace(spec, group=spec.group._replace(has_network=False))
            isolation, image = await self._isolation(allotment.devices), await self._config_of(image_id)
            chosen = self._processors[folder] = processors.choose(allotment.vcpu, self._processors.values())
            lay_out(folder, spec, chosen)
            launch = launch_of(folder, image, spec, isolation, len(chosen), len(allotment.devices))
            launch.options[:0] = await secrets.create(folder, values)
            labels, logged = {NODE_LABEL: self._key, LEASE_LABEL: job}, Log(folder / "log").end()
            async with self._store:
                with _buyers_faults():
                    ready = await container.set_up(
                        self._container(job), labels, allotment, isolation, launch, folder
                    )
            os.sched_setaffinity(ready.pid, chosen)
            self._container_ids[folder] = ready.id
            await self._open_ports(job, ready, spec)
            with closing(JobProcesses(ready.pid, has_init=launch.has_init)) as processes:
                disk_bytes = allotment.disk_mb * 2**20
                self._keepers[job] = keeping.start_keeper(folder, ready, disk_bytes, has_init=launch.has_init)
                await keeping.wait_until_begun(folder, processes, launch.program, logged)

    def cpu_ms(self, job: str) -> int | None:
        with suppress(OSError, ValueError, LookupError):
            return used_cpu_ms(Loopback(self._path(job)).pid())
        return None

    async def attend(self, job: str) -> Exit:
        async with trio.open_nursery() as nursery:
            with suppress(CannotDo, OSError):
                loopback = Loopback(self._path(job))
                if job in self._listeners or loopback.has_egress():
                    listener = self._listeners.pop(job, None) or await loopback.listen_as_proxy()
                    nursery.start_soon(serve_proxy, listener)
            while keeping.is_kept(self._path(job)):
                await keeping.wait_a_while(self._keepers.get(job))
            nursery.cancel_scope.cancel()
        return keeping.read_exit(self._path(job))

    async def remove(self, job: str) -> None:
        await container.remove(self._container(job))
        await secrets.remove(self._path(job))
        self._processors.pop(self._path(job), None)
        if listener := self._listeners.pop(job, None):
            listener.close()
        for link in self._links.pop(job, {}).values():
            link.close()
        if tun := self._tuns.pop(job, None):
            tun.close()
        self._forget_loopback(job)
        if keeper := self._keepers.pop(job, None):
            await trio.to_thread.run_sync(keeper.wait)

    async def erase(self, job: str, forget: str | None = None) -> None:
        if has_trees := self._has_caches() or (self._path(job) / "cache").exists():
            with suppress(CannotDo, OSError):
                await self._files.ask("retire", str(self._path(job)))
        await _remove_tree(self._path(job))
        self._images.wanted.pop(job, None)
        self._forget_loopback(job)
        self._container_ids.pop(self._path(job), None)
        with suppress(CannotDo, OSError):
            if forget:
                await self._own_images.forget(forget)
            await self._images.trim()
        if has_trees:
            await self._trim_caches()

    async def connect(self, job: str, port: int) -> trio.SocketStream:
        return await self._loopbacks.setdefault(job, Loopback(self._path(job))).connect(port)

    async def listen(self, job: str, port: int) -> trio.SocketListener:
        with _system_errors():
            listener = self._links.get(job, {}).pop(port, None)
            listener = listener or await Loopback(self._path(job)).listen(port)
        return trio.SocketListener(trio.socket.from_stdlib_socket(listener))

    async def interface(self, job: str) -> Tun:
        with _system_errors():
            return self._tuns.pop(job, None) or await Loopback(self._path(job)).interface()

    def execute(
        self, job: str, command: Sequence[str], terminal: tuple[int, int] | None
    ) -> AbstractAsyncContextManager[Shell]:
        return open_shell(self._container(job), command, terminal)

    async def _config_of(self, image_id: str) -> ImageConfig:
        """An id names the same image for ever."""
        if self._last_image is None or self._last_image.id != image_id:
            self._last_image = await ImageConfig.of(image_id)
        return self._last_image

    def _forget_loopback(self, job: str) -> None:
        if loopback := self._loopbacks.pop(job, None):
            loopback.close()

    def _has_caches(self) -> bool:
        return any(self._caches.glob("*"))

    async def _trim_caches(self) -> None:
        with suppress(CannotDo, OSError):
            if self._has_caches():
                await self._files.ask("trim")

    async def _try(self, devices: Sequence[str]) -> TrialResult:
        with _system_errors():
            self._root.mkdir(exist_ok=True)
            async with self._store:
                self._failed -= set(devices)
                verdict = await run_trial(self._root, self._key, devices)
        self._trials |= dict.fromkeys(devices, verdict)
        self._files.retire()
        return verdict

    async def _isolation(self, devices: Sequence[str]) -> Isolation:
        """A lease may have outlived both its offer and the process that tried its devices."""
        found = {self._trials.get(device) for device in devices}
        verdict = found.pop() if len(found) == 1 else None
        if not (verdict and verdict.isolation):
            verdict = await self._try(devices)
        if not verdict.isolation:
            raise CannotDo(Cause.SANDBOX, verdict.problem.found if verdict.problem else "")
        return verdict.isolation

    @contextmanager
    def _noting_failure(self, devices: Sequence[str]) -> Iterator[None]:
        try:
            yield
        except CannotDo as error:
            if error.code == Cause.SANDBOX:
                self._failed.update(devices)
            raise

    async def _open_ports(self, job: str, ready: container.Ready, spec: JobSpec) -> None:
        """Before it runs, since its first act may be a download."""
        self._forget_loopback(job)
        with closing(Loopback(self._path(job))) as loopback:
            address = spec.group.address if spec.group else None
            loopback.note(ready.pid, ready.id, has_egress=spec.egress, address=address)
            if address:
                self._tuns[job] = await loopback.interface()
            if spec.egress:
                self._listeners[job] = await loopback.listen_as_proxy()
            self._links[job] = {
                port: await loopback.listen(port) for port in (spec.group.links if spec.group else ())
            }

    def _path(self, job: str) -> Path:
        return self._root / job.partition(":")[2][:32]

    def _container(self, job: str) -> str:
        return f"gpumarket-{self._path(job).name}"


@contextmanager
def _system_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CannotDo(Cause.SANDBOX, f"the seller's machine failed: {error.strerror or error}.") from None


@contextmanager
def _buyers_faults() -> Iterator[None]:
    try:
        yield
    except CannotDo as error:
        if re.search(
            'executable file|exec: |no command or entrypoint|unable to find (user|group)|workdir "',
            str(error),
        ):
            raise CannotDo(Cause.COMMAND, str(error).rpartition("container process: ")[2]) from None
        raise


async def _remove_tree(path: Path) -> None:
    """A job may have nested folders deeper than Python's rmtree can go."""
    if path.exists():
        await trio.run_process(
            over_all_users("rm", "-rf", "--", str(path)), stderr=subprocess.DEVNULL, check=False
        )
