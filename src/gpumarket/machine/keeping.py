"""The node's side of a job's keeper: starting it, setting its deadline, and learning how the job ended."""

import fcntl
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import trio

from gpumarket.jobs.folder import SEALED
from gpumarket.jobs.log import Log
from gpumarket.lease.jobs import tasks
from gpumarket.lease.jobs.job import FOLDERS, Cause
from gpumarket.machine.container import Ready, Unconfined
from gpumarket.machine.job_processes import JobProcesses
from gpumarket.machine.keeper import DEADLINE
from gpumarket.machine.limit_checks import is_filtered
from gpumarket.machine.podman import podman_command
from gpumarket.machine.syscalls import pidfd_open
from gpumarket.ports.machine import Exit
from gpumarket.records.errors import CannotDo, quoted

_POLL_S = 0.05
_RUN_WITHIN_S = 120


def start_keeper(folder: Path, ready: Ready, disk_bytes: int, *, has_init: bool) -> "subprocess.Popen[bytes]":
    """Its lock is taken here and inherited, so that at no moment does a live keeper look dead."""
    order = {
        "pid": ready.pid,
        "monitor_pid": ready.monitor_pid,
        "has_init": has_init,
        "command": [*podman_command(), "start", "--attach", "--sig-proxy=false", ready.id],
        "disk_bytes": disk_bytes,
        "watched": [
            ready.layer,
            *(str(folder / each) for each in FOLDERS),
            *map(str, folder.glob("mount-*")),
            str(folder / tasks.FOLDER),
        ],
        "file_systems": [str(folder), str(Path(ready.layer).parents[1])],
    }
    (folder / "exit").write_text(" " * 100)  # Room for its exit status, should the disk fill up.
    (folder / "order").write_text(json.dumps(order))
    if not (folder / SEALED).exists():
        (folder / SEALED).touch()
    with (folder / "keeper.lock").open("w") as lock, (folder / "order").open() as stdin:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "gpumarket.machine.keeper"],
            stdin=stdin,
            stdout=subprocess.DEVNULL,
            cwd=folder,
            pass_fds=[lock.fileno()],
            start_new_session=True,
        )


def was_started(folder: Path) -> bool:
    return (folder / "keeper.lock").exists()


def forget_start(folder: Path) -> None:
    for name in ("keeper.lock", "exit", "network"):
        (folder / name).unlink(missing_ok=True)


def is_kept(folder: Path) -> bool:
    try:
        with (folder / "keeper.lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return False


def write_deadline(folder: Path, steady_ms: int, notice_ms: int) -> None:
    """In place, so that it works on a full disk."""
    fd = os.open(folder / "deadline", os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        os.pwrite(fd, DEADLINE.pack(steady_ms, notice_ms), 0)
    finally:
        os.close(fd)


def read_exit(folder: Path) -> Exit:
    try:
        return Exit(**json.loads((folder / "exit").read_bytes()))
    except (OSError, ValueError):
        return Exit(None, "lost", torn=True)


async def wait_a_while(keeper: "subprocess.Popen[bytes] | None") -> None:
    """Until the keeper ends, if this process started it. Otherwise for one interval of polling."""
    if keeper is None or keeper.poll() is not None:
        return await trio.sleep(_POLL_S)
    fd = pidfd_open(keeper.pid)
    try:
        return await trio.lowlevel.wait_readable(fd)
    finally:
        os.close(fd)


async def wait_until_begun(folder: Path, processes: JobProcesses, program: str, logged: int) -> None:
    with trio.move_on_after(_RUN_WITHIN_S):
        while is_kept(folder):
            if processes.has_begun():
                if (status := processes.read(1, "status")) and not is_filtered(status):
                    raise Unconfined(["system calls"])
                return
            await trio.sleep(_POLL_S / 5)
        said = b"".join(chunk.data for chunk in Log(folder / "log").read(logged))
        if failure := re.fullmatch(rb"ERROR \(catatonit:\d+\): failed to exec pid1: ([\w ]+)\n", said):
            raise CannotDo(Cause.COMMAND, f"{quoted(program)} cannot be run: {failure[1].decode().lower()}.")
        return
    raise CannotDo(Cause.SANDBOX, f"the container did not start within {_RUN_WITHIN_S} s.")
