"""Asks the kernel what confines a container.

podman's word is not enough: rootless on cgroup v1, it ignores limits with only a warning. crun loads the filter
of system calls only at the start, so that one is looked for in the OCI configuration first, and in the kernel later.
"""

import json
import os
from pathlib import Path

import trio

from gpumarket.machine.confinement import CAPABILITIES, MAX_PROCESSES, Isolation
from gpumarket.machine.podman import over_all_users
from gpumarket.ports.machine import Allotment

_CGROUPS = Path("/sys/fs/cgroup")


def missing_limits(pid: int, allotment: Allotment, isolation: Isolation) -> list[str]:
    """Of a container that is set up, but has run nothing yet."""
    process = Path(f"/proc/{pid}")
    status = _fields((process / "status").read_text())
    allowed = sum(1 << number for number in CAPABILITIES.values()) if isolation.has_namespace else 0
    groups = _cgroups_of(pid)

    def limit(controller: str, old_name: str, new_name: str) -> list[float]:
        """The numbers of the nearest limit, which may be set on a group above the process's own."""
        top, name = (_CGROUPS / controller, old_name) if controller in groups else (_CGROUPS, new_name)
        group = top / groups.get(controller, groups.get("", "")).lstrip("/")
        for folder in (group, *group.parents)[:2]:
            words = (folder / name).read_text().split() if (folder / name).is_file() else []
            if words and words[0].isdigit():
                return [float(word) for word in words]
        return [float("inf")]

    quota, period = (*limit("cpu", "cpu.cfs_quota_us", "cpu.max"), 100_000)[:2]
    holds = {
        "memory": limit("memory", "memory.limit_in_bytes", "memory.max")[0] <= allotment.ram_mb * 2**20,
        "processes": limit("pids", "pids.max", "pids.max")[0] <= MAX_PROCESSES,
        "processors": quota <= period * allotment.vcpu,
        "capabilities": not any(int(status[name], 16) & ~allowed for name in ("CapEff", "CapPrm", "CapBnd")),
        "users": not isolation.has_namespace or _is_nobody(process),
        "new privileges": status["NoNewPrivs"].strip() == "1",
        "the network": (process / "ns/net").readlink() != Path("/proc/self/ns/net").readlink(),
    }
    return [name for name, does in holds.items() if not does]


def used_cpu_ms(pid: int) -> int:
    """By all processes of the container that this one is in."""
    if "cpuacct" in (groups := _cgroups_of(pid)):
        return (
            int((_CGROUPS / "cpuacct" / groups["cpuacct"].lstrip("/") / "cpuacct.usage").read_text()) // 10**6
        )
    return int((_CGROUPS / groups[""].lstrip("/") / "cpu.stat").read_text().split()[1]) // 1000


def _cgroups_of(pid: int) -> dict[str, str]:
    lines = (line.split(":", 2) for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines())
    return {controller: path for _, controllers, path in lines for controller in controllers.split(",")}


async def has_filter_in_store(config_path: str) -> bool:
    """Whether the runtime has been told to refuse the system calls that its profile does not list."""
    try:
        text = Path(config_path).read_bytes()
    except PermissionError:  # Its folder belongs to the job's root.
        text = (
            await trio.run_process(over_all_users("cat", config_path), capture_stdout=True, check=False)
        ).stdout
    seccomp = json.loads(text or "{}").get("linux", {}).get("seccomp") or {}
    return seccomp.get("defaultAction", "SCMP_ACT_ALLOW") not in ("SCMP_ACT_ALLOW", "SCMP_ACT_LOG")


def is_filtered(status: str) -> bool:
    """By the /proc/PID/status of a process that has been started."""
    return _fields(status).get("Seccomp", "").strip() == "2"


def _is_nobody(process: Path) -> bool:
    """Whether none of its users is root or the seller on the host."""
    ranges = [[*map(int, line.split())] for line in (process / "uid_map").read_text().splitlines()]
    return not any(first <= uid < first + count for _, first, count in ranges for uid in (0, os.geteuid()))


def _fields(status: str) -> dict[str, str]:
    return dict(line.partition(":")[::2] for line in status.splitlines())
