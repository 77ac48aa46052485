"""The processes of one container, seen through its own /proc. A keeper uses this, so it imports little."""

import os
import signal
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from gpumarket.machine.syscalls import pidfd_send_signal

_HAS_NOT_EXECUTED = 0x40  # PF_FORKNOEXEC, among the flags in /proc/PID/stat.
_SHELLS = ("sh", "ash", "dash", "bash", "zsh", "ksh", "fish", "busybox")


class _Process(NamedTuple):
    parent: int
    is_zombie: bool
    has_executed: bool
    handles_sigterm: bool


class JobProcesses:
    """Made before the container starts, so that nothing the job does can lead it to another /proc."""

    def __init__(self, pid: int, *, has_init: bool) -> None:
        self._proc = os.open(f"/proc/{pid}/root/proc", os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        self._has_init = has_init
        # Those that have yet to get SIGTERM, each with its ancestors that handle it and may stop it themselves.
        self._unwarned: dict[int, set[int]] = {}

    def close(self) -> None:
        os.close(self._proc)

    def read(self, pid: int, name: str) -> str:
        """Nothing, once the process is gone."""
        with (
            suppress(OSError),
            os.fdopen(os.open(f"{pid}/{name}", os.O_RDONLY, dir_fd=self._proc), "rb") as file,
        ):
            return file.read().decode(errors="replace")
        return ""

    def has_begun(self) -> bool:
        """Whether the buyer's program has been executed, by a flag of the kernel's that it cannot undo."""
        first = self._describe(1)
        return bool(first and first.has_executed) and any(each.has_executed for each in self._look().values())

    def begin_notice(self) -> None:
        """The init is stopped, since it would end them all as soon as a shell that started them had died."""
        if self._has_init:
            self._signal(1, signal.SIGSTOP)
        found = self._look()
        handlers = {pid for pid, each in found.items() if each.handles_sigterm and not self._is_shell(pid)}
        self._unwarned = {pid: handlers & _ancestors(pid, found) for pid in found} or {1: set()}

    def give_notice(self, *, is_late: bool) -> None:
        """Sends each SIGTERM once, and lets the init end when they are gone. Called until then.

        The workers of a program that handles it get theirs when that program has ended, or else late: PyTorch,
        for one, raises an error in the middle of saving if a worker of its DataLoader dies."""
        living = {pid for pid, each in self._look().items() if not each.is_zombie}
        for pid in [pid for pid, handlers in self._unwarned.items() if is_late or not handlers & living]:
            del self._unwarned[pid]
            self._signal(pid, signal.SIGTERM)
        if not living:
            self._signal(1, signal.SIGCONT)

    def _look(self) -> dict[int, _Process]:
        """Each but the init, the oldest first."""
        pids = sorted(int(name) for name in os.listdir(self._proc) if name.isdigit())  # noqa: PTH208
        found = {pid: self._describe(pid) for pid in pids if pid > 1 or not self._has_init}
        return {pid: each for pid, each in found.items() if each}

    def _describe(self, pid: int) -> _Process | None:
        if not (fields := self.read(pid, "stat").rpartition(")")[2].split()):
            return None
        state, parent, flags, handled = fields[0], int(fields[1]), int(fields[6]), int(fields[31])
        return _Process(
            parent, state == "Z", not flags & _HAS_NOT_EXECUTED, bool(handled & 1 << signal.SIGTERM - 1)
        )

    def _is_shell(self, pid: int) -> bool:
        """A shell runs its trap only once the command that it waits for has ended."""
        with suppress(OSError):
            return os.readlink(f"{pid}/exe", dir_fd=self._proc).rpartition("/")[2] in _SHELLS
        return True

    def _signal(self, pid: int, number: int) -> None:
        with suppress(OSError):
            fd = os.open(str(pid), os.O_RDONLY | os.O_DIRECTORY, dir_fd=self._proc)
            try:
                pidfd_send_signal(fd, number)
            finally:
                os.close(fd)


def _ancestors(pid: int, processes: Mapping[int, _Process]) -> set[int]:
    found: set[int] = set()
    while (pid := processes[pid].parent) in processes and pid not in found:
        found.add(pid)
    return found
