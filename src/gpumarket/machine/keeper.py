"""The process that keeps one container: it starts it, records its output, and ends it at its limits.

It outlives the daemon, so that a job dies at its paid deadline whatever has become of that. The two talk through
files in the job's folder: the daemon writes `deadline`, and this holds `keeper.lock` and at last writes `exit`.
"""

import ctypes
import json
import os
import select
import selectors
import signal
import struct
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpumarket.jobs.folder import STOPPED, TORN, Folder, fills
from gpumarket.jobs.log import MAX_DATA_BYTES, STDERR, STDOUT, Chunk, Log
from gpumarket.machine.job_processes import JobProcesses
from gpumarket.machine.syscalls import pidfd_open, pidfd_send_signal

DEADLINE = struct.Struct("qq")  # When to send SIGTERM, on the boot clock, and how much later to kill. In ms.
# A job that writes faster waits, so that its output costs the seller little.
MAX_LOG_BYTES_A_SECOND = 4 * 2**20

_TICK_S = 0.05
_RESERVE_BYTES = 2**30


class Keeper:
    def __init__(self, folder: Path, order: dict[str, Any]) -> None:
        self._folder = folder
        self._order = order
        self._container = pidfd_open(order["pid"])
        self._processes = JobProcesses(order["pid"], has_init=order["has_init"])
        self._podmans_users = os.open(f"/proc/{order['monitor_pid']}/ns/user", os.O_RDONLY)
        self._cause: str | None = None
        self._torn = False
        self._free_at_first = self._free_bytes()

    def run(self) -> None:
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
        child = subprocess.Popen(self._order["command"], **pipes)  # type: ignore[call-overload]
        # In podman's user namespace it can measure files of any owner and mode. Root is there already.
        ctypes.CDLL(None).setns(self._podmans_users, 0)
        recorder = threading.Thread(target=self._record, args=[child], daemon=True)
        recorder.start()
        threading.Thread(target=self._watch_disk, daemon=True).start()
        try:
            self._wait(child)
        finally:
            self._signal(signal.SIGKILL)
        recorder.join(5)
        if (code := child.returncode) and self._cause is None:  # It may have failed halfway through a save.
            with suppress(OSError):
                (self._folder / STOPPED).touch()
        if self._cause is None and code < 0:
            self._cause = "lost"
        # podman's own OOMKilled is false on cgroup v1, but conmon leaves this file where it was started.
        elif self._cause is None and code and (code == 137 or (self._folder / "oom").exists()):
            self._cause = "memory"
        elif self._cause is None and code and self._is_over_its_disk():
            self._cause = "disk"
        with (self._folder / "exit").open("r+") as file:
            json.dump({"code": code if code >= 0 else None, "cause": self._cause, "torn": self._torn}, file)

    def _wait(self, child: "subprocess.Popen[bytes]") -> None:
        warned_ms: int | None = None
        notice_ms = 0
        exited = pidfd_open(child.pid)
        with (self._folder / "deadline").open("rb") as file:
            while child.poll() is None:
                deadline_ms, new_notice_ms = DEADLINE.unpack(os.pread(file.fileno(), DEADLINE.size, 0))
                if warned_ms is None or (deadline_ms, new_notice_ms) == (0, 0):
                    notice_ms = new_notice_ms
                now_ms = time.clock_gettime_ns(time.CLOCK_BOOTTIME) // 10**6
                if warned_ms is None and now_ms >= deadline_ms:
                    warned_ms = now_ms
                    self._look_at_checkpoint()  # A job that exits on SIGTERM closes its half-written file.
                    if self._signal(0):
                        self._cause = self._cause or "stopped"
                    self._processes.begin_notice()
                if warned_ms is not None:
                    self._processes.give_notice(is_late=now_ms >= warned_ms + notice_ms * 3 // 4)
                if warned_ms is not None and now_ms >= warned_ms + notice_ms:
                    self._kill()
                    with suppress(subprocess.TimeoutExpired):
                        child.wait(30)
                    child.kill()
                select.select([exited], (), (), _TICK_S)

    def _kill(self) -> None:
        self._look_at_checkpoint()
        self._signal(signal.SIGKILL)  # To the first process of its namespace, and so to all of them.

    def _look_at_checkpoint(self) -> None:
        checkpoint, until_s = Folder(self._folder, ("checkpoint",)), time.monotonic() + 1
        with suppress(OSError):
            (self._folder / STOPPED).touch()
        with suppress(OSError):
            for entry in checkpoint.walk():
                if time.monotonic() > until_s:
                    self._torn = True
                    (self._folder / TORN).write_bytes(b"")
                    break
                if not self._torn and checkpoint.is_being_written(entry, time.time_ns()):
                    self._torn = True  # Unless it can be written down which file is.
                    with (self._folder / TORN).open("ab") as file:
                        file.write(b"\0" + os.fsencode("/".join(entry.path)))
                    self._torn = False

    def _signal(self, number: int) -> bool:
        try:
            pidfd_send_signal(self._container, number)
        except ProcessLookupError:
            return False
        return True

    def _record(self, child: "subprocess.Popen[bytes]") -> None:
        log, selector = Log(self._folder / "log"), selectors.DefaultSelector()
        offset = log.end()  # A set-up command may have written to it.
        for pipe, channel in ((child.stdout, STDOUT), (child.stderr, STDERR)):
            selector.register(pipe or 0, selectors.EVENT_READ, channel)
        while selector.get_map():
            for key, _ in selector.select():
                if not (data := os.read(key.fd, MAX_DATA_BYTES)):
                    selector.unregister(key.fd)
                    continue
                with suppress(OSError):
                    log.append(chunk := Chunk(offset, key.data, data))
                offset = chunk.end
                time.sleep(max(0.002, len(data) / MAX_LOG_BYTES_A_SECOND))

    def _watch_disk(self) -> None:
        """A quota on a container's files needs XFS. Looking takes at most a tenth of the time."""
        while True:
            began_s = time.monotonic()
            if self._is_over_its_disk():
                self._cause = self._cause or "disk"
                self._kill()
                return
            time.sleep(max(0.5, 9 * (time.monotonic() - began_s)))

    def _is_over_its_disk(self) -> bool:
        limit, free = self._order["disk_bytes"], self._free_bytes()
        if free < _RESERVE_BYTES and self._free_at_first - free > limit:
            return True  # Files that were deleted but are still open are in no folder.
        return fills(self._order["watched"], limit)

    def _free_bytes(self) -> int:
        return min(found.f_bavail * found.f_frsize for found in map(os.statvfs, self._order["file_systems"]))


if __name__ == "__main__":
    Keeper(Path.cwd(), json.load(sys.stdin)).run()
