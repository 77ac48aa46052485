"""The sandbox port on podman. A container is set up, shown to be confined, and only then handed to its keeper."""

import fcntl
import json
import logging
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from pathlib import Path

import psutil
import trio

from gpumarket.lease.job import FOLDERS, Cause, JobSpec
from gpumarket.machine import cdi
from gpumarket.machine.egress import serve_proxy
from gpumarket.machine.host import is_wsl
from gpumarket.machine.images import Images
from gpumarket.machine.keeper import DEADLINE
from gpumarket.machine.loopback import Loopback
from gpumarket.machine.podman import (
    LEASE_LABEL,
    NODE_LABEL,
    confinement,
    job_arguments,
    podman,
    podman_command,
)
from gpumarket.machine.proof import missing_limits
from gpumarket.machine.shell import open_shell
from gpumarket.market.images import Image
from gpumarket.ports.machine import Allotment, Exit, Shell
from gpumarket.records.errors import CannotDo, suggestion
from gpumarket.records.keys import short_id

log = logging.getLogger(__name__)

_POLL_S = 0.05
_RUN_WITHIN_S = 60


class PodmanSandbox:
    def __init__(self, home: Path, key: str, cache_mb: int) -> None:
        self._root = home / "sandbox"
        self._key = key
        self._images = Images(home / "images.json", cache_mb)
        self._listeners: dict[str, socket.socket] = {}
        self._links: dict[str, dict[int, socket.socket]] = {}
        self._keepers: dict[str, subprocess.Popen[bytes]] = {}
        self._container_ids: dict[Path, str] = {}
        for folder in self._root.glob("*"):
            with suppress(OSError, ValueError, LookupError):
                self._container_ids[folder] = Loopback(folder).container_id()

    def is_job(self, container_id: str) -> bool:
        return container_id in self._container_ids.values()

    def share(self, cards: int) -> tuple[int, int]:
        """Half of the machine, so that its owner keeps the other half."""
        vcpu, ram_mb = os.cpu_count() or 1, psutil.virtual_memory().total // 2**20
        return max(1, vcpu // 2 // cards), max(64, ram_mb // 2 // cards)

    def check_devices(self, devices: Sequence[str]) -> None:
        cdi.check_distinct(devices)

    async def obstacle(self, devices: Sequence[str]) -> str | None:
        if sys.platform != "linux":
            return "jobs run only on Linux."
        if is_wsl() and not all(device.endswith("=all") for device in devices):
            return (
                "WSL2 gives a container all cards or none, so jobs run there only on a machine with one card."
            )
        known = cdi.known_devices()
        for device in devices:
            if device not in known:
                return f"no CDI spec names the device {device}.{suggestion(device, known)} {cdi.mend(device)}".strip()
        try:
            with _system_errors():
                try:
                    await self._trial(tuple(devices))
                except CannotDo as error:
                    if "CDI" in str(error):
                        return f"{error}. podman 4 cannot read the newest CDI specs, and podman 5 can."
                    if "hook" not in str(error):
                        raise
                    await self._trial(())  # A driver's hooks may need more than the trial's empty image.
        except CannotDo as error:
            return str(error)
        return None

    async def sweep(self, keep: Collection[str]) -> None:
        if not self._root.exists():  # This node has never made a container, and need not have podman.
            return
        kept = {self._container(job) for job in keep}
        listed = await podman(
            "ps", "--all", f"--filter=label={NODE_LABEL}={self._key}", "--format={{.Names}}"
        )
        for name in set(listed.split()) - kept:
            log.warning("removing the container %s, which belongs to no job", name)
            await podman("rm", "--force", "--time=0", name)
        for folder in set(self._root.iterdir()) - {self._path(job) for job in keep}:
            await _remove_tree(folder)

    def folder(self, job: str) -> Path:
        folder = self._path(job)
        for name in FOLDERS:
            (folder / name).mkdir(parents=True, exist_ok=True)
        return folder

    async def pull(
        self, job: str, image: Image, registries: Sequence[str], on_bytes: Callable[[int], None]
    ) -> str:
        with _system_errors():
            return await self._images.fetch(job, image, self.folder(job), registries, on_bytes)

    def set_deadline(self, job: str, steady_ms: int, notice_ms: int) -> None:
        with _system_errors():  # In place, so that it works on a full disk.
            fd = os.open(self._path(job) / "deadline", os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                os.pwrite(fd, DEADLINE.pack(steady_ms, notice_ms), 0)
            finally:
                os.close(fd)

    async def start(self, job: str, image_id: str, spec: JobSpec, allotment: Allotment) -> None:
        with _system_errors():
            folder, name = self.folder(job), self._container(job)
            if (folder / "keeper.lock").exists():
                return
            ranks = (
                f"{host} rank{rank}\n" for host, rank in (spec.group.hosts if spec.group else {}).items()
            )
            (folder / "hosts").write_text("127.0.0.1 localhost job\n::1 localhost\n" + "".join(ranks))
            try:
                container_id, pid, layer = await self._set_up(
                    name, job, allotment, job_arguments(folder, image_id, spec), folder
                )
            except CannotDo as error:
                if any(
                    words in str(error) for words in ("executable file", "exec: ", "no command or entrypoint")
                ):
                    raise CannotDo(Cause.COMMAND, str(error).rpartition("container process: ")[2]) from None
                raise
            process = Path(f"/proc/{pid}")
            waiting = (process / "cmdline").read_bytes()
            (loopback := Loopback(folder)).note(pid, container_id, has_egress=spec.egress)
            self._container_ids[folder] = container_id
            if spec.egress:  # Before it runs, since its first act may be a download.
                self._listeners[job] = await loopback.listen_as_proxy()
            links = spec.group.links if spec.group else ()
            self._links[job] = {port: await loopback.listen(port) for port in links}
            watched = [layer, *(str(folder / each) for each in FOLDERS)]
            self._start_keeper(job, pid, allotment.disk_mb * 2**20, watched)
            with trio.move_on_after(_RUN_WITHIN_S), suppress(OSError):
                while (process / "cmdline").read_bytes() == waiting and self._is_kept(job):
                    await trio.sleep(_POLL_S / 5)

    async def attend(self, job: str) -> Exit:
        async with trio.open_nursery() as nursery:
            with suppress(CannotDo, OSError):
                loopback = Loopback(self._path(job))
                if job in self._listeners or loopback.has_egress():
                    listener = self._listeners.pop(job, None) or await loopback.listen_as_proxy()
                    nursery.start_soon(serve_proxy, listener)
            while self._is_kept(job):
                await trio.sleep(_POLL_S)
            nursery.cancel_scope.cancel()
        try:
            return Exit(**json.loads((self._path(job) / "exit").read_bytes()))
        except (OSError, ValueError):
            return Exit(None, "lost", torn=True)

    async def remove(self, job: str) -> None:
        await podman("rm", "--force", "--ignore", "--time=0", self._container(job))
        if listener := self._listeners.pop(job, None):
            listener.close()
        for link in self._links.pop(job, {}).values():
            link.close()
        if keeper := self._keepers.pop(job, None):
            await trio.to_thread.run_sync(keeper.wait)

    async def erase(self, job: str) -> None:
        await _remove_tree(self._path(job))
        self._images.wanted.pop(job, None)
        self._container_ids.pop(self._path(job), None)
        with suppress(CannotDo, OSError):
            await self._images.trim()

    async def connect(self, job: str, port: int) -> trio.SocketStream:
        return await Loopback(self._path(job)).connect(port)

    async def listen(self, job: str, port: int) -> trio.SocketListener:
        with _system_errors():
            listener = self._links.get(job, {}).pop(port, None) or await Loopback(self._path(job)).listen(
                port
            )
        return trio.SocketListener(trio.socket.from_stdlib_socket(listener))

    def execute(
        self, job: str, command: Sequence[str], terminal: tuple[int, int] | None
    ) -> AbstractAsyncContextManager[Shell]:
        return open_shell(self._container(job), command, terminal)

    async def _trial(self, devices: tuple[str, ...]) -> None:
        """It needs no image, since its one program is never run."""
        self._root.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="trial-", dir=self._root) as place:
            (Path(place) / "never").touch(0o700)
            name = f"gpumarket-{short_id(self._key)}-{Path(place).name}"
            try:
                await self._set_up(
                    name, "", Allotment(devices, 1, 64, 1), ["--rootfs", place, "/never"], self._root
                )
            finally:
                with trio.CancelScope(shield=True):
                    await podman("rm", "--force", "--ignore", "--time=0", name)

    async def _set_up(
        self, name: str, job: str, allotment: Allotment, rest: list[str], cwd: Path
    ) -> tuple[str, int, str]:
        """Returns its id, its first process, which waits to be started, and the folder of its image's changes."""
        labels = (f"--label={NODE_LABEL}={self._key}", f"--label={LEASE_LABEL}={job}")
        await podman("create", "--replace", f"--name={name}", *labels, *confinement(allotment), *rest)
        await podman("init", name, cwd=cwd)
        (found,) = json.loads(await podman("container", "inspect", name))
        pid, layer = found["State"]["Pid"], (found["GraphDriver"]["Data"] or {}).get("UpperDir", "")
        missing = missing_limits(pid, allotment) + ["disk"] * (found["Driver"] != "overlay")
        if missing:
            raise CannotDo(
                Cause.SANDBOX,
                f"podman does not limit {', '.join(missing)} here. Without root it needs cgroup v2 with cpu, "
                "memory and pids delegated, and it always needs the overlay storage driver.",
            )
        return found["Id"], pid, layer

    def _start_keeper(self, job: str, pid: int, disk_bytes: int, watched: list[str]) -> None:
        """Its lock is taken here and inherited, so that at no moment does a live keeper look dead."""
        folder = self._path(job)
        command = [*podman_command(), "start", "--attach", "--sig-proxy=false", self._container(job)]
        order = {"pid": pid, "command": command, "disk_bytes": disk_bytes, "watched": watched}
        order["file_systems"] = [str(folder), str(Path(watched[0]).parents[1])]
        (folder / "exit").write_text(" " * 100)  # Room for its last word, should the disk fill up.
        (folder / "order").write_text(json.dumps(order))
        with (folder / "keeper.lock").open("w") as lock, (folder / "order").open() as stdin:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._keepers[job] = subprocess.Popen(
                [sys.executable, "-P", "-m", "gpumarket.machine.keeper"],
                stdin=stdin,
                stdout=subprocess.DEVNULL,
                cwd=folder,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )

    def _is_kept(self, job: str) -> bool:
        try:
            with (self._path(job) / "keeper.lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, FileNotFoundError)
        return False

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


async def _remove_tree(path: Path) -> None:
    """A job may have taken away its own permissions, or nested folders deeper than Python's rmtree can go."""
    for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
        if path.exists():
            await trio.run_process([*command, "--", str(path)], stderr=subprocess.DEVNULL, check=False)
