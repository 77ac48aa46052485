"""Asks the kernel what confines a container that is set up, but has run nothing yet.

podman's word is not enough: rootless on cgroup v1, it ignores limits with only a warning.
"""

from pathlib import Path

from gpumarket.machine.podman import MAX_PROCESSES
from gpumarket.ports.machine import Allotment

_CGROUPS = Path("/sys/fs/cgroup")


def missing_limits(pid: int, allotment: Allotment) -> list[str]:
    process = Path(f"/proc/{pid}")
    status = dict(line.partition(":")[::2] for line in (process / "status").read_text().splitlines())
    groups = {
        controller: path
        for _, controllers, path in (
            line.split(":", 2) for line in (process / "cgroup").read_text().splitlines()
        )
        for controller in controllers.split(",")
    }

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
        "capabilities": not any(int(status[name], 16) for name in ("CapEff", "CapPrm", "CapBnd")),
        "new privileges": status["NoNewPrivs"].strip() == "1",
        "system calls": status.get("Seccomp", "").strip() == "2",
        "the network": (process / "ns/net").readlink() != Path("/proc/self/ns/net").readlink(),
    }
    return [name for name, does in holds.items() if not does]
