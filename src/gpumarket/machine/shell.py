"""A further command inside a running container, with pipes or a terminal."""

import os
import signal
import subprocess
import termios
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from typing import Any

import trio

from gpumarket.machine.podman import podman_command
from gpumarket.ports.machine import Shell


class _Shell:
    def __init__(self, process: trio.Process, terminal: Any) -> None:
        self._process = process
        self._terminal = terminal
        self._input: Any = terminal or process.stdin
        self.outputs: Sequence[Any] = [terminal] if terminal else [process.stdout, process.stderr]

    async def write(self, data: bytes) -> None:
        if data or self._terminal:
            await self._input.send_all(data or b"\x04")
        else:
            await self._input.aclose()

    def resize(self, rows: int, columns: int) -> None:
        if self._terminal:
            termios.tcsetwinsize(self._terminal.fileno(), (rows, columns))
            self._process.send_signal(signal.SIGWINCH)

    async def wait(self) -> int:
        code = await self._process.wait()
        return code if code >= 0 else 128 - code


@asynccontextmanager
async def open_shell(
    container: str, command: Sequence[str], size: tuple[int, int] | None
) -> AsyncIterator[Shell]:
    options = ["--interactive", "--detach-keys=", *(["--tty"] if size else [])]
    with ExitStack() as stack, ExitStack() as until_started:
        terminal, ends = None, subprocess.PIPE
        if size:
            ours, ends = os.openpty()
            terminal = trio.lowlevel.FdStream(ours)
            stack.callback(terminal.close)  # type: ignore[attr-defined]
            until_started.callback(os.close, ends)
            termios.tcsetwinsize(ends, size)
        process = await trio.lowlevel.open_process(
            [*podman_command(), "exec", *options, "--", container, *command],
            stdin=ends,
            stdout=ends,
            stderr=ends,
            start_new_session=True,
        )
        until_started.close()
        try:
            yield _Shell(process, terminal)
        finally:
            process.kill()
            with trio.CancelScope(shield=True):
                await process.wait()
                for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
                    await pipe.aclose()
