"""Why a machine cannot run jobs, or runs them with less than it should, and how its owner mends that."""

import grp
import os
import pwd
import re
import shlex
import shutil
import stat
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpumarket.machine import cdi
from gpumarket.machine.distribution import boot_with_cgroup_v2, family, install
from gpumarket.machine.host import is_wsl
from gpumarket.machine.podman import PASSABLE, has_cgroup_v2, is_rootless, podman
from gpumarket.ports.devices import handed_over
from gpumarket.records.errors import CannotDo, suggestion

_SELINUX = Path("/sys/fs/selinux")
_SUBORDINATE_IDS = (Path("/etc/subuid"), Path("/etc/subgid"))
_TUN = "/dev/net/tun"
_RESTART = "Then restart the PC."
_INSTALLERS_SPEC = "gpumarket-wsl.json"  # See windows/prepare.sh.
_NVIDIAS_GUIDE = "https://docs.nvidia.com/datacenter/cloud-native/container-toolkit/latest/install-guide.html"
_NO_GIDS = "no-additional-gids-for-device-nodes"
_DELEGATE = (
    "sudo mkdir -p /etc/systemd/system/user@.service.d && printf '[Service]\\nDelegate=cpu memory pids\\n' | "
    "sudo tee /etc/systemd/system/user@.service.d/delegate.conf"
)


class Problem(NamedTuple):
    check: str  # Its line in `doctor`.
    found: str
    mend: str

    def __str__(self) -> str:
        return f"{self.found} To fix it: {self.mend}"


def user_name() -> str:
    with suppress(KeyError):
        return pwd.getpwuid(os.geteuid()).pw_name
    return str(os.geteuid())


def no_podman() -> Problem:
    return Problem("podman", "podman is not installed.", install("podman"))


def no_init() -> Problem:
    found = "podman has no init for containers, so a job's dead processes pile up."
    return Problem("init", found, install("catatonit"))


def of_specs(devices: Sequence[str]) -> Problem | None:
    """What shows in the CDI specs without a trial."""
    specs = cdi.read_specs()
    for name in handed_over(devices):
        if not (device := specs.get(name)):
            return Problem(
                "cdi", f"no CDI spec names the device {name}.{suggestion(name, specs)}", _write_spec(name)
            )
        for node, options in cdi.LAZY_NODES.items():
            if node in device.nodes and not Path(device.nodes[node]).exists():
                return Problem("cdi", f"the driver has not made {node}.", _modprobe(options))
        if "/dev/nvidiactl" in device.nodes and "/dev/nvidia-uvm" not in device.nodes:
            found = f"{device.spec} lacks /dev/nvidia-uvm, which CUDA needs."
            return Problem("cdi", found, f"{_modprobe('-u -c0')}. Then: {_write_spec(name, device.spec)}")
        for path in (*device.nodes.values(), *device.files):
            if not os.path.exists(path):  # noqa: PTH110
                return _stale(name, device, f"{path} is gone")
    return None


def of_limits(missing: Collection[str], found: str) -> Problem:
    if {"memory", "processes", "processors"} & set(missing):
        return _of_cgroups(found)
    if "disk" in missing:
        mend = f'{install("fuse-overlayfs")}, set driver = "overlay" in storage.conf, and run `podman system reset`'
        return Problem(
            "limits", f"{found} It needs the overlay storage driver.", f"{mend}, which deletes your images."
        )
    places = "~/.config/containers/containers.conf and /etc/containers/containers.conf"
    setting = "seccomp_profile" if "system calls" in missing else "what loosens that"
    return Problem("limits", found, f"Take {setting} out of {places}.")


async def of_error(words: str, devices: Sequence[str]) -> Problem:
    """Of what podman said when it could not run a container."""
    found = f"{words.rstrip('.')}."
    if "CDI" in words and devices:
        return await _of_unread_spec(devices[0], found)
    if "hook" in words and devices:
        found = f"a hook of the card's CDI spec fails: {found}"
        return Problem("cdi", found, f"Write the spec again. {_write_spec(devices[0])}")
    if re.search("newuidmap|newgidmap", words):
        return Problem("users", found, install("uidmap"))
    if re.search(r"cgroup|controller|(cpu|memory|pids)\.max|sd-bus", words):
        return _of_cgroups(found)
    return Problem(
        "podman", f"podman cannot run a container: {found}", "See what `podman info` says, and fix that."
    )


async def of_device(device: str, node: str, words: str) -> Problem:
    """Of a node that a container could not open."""
    found, spec = f"a job cannot open {node}: {words.lower()}.", cdi.read_specs()[device]
    if not re.search("denied|not permitted", words):
        return _stale(device, spec, found[:-1])
    if _read(_SELINUX / "enforce") == "1" and _read(_SELINUX / "booleans/container_use_devices")[:1] == "0":
        return Problem(
            "selinux", f"{found} SELinux forbids it.", "sudo setsebool -P container_use_devices on"
        )
    path = Path(spec.nodes[node])
    if not (groups := groups_for([path])):
        found += f" It is {stat.filemode(path.stat().st_mode)}, and not open to a group that a job can have."
        rule = shlex.quote(f'KERNEL=="{path.name}", GROUP="video", MODE="0660"')
        return Problem(
            "device", found, f"echo {rule} | sudo tee /etc/udev/rules.d/99-gpumarket.rules. {_RESTART}"
        )
    group = _group_name(groups[0])
    if is_rootless() and groups[0] not in (os.getegid(), *os.getgroups()):
        found += f" Only the group {group} may, and this process is not in it."
        return Problem("device", found, f"sudo usermod -aG {group} {user_name()}. {_RESTART}")
    if is_rootless() and await podman("info", "--format={{.Host.OCIRuntime.Name}}") != "crun":
        mend = f'{install("crun")}, and set runtime = "crun" under [engine] in ~/.config/containers/containers.conf.'
        return Problem("device", f"{found} Only crun can give it the group {group}.", mend)
    return Problem("device", found, "See what `sudo dmesg` says of AppArmor or SELinux, and allow that.")


async def of_namespace(why: Problem) -> Problem:
    """Of a machine that runs containers, but not in a user namespace of their own. `why` is how that failed."""
    if problem := await of_subordinate_ids():
        return problem
    found, mend = (
        f"jobs get no capabilities, since a user namespace of their own fails: {why.found}",
        why.mend,
    )
    if why.check == "cdi" or (why.check == "podman" and "denied" in why.found.lower()):
        store = Path(await podman("info", "--format={{.Store.GraphRoot}}"))
        if closed := [str(each) for each in reversed(store.parents) if ~each.stat().st_mode & PASSABLE]:
            mend = f"Let a job's root pass through to podman's store: chmod go+x {shlex.join(closed)}"
    return Problem("users", found, mend)


def of_network(words: str) -> Problem:
    """Of a container in which no TUN device could be made."""
    found = (
        f"jobs of a group get no network, since a TUN device cannot be made for them: {words.rstrip('.')}."
    )
    if not words.startswith(_TUN):
        mend = "See what `sudo dmesg` says of AppArmor or SELinux, and allow that."
    elif "denied" in words:
        rule = shlex.quote('KERNEL=="tun", MODE="0666"')
        mend = f"sudo chmod 666 {_TUN} && echo {rule} | sudo tee /etc/udev/rules.d/99-gpumarket-tun.rules"
    else:
        mend = "sudo modprobe tun && echo tun | sudo tee /etc/modules-load.d/gpumarket.conf"
    return Problem("groups", found, mend)


async def of_subordinate_ids() -> Problem | None:
    if not is_rootless():
        return None
    with suppress(CannotDo):
        if len((await podman("unshare", "cat", "/proc/self/uid_map")).splitlines()) > 1:
            return None
    name = user_name()
    rows = [re.findall(r"^(.+):(\d+):(\d+)$", _read(path), re.MULTILINE) for path in _SUBORDINATE_IDS]
    first = max([100_000, *(int(start) + int(count) for each in rows for _, start, count in each)])
    ids, steps = f"{first}-{first + 65_535}", [] if shutil.which("newuidmap") else [install("uidmap")]
    if not all(any(row[0] in (name, str(os.geteuid())) for row in each) for each in rows):
        steps.append(f"sudo usermod --add-subuids {ids} --add-subgids {ids} {name}")
    found = f"podman has no subuid range for {name}, so most images cannot be unpacked, and jobs get no capabilities."
    return Problem("users", found, " && ".join([*steps, "podman system migrate"]))


def groups_for(nodes: Sequence[Path]) -> tuple[int, ...]:
    """Those that may open nodes which others may not. Root's group is never given to a job."""
    found = [node.stat() for node in nodes]
    return tuple(sorted({each.st_gid for each in found if each.st_mode & 0o066 == 0o060} - {0}))


def _of_cgroups(found: str) -> Problem:
    if not is_rootless():
        return Problem(
            "limits", found, "Boot a kernel that has the cpu, memory and pids controllers of cgroups."
        )
    if not has_cgroup_v2():
        in_wsl = "In .wslconfig, set kernelCommandLine = cgroup_no_v1=all under [wsl2]"
        mend = f"{in_wsl if is_wsl() else boot_with_cgroup_v2()}. {_RESTART}"
        return Problem("limits", f"{found} Without root it needs cgroup v2, and this machine has v1.", mend)
    uid = os.geteuid()
    given = _read(Path(f"/sys/fs/cgroup/user.slice/user-{uid}.slice/user@{uid}.service/cgroup.controllers"))
    if given and (missing := [name for name in ("cpu", "memory", "pids") if name not in given.split()]):
        found = (
            f"systemd does not delegate {' and '.join(missing)} to this user, so podman cannot limit a job."
        )
        return Problem("limits", found, f"{_DELEGATE}. {_RESTART}")
    mend = f"{install('dbus-user-session')} && sudo loginctl enable-linger {user_name()}. Then log in, not with su."
    return Problem("limits", f"{found} It needs this user's own systemd and its bus.", mend)


async def _of_unread_spec(name: str, found: str) -> Problem:
    device, version = cdi.read_specs()[name], (await podman("--version")).split()[-1]
    if _numbers(version) == (5, 5) and device.spec.parent.parent.name == "run":
        found = f"podman {version} does not look in {device.spec.parent}."
        return Problem("cdi", found, f"sudo mkdir -p /etc/cdi && sudo ln -s {device.spec} /etc/cdi/")
    if _numbers(device.version) <= (0, 5):
        return Problem("cdi", f"podman cannot read {device.spec}: {found}", _write_spec(name, device.spec))
    mend = "Upgrade podman."
    if name.startswith("nvidia.com/"):
        mend = (
            f"sudo nvidia-ctk cdi generate --feature-flag {_NO_GIDS} --output={device.spec}. So that it lasts, put "
            f"NVIDIA_CTK_CDI_GENERATE_FEATURE_FLAGS={_NO_GIDS} in /etc/nvidia-container-toolkit/nvidia-cdi-refresh.env."
        )
    return Problem(
        "cdi", f"{device.spec} is in CDI {device.version}, which is too new for podman {version}.", mend
    )


def _stale(name: str, device: cdi.Device, sign: str) -> Problem:
    found = f"{device.spec} is out of date, as happens after a driver update: {sign}."
    return Problem("cdi", found, _write_spec(name, device.spec))


def _modprobe(options: str) -> str:
    steps = [] if shutil.which("nvidia-modprobe") else [install("nvidia-modprobe")]
    return " && ".join([*steps, f"sudo nvidia-modprobe {options}"])


def _write_spec(device: str, path: Path | None = None) -> str:
    vendor = device.partition("/")[0]
    if vendor == "amd.com":
        return (
            f"With AMD's Container Toolkit: sudo amd-ctk cdi generate --output={path or '/etc/cdi/amd.json'}"
        )
    if vendor != "nvidia.com":
        return f"Correct {path}." if path else "Write a spec in /etc/cdi that names it."
    if is_wsl() and Path("/etc/cdi", _INSTALLERS_SPEC).exists():
        return "Update NVIDIA's driver in Windows, and run install-windows.cmd again."
    generate = f"sudo nvidia-ctk cdi generate --output={path or '/etc/cdi/nvidia.yaml'}"
    if shutil.which("nvidia-ctk"):
        return generate
    source = "" if family() == "arch" else f"Add NVIDIA's repository, as {_NVIDIAS_GUIDE} shows. Then: "
    return f"{source}{install('nvidia-container-toolkit')} && {generate}"


def _group_name(gid: int) -> str:
    with suppress(KeyError):
        return grp.getgrgid(gid).gr_name
    return str(gid)


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def _read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text().strip()
    return ""
