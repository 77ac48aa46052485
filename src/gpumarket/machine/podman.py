"""Calling podman."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import trio

from gpumarket.lease.jobs.job import Cause
from gpumarket.records.errors import CannotDo, printable

NODE_LABEL, LEASE_LABEL = "gpumarket.node", "gpumarket.lease"

# The mode that lets a job's root through a folder. The group's bit is for a job that keeps the seller's groups.
PASSABLE = 0o011
_WITHIN_S = 120


class TooSlow(CannotDo):
    """A timeout, which may only mean that the machine is busy. No trial concludes anything from it."""


def is_rootless() -> bool:
    return os.geteuid() != 0


def has_cgroup_v2() -> bool:
    return Path("/sys/fs/cgroup/cgroup.controllers").exists()


def podman_command() -> list[str]:
    if not (program := shutil.which("podman")):
        raise CannotDo(Cause.SANDBOX, "podman is not installed.")
    # NVIDIA's old hook would hand over whichever cards an image's environment names, and the default mounts
    # are the host's subscription secrets.
    command = [program, "--hooks-dir=/nonexistent", "--default-mounts-file=/dev/null"]
    if not has_cgroup_v2() and shutil.which("runc"):
        command.append("--runtime=runc")  # crun fails on cgroup v1.
    return command


def over_all_users(*command: str) -> list[str]:
    """The command, run so that it may read and change the files of every user that a job can be."""
    return [*podman_command(), "unshare", *command] if is_rootless() else list(command)


async def podman(*arguments: str, cwd: Path | None = None, stdin: bytes = b"") -> str:
    """Returns what it printed, or raises `CannotDo` with its error message."""
    with trio.move_on_after(_WITHIN_S):
        try:
            done = await trio.run_process(
                [*podman_command(), *arguments],
                stdin=stdin or subprocess.DEVNULL,
                capture_stdout=True,
                capture_stderr=True,
                check=False,
                cwd=cwd,
                start_new_session=True,
            )
        except OSError as error:
            raise CannotDo(Cause.SANDBOX, f"podman cannot be run: {error.strerror}.") from None
        if done.returncode:
            raise CannotDo(Cause.SANDBOX, error_text(done.stderr))
        return str(done.stdout.decode(errors="replace").strip())
    raise TooSlow(Cause.SANDBOX, f"podman {arguments[0]} took more than {_WITHIN_S} s.")


def error_text(stderr: bytes) -> str:
    """From podman's last "Error:" on, which takes several lines when it quotes a hook."""
    text = stderr.decode(errors="replace").strip() or "podman failed"
    text = re.sub(r'\{\s*"msg":\s*"(.*)",\s*"level":[^{}]*\}', r"\1", text)  # As crun logs an error.
    _, found, error = f"\n{text}".rpartition("\nError: ")
    words = printable(" ".join((error if found else text.splitlines()[-1]).split()))
    return words if len(words) <= 600 else f"{words[:200]} ... {words[-395:]}"
