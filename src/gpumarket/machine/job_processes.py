"""The processes of one container, seen through its own /proc. A keeper uses this, so it imports little."""

import os
import signal
from collections.abc import Iterator
from contextlib import suppress

_HAS_NOT_EXECUTED = 0x40  # PF_FORKNOEXEC, among the flags in /proc/PID/stat.


class JobProcesses:
    """Made before the container starts, so that nothing the job does can lead it to another /proc."""

    def __init__(self, pid: int, *, has_init: bool) -> None:
        self._proc = os.open(f"/proc/{pid}/root/proc", os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        self._has_init = has_init
        self._waiting = self.read(1, "cmdline")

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
        """Whether the buyer's program has been executed."""
        if self.read(1, "cmdline") in (self._waiting, ""):
            return False
        return not self._has_init or any(not flags & _HAS_NOT_EXECUTED for _, _, flags in self._own())

    def are_gone(self) -> bool:
        return all(state == "Z" for _, state, _ in self._own())

    def warn(self) -> None:
        """Sends each SIGTERM. The init is stopped meanwhile, since it would end them all as soon as a shell that
        started them had died. `release` lets it go on."""
        if self._has_init:
            self._signal(1, signal.SIGSTOP)
        for pid in [pid for pid, _, _ in self._own()] or [1]:
            self._signal(pid, signal.SIGTERM)

    def release(self) -> None:
        self._signal(1, signal.SIGCONT)

    def _own(self) -> Iterator[tuple[int, str, int]]:
        """The pid, state and flags of each but the init, parents first."""
        for pid in sorted(int(name) for name in os.listdir(self._proc) if name.isdigit()):  # noqa: PTH208
            if (fields := self.read(pid, "stat").rpartition(")")[2].split()) and (
                pid > 1 or not self._has_init
            ):
                yield pid, fields[0], int(fields[6])

    def _signal(self, pid: int, number: int) -> None:
        with suppress(OSError):
            fd = os.open(str(pid), os.O_RDONLY | os.O_DIRECTORY, dir_fd=self._proc)
            try:
                signal.pidfd_send_signal(fd, number)
            finally:
                os.close(fd)
