"""Sets a container up, and shows that it is confined before it has run anything."""

import json
import tempfile
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import trio

from gpumarket.lease.jobs.job import Cause
from gpumarket.machine import cdi
from gpumarket.machine.confinement import Isolation, confinement
from gpumarket.machine.job_options import Launch
from gpumarket.machine.limit_checks import has_filter_in_store, missing_limits
from gpumarket.machine.podman import PASSABLE, error_text, podman
from gpumarket.ports.devices import handed_over
from gpumarket.ports.machine import Allotment
from gpumarket.records.errors import CannotDo

_FOLDERS_WITHIN_S = 60  # An image can ask for hundreds, and each is a call of podman.


class Unconfined(CannotDo):
    def __init__(self, missing: list[str]) -> None:
        super().__init__(Cause.SANDBOX, f"podman does not limit {', '.join(missing)} here.")
        self.missing = missing


class Ready(NamedTuple):
    id: str
    pid: int  # Its first process, which waits to be started.
    monitor_pid: int  # podman's conmon.
    layer: str  # The folder of what it changes in its image.


async def set_up(
    name: str,
    labels: dict[str, str],
    allotment: Allotment,
    isolation: Isolation,
    launch: Launch,
    folder: Path,
) -> Ready:
    said = folder / "hooks"  # crun drops what hooks say, unless it is given a file.
    said.write_bytes(b"")
    await podman(
        *("create", "--replace", "--pull=never", f"--name={name}", f"--init={str(launch.has_init).lower()}"),
        *(f"--label={key}={value}" for key, value in labels.items()),
        f"--annotation=run.oci.hooks.stderr={said}",
        *confinement(allotment, isolation, as_root=launch.as_root),
        *launch.options,
    )
    with trio.move_on_after(_FOLDERS_WITHIN_S):
        for path in launch.folders:
            await _make_folder(name, PurePosixPath(path), folder)
    specs, devices = cdi.read_specs(), handed_over(allotment.devices)
    if isolation.has_namespace and any(each in specs and specs[each].has_hooks for each in devices):
        await _open_to_hooks(name)
    try:
        await podman("init", name, cwd=folder)
    except CannotDo as error:
        if words := b" ".join(said.read_bytes().split()):
            raise CannotDo(Cause.SANDBOX, f"{error}. The hook said: {error_text(words)}") from None
        raise
    (found,) = json.loads(await podman("container", "inspect", name))
    state, layer = found["State"], (found["GraphDriver"]["Data"] or {}).get("UpperDir", "")
    missing = missing_limits(state["Pid"], allotment, isolation)
    if not await has_filter_in_store(found["OCIConfigPath"]):
        missing.append("system calls")
    if found["Driver"] != "overlay":
        missing.append("disk")
    if missing:
        raise Unconfined(missing)
    return Ready(found["Id"], state["Pid"], state["ConmonPid"], layer)


async def remove(name: str) -> None:
    """podman 4.3 may fail with "resource busy" while its own clean-up of the container runs."""
    removal = ("rm", "--force", "--ignore", "--time=0", name)
    try:
        await podman(*removal)
    except CannotDo:
        await podman(*removal)


async def _open_to_hooks(name: str) -> None:
    """A driver's hooks run as the job's root, in the container's bundle. podman 5 leaves the way to that closed."""
    bundle = Path(await podman("container", "inspect", "--format={{.StaticDir}}", name))
    for folder in (bundle, *bundle.parents[:3]):  # Up to podman's store. What is above that is the owner's.
        with suppress(OSError):
            folder.chmod(folder.stat().st_mode | PASSABLE)


async def _make_folder(name: str, path: PurePosixPath, scratch: Path) -> None:
    """Copying an empty folder makes one that is missing, and leaves one that is there as it is."""
    with tempfile.TemporaryDirectory(dir=scratch) as empty:
        Path(empty).chmod(0o755)
        with suppress(CannotDo):
            await podman("cp", f"{empty}/.", f"{name}:{path}")
            return
        with suppress(CannotDo):  # The start then says what is wrong.
            for step in (*reversed(path.parents[:-1]), path):
                await podman("cp", f"{empty}/.", f"{name}:{step}")
