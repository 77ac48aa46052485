"""Calling podman, and the options that confine a job."""

import os
import resource
import shutil
import subprocess
from pathlib import Path

import trio

from gpumarket.lease.job import FOLDERS, Cause, JobSpec
from gpumarket.ports.machine import Allotment
from gpumarket.records.errors import CannotDo, printable

MAX_PROCESSES = 4096
PROXY_PORT = 3128
NODE_LABEL, LEASE_LABEL = "gpumarket.node", "gpumarket.lease"

_WITHIN_S = 120


def podman_command() -> list[str]:
    if not (program := shutil.which("podman")):
        raise CannotDo(Cause.SANDBOX, "podman is not installed. On Debian or Ubuntu: sudo apt install podman")
    # NVIDIA's old hook would hand over whichever cards an image's environment names, and the default mounts
    # are the host's subscription secrets.
    command = [program, "--hooks-dir=/nonexistent", "--default-mounts-file=/dev/null"]
    if not Path("/sys/fs/cgroup/cgroup.controllers").exists() and shutil.which("runc"):
        command.append("--runtime=runc")  # crun fails on cgroup v1.
    return command


async def podman(*arguments: str, cwd: Path | None = None) -> str:
    """What it printed. Its last words are the error's, if it fails."""
    with trio.move_on_after(_WITHIN_S):
        try:
            done = await trio.run_process(
                [*podman_command(), *arguments],
                stdin=subprocess.DEVNULL,
                capture_stdout=True,
                capture_stderr=True,
                check=False,
                cwd=cwd,
                start_new_session=True,
            )
        except OSError as error:
            raise CannotDo(Cause.SANDBOX, f"podman cannot be run: {error.strerror}.") from None
        if done.returncode:
            raise CannotDo(Cause.SANDBOX, last_words(done.stderr))
        return str(done.stdout.decode(errors="replace").strip())
    raise CannotDo(Cause.SANDBOX, f"podman {arguments[0]} took more than {_WITHIN_S} s.")


def last_words(stderr: bytes) -> str:
    lines = stderr.decode(errors="replace").strip().splitlines() or ["podman failed"]
    return printable(lines[-1].removeprefix("Error: "))[-400:]


def confinement(allotment: Allotment) -> list[str]:
    """Nothing here comes from the buyer."""
    disk_bytes = allotment.disk_mb * 2**20
    # podman's own defaults for these are more than it may ask for on some machines.
    limits = {
        "nofile": _at_most(resource.RLIMIT_NOFILE, 65_536),
        "nproc": _at_most(resource.RLIMIT_NPROC, 16_384),
    }
    limits |= {"fsize": disk_bytes, "core": 0}
    return [
        *("--network=none", "--ipc=private", "--pid=private"),
        *("--uts=private", "--hostname=job", "--no-hosts"),
        # As the seller's own user, so that the node can read and delete whatever the job leaves.
        *("--user=0:0", "--cap-drop=all", "--security-opt=no-new-privileges"),
        *(f"--{name}={allotment.ram_mb}m" for name in ("memory", "memory-swap")),
        f"--shm-size={max(1, allotment.ram_mb // 2)}m",
        f"--cpus={min(allotment.vcpu, os.cpu_count() or 1)}",
        f"--pids-limit={MAX_PROCESSES}",
        *(f"--ulimit={name}={most}:{most}" for name, most in limits.items()),
        *(f"--device={device}" for device in allotment.devices),
        *("--log-driver=none", "--http-proxy=false", "--image-volume=ignore"),
        *("--no-healthcheck", "--systemd=false", "--restart=no"),
    ]


def job_arguments(folder: Path, image_id: str, spec: JobSpec) -> list[str]:
    """Of the buyer's values, a variable is joined to its option, and the command comes after the options' end."""
    if {":", ","} & set(str(folder)):
        raise CannotDo(Cause.SANDBOX, "podman cannot mount from a home whose path has a colon or a comma.")
    env = dict(spec.env) | (spec.group.env if spec.group else {})
    if spec.egress:
        proxy = {"http_proxy": f"http://127.0.0.1:{PROXY_PORT}", "no_proxy": "localhost,127.0.0.1"}
        proxy["https_proxy"] = proxy["http_proxy"]
        env = {**proxy, **{name.upper(): value for name, value in proxy.items()}, **env}
    env["NVIDIA_VISIBLE_DEVICES"] = "void"  # For a runtime that reads it: only CDI hands over cards.
    return [
        *(f"--volume={folder / name}:/{name}:rw,nosuid,nodev,Z" for name in FOLDERS),
        f"--volume={folder / 'hosts'}:/etc/hosts:ro,Z",
        *(f"--env={name}={value}" for name, value in env.items()),
        *("--workdir=/in", "--pull=never", "--", image_id, *spec.command),
    ]


def _at_most(kind: int, wanted: int) -> int:
    hard = resource.getrlimit(kind)[1]
    return wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
