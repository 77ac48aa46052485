"""A call of podman that may take very long, and is watched meanwhile."""

import os
import signal
import subprocess
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

import psutil
import trio

from gpumarket.machine.podman import error_text, podman_command

_LOOK_EVERY_S = 0.25
_CHATTER_BYTES = 16_384


class PodmanRun:
    def __init__(self, process: trio.Process) -> None:
        self._process = process
        self.written = 0  # Bytes, by it and its children.
        self._at_last_move, self._moved_s = 0, trio.current_time()
        # These two are set once it is over.
        self.output = ""
        self.error: str | None = None

    @property
    def quiet_s(self) -> float:
        return trio.current_time() - self._moved_s

    async def goes_on(self) -> bool:
        """Waits a moment, and returns whether it still runs."""
        with trio.move_on_after(_LOOK_EVERY_S):
            await self._process.wait()
            return False
        self.written = max(self.written, self._count_writes())
        if self.written > self._at_last_move + _CHATTER_BYTES:
            self._at_last_move, self._moved_s = self.written, trio.current_time()
        return True

    def _count_writes(self) -> int:
        """A parent's count includes the children that it has reaped, and a kernel's copy shows only on the disk."""
        with suppress(OSError, psutil.Error):
            first = psutil.Process(self._process.pid)
            counts = [each.io_counters() for each in (first, *first.children(recursive=True))]
            return sum(max(each.write_chars, each.write_bytes) for each in counts)
        return 0


@asynccontextmanager
async def podman_running(*arguments: str, env: Mapping[str, str] | None = None) -> AsyncIterator[PodmanRun]:
    """It is killed, with its children, if it is left while it runs."""
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        process = await trio.lowlevel.open_process(
            [*podman_command(), *arguments],
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            env={**os.environ, **(env or {})},
            start_new_session=True,
        )
        try:
            yield (run := PodmanRun(process))
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                with trio.CancelScope(shield=True):
                    await process.wait()
        run.output = os.pread(out.fileno(), 256, 0).decode().strip()
        run.error = error_text(os.pread(err.fileno(), 65_536, 0)) if process.returncode else None
