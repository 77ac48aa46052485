"""Finds how this machine can run a job on some devices, by running one that opens them.

It tries a user namespace first, then none, and then none with root as the only user.
"""

import hashlib
import io
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import trio

from gpumarket.lease.jobs.group import address_of
from gpumarket.lease.jobs.job import JobSpec
from gpumarket.machine import cdi, container, problems
from gpumarket.machine.confinement import Isolation
from gpumarket.machine.host import is_wsl
from gpumarket.machine.job_options import ImageConfig, launch_of, lay_out
from gpumarket.machine.limit_checks import is_filtered
from gpumarket.machine.loopback import Loopback
from gpumarket.machine.podman import NODE_LABEL, TooSlow, podman
from gpumarket.machine.problems import Problem
from gpumarket.market.offers.images import Image
from gpumarket.ports.devices import handed_over
from gpumarket.ports.machine import Allotment
from gpumarket.records.errors import CannotDo

_IMAGE = "localhost/gpumarket-trial"
_SCRIPT = """
for node; do
    words=$( (test -c "$node" && true <>"$node") 2>&1) || echo "Closed $node ${words##*: }"
done
while read -r line; do echo "$line"; done </proc/self/status
"""
# For a screen, or to manage slices. A spec names them, and programs that only compute never open them.
_NOT_NEEDED = re.compile(r"/dev/(dri/card|nvidia-modeset|nvidia-caps|nvidia-uvm-tools)")


class TrialResult(NamedTuple):
    isolation: Isolation | None  # With none, no job may run.
    problem: Problem | None = None  # Why there is none, or why it has no user namespace.
    no_network: Problem | None = None


class _Failed(Exception):
    def __init__(self, problem: Problem, *, at_a_device: bool = False) -> None:
        self.problem = problem
        self.at_a_device = at_a_device


async def run_trial(scratch: Path, node_key: str, devices: Sequence[str]) -> TrialResult:
    devices = handed_over(devices)
    await cdi.make_lazy_nodes(devices)
    if problem := _seen_at_once(devices):
        return TrialResult(None, problem)
    first: Problem | None = None
    try:
        trial = _Trial(scratch, node_key, devices, await _image())
        for isolation in (Isolation(), Isolation(has_namespace=False), Isolation(False, any_user=False)):
            try:
                isolation = await trial.settle(isolation)
                return TrialResult(isolation, first and await problems.of_namespace(first), trial.no_network)
            except _Failed as failure:
                first, problem = first or failure.problem, failure.problem
    except (CannotDo, OSError) as error:
        problem = await problems.of_error(str(error), ())
    return TrialResult(None, problem)


def _seen_at_once(devices: Sequence[str]) -> Problem | None:
    if sys.platform != "linux":
        return Problem("podman", "jobs run only on Linux.", "On Windows, run gpumarket inside WSL2.")
    if is_wsl() and not all(device.endswith("=all") for device in devices):
        found = "WSL2 gives a container all cards or none, and this offer sells them one by one."
        return Problem("cdi", found, "Run `gpumarket sell` again, which sells them together.")
    return problems.of_specs(devices) if shutil.which("podman") else problems.no_podman()


class _Trial:
    def __init__(self, scratch: Path, node_key: str, devices: Sequence[str], image: str) -> None:
        self._scratch = scratch
        self._node_key = node_key
        self._allotment = Allotment(tuple(devices), 1, 64, 1)
        self._image = image
        specs = cdi.read_specs()
        self._device_of = {node: name for name in devices for node in _needed(specs[name])}
        self._groups = problems.groups_for([Path(specs[d].nodes[n]) for n, d in self._device_of.items()])
        self._has_init = True
        self.no_network: Problem | None = None

    async def settle(self, isolation: Isolation) -> Isolation:
        """It adds the host's groups only if a device does not open without them."""
        try:
            await self._run(isolation)
        except _Failed as failure:
            if not (failure.at_a_device and self._groups):
                raise
            await self._run(isolation := isolation._replace(groups=self._groups))
        return isolation._replace(has_init=self._has_init)

    async def _run(self, isolation: Isolation) -> None:
        try:
            said = await self._output(isolation._replace(has_init=self._has_init))
            if not is_filtered(said):
                raise container.Unconfined(["system calls"])
        except container.Unconfined as error:
            raise _Failed(problems.of_limits(error.missing, str(error))) from None
        except TooSlow:
            raise
        except CannotDo as error:
            if self._has_init and "init binary" in str(error):
                self._has_init = False
                return await self._run(isolation)
            raise _Failed(await problems.of_error(str(error), self._allotment.devices)) from None
        if closed := re.search(r"^Closed (\S+) (.*)", said, re.MULTILINE):
            node, words = closed[1], closed[2] or "It is no device"
            raise _Failed(await problems.of_device(self._device_of[node], node, words), at_a_device=True)
        return None

    async def _output(self, isolation: Isolation) -> str:
        """As a user other than root, which has the least to open a device with."""
        command = ("/bin/sh", "-c", _SCRIPT, "trial", *self._device_of)
        spec = JobSpec(Image.parse(_IMAGE), command, user="1000:1000" if isolation.any_user else None)
        with tempfile.TemporaryDirectory(prefix="trial-", dir=self._scratch) as place:
            folder, name = Path(place), f"gpumarket-{Path(place).name}"
            lay_out(folder, spec, [0])
            launch = launch_of(folder, ImageConfig(self._image), spec, isolation, 1)
            try:
                ready = await container.set_up(
                    name, {NODE_LABEL: self._node_key}, self._allotment, isolation, launch, folder
                )
                self.no_network = await _try_interface(folder, ready)
                return await podman("start", "--attach", name)
            finally:
                with trio.CancelScope(shield=True), suppress(CannotDo):  # Or it hides why the trial failed.
                    await container.remove(name)
                for each in folder.iterdir():  # Its user owns them now, and has left them empty.
                    (each.rmdir if each.is_dir() else each.unlink)()


async def _try_interface(folder: Path, ready: container.Ready) -> Problem | None:
    try:
        (loopback := Loopback(folder)).note(ready.pid, ready.id, has_egress=False, address=address_of(0))
        (await loopback.interface()).close()
    except OSError as error:
        return problems.of_network(error.strerror or str(error))
    return None


def _needed(device: cdi.Device) -> list[str]:
    nodes = [node for node in device.nodes if not _NOT_NEEDED.match(node)]
    is_nvidia = any(node.startswith("/dev/nvidia") for node in nodes)
    return [node for node in nodes if not (is_nvidia and node.startswith("/dev/dri/"))]


async def _image() -> str:
    """It stays in podman's store, since it takes only a few MB."""
    archive = _archive()
    name = f"{_IMAGE}:{hashlib.sha256(archive).hexdigest()[:12]}"
    try:
        await podman("image", "exists", name)
    except CannotDo:
        await podman("import", "--quiet", "-", name, stdin=archive)
    return name


@cache
def _archive() -> bytes:
    """This machine's own shell and its libraries, with the folders that drivers' hooks expect."""
    libraries = subprocess.run(["ldd", "/bin/sh"], capture_output=True, text=True).stdout
    files = {path: Path(path).read_bytes() for path in ("/bin/sh", *re.findall(r"(/\S+) \(0x", libraries))}
    files["/etc/ld.so.conf"] = b"include /etc/ld.so.conf.d/*.conf\n"
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        for name in ("etc", "etc/ld.so.conf.d", "tmp", "usr", "usr/lib", "var", "var/cache"):
            folder = tarfile.TarInfo(name)
            folder.type, folder.mode = tarfile.DIRTYPE, 0o755
            tar.addfile(folder)
        for name, data in files.items():
            file = tarfile.TarInfo(name.lstrip("/"))
            file.size, file.mode = len(data), 0o755
            tar.addfile(file, io.BytesIO(data))
    return archive.getvalue()
