"""The options of podman that confine a job. Nothing here comes from the buyer."""

import os
import resource
from typing import NamedTuple

from gpumarket.machine.podman import is_rootless
from gpumarket.ports.devices import handed_over
from gpumarket.ports.machine import Allotment

MAX_PROCESSES = 4096
# Docker's, without those for devices, raw sockets and the audit log. Each with its number in the kernel.
CAPABILITIES = {
    "CHOWN": 0,
    "DAC_OVERRIDE": 1,
    "FOWNER": 3,
    "FSETID": 4,
    "KILL": 5,
    "SETGID": 6,
    "SETUID": 7,
    "SETPCAP": 8,
    "NET_BIND_SERVICE": 10,
    "SYS_CHROOT": 18,
    "SETFCAP": 31,
}

# The host's ids for a job of a node that runs as root. They lie above what useradd and systemd hand out.
_FIRST_ID, _IDS = 2_000_000_000, 65_536


class Isolation(NamedTuple):
    """What a trial has found that this machine can give a job on some devices."""

    # A user namespace in which no id is root or the seller. A job gets capabilities only in one.
    has_namespace: bool = True
    any_user: bool = True  # Otherwise it runs as root, whatever its image says.
    groups: tuple[int, ...] = ()  # The host's groups, without which its devices do not open.
    has_init: bool = True


def confinement(allotment: Allotment, isolation: Isolation, *, as_root: bool) -> list[str]:
    # podman's own defaults for these are more than it may ask for on some machines.
    limits = {
        "nofile": _at_most(resource.RLIMIT_NOFILE, 65_536),
        "nproc": _at_most(resource.RLIMIT_NPROC, 16_384),
    }
    limits |= {"fsize": allotment.disk_mb * 2**20, "core": 0}
    # podman gives what is added to any user, and Docker only to root.
    capabilities = (CAPABILITIES if as_root else ["NET_BIND_SERVICE"]) if isolation.has_namespace else []
    return [
        *("--network=none", "--ipc=private", "--pid=private"),
        *("--uts=private", "--no-hosts"),
        *identity(isolation),
        *("--cap-drop=all", *(f"--cap-add={name}" for name in capabilities)),
        "--security-opt=no-new-privileges",
        *(f"--{name}={allotment.ram_mb}m" for name in ("memory", "memory-swap")),
        f"--shm-size={max(1, allotment.ram_mb // 2)}m",
        f"--cpus={min(allotment.vcpu, os.cpu_count() or 1)}",
        f"--pids-limit={MAX_PROCESSES}",
        *(f"--ulimit={name}={most}:{most}" for name, most in limits.items()),
        *(f"--device={device}" for device in handed_over(allotment.devices)),
        *("--log-driver=none", "--http-proxy=false", "--image-volume=ignore"),
        *("--no-healthcheck", "--systemd=false", "--restart=no"),
    ]


def identity(isolation: Isolation) -> list[str]:
    """Who the job's users and groups are on the host."""
    if is_rootless():  # It can keep all of the seller's groups or none, and only under crun.
        namespace = "--userns=nomap" if isolation.has_namespace else "--userns=host"
        return [namespace, "--group-add=keep-groups"] if isolation.groups else [namespace]
    if not isolation.has_namespace:
        return ["--userns=host", *(f"--group-add={group}" for group in isolation.groups)]
    options = [f"--{kind}map=0:{_FIRST_ID}:{_IDS}" for kind in ("uid", "gid")]
    for inside, group in enumerate(isolation.groups, _IDS):
        options += [f"--gidmap={inside}:{group}:1", f"--group-add={inside}"]
    return options


def _at_most(kind: int, wanted: int) -> int:
    hard = resource.getrlimit(kind)[1]
    return wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
