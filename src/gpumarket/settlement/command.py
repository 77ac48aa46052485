"""The command kind: runs the user's program once for each event."""

import os
import shlex
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import trio

from gpumarket.lease.events import Event
from gpumarket.ports.settlement import Hook
from gpumarket.records.errors import BadInput, CannotDo, quoted


def split_command(command: str, folder: Path) -> list[str]:
    """The words of a command that can be run from this folder."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise BadInput(f"{quoted(command)} cannot be split into words: {str(error).lower()}.") from None
    program = words[0] if words else ""
    if not shutil.which(folder / program if os.sep in program else program):
        raise BadInput(f"{quoted(program)} is not a program that can be run. Check its path and its mode.")
    return words


class CommandHook(Hook):
    def __init__(self, command: str, folder: Path) -> None:
        self._words = shlex.split(command)
        self._folder = folder

    async def handle(self, event: Event) -> None:
        # Its output goes where the node's log does. It has a process group of its own, so that whatever it
        # started ends with it if it overruns.
        done = await trio.run_process(
            self._words,
            stdin=event.text.encode() + b"\n",
            stdout=2,
            check=False,
            cwd=self._folder if self._folder.is_dir() else None,
            process_group=0,  # type: ignore[call-overload,unused-ignore]
            deliver_cancel=_kill_group,
        )
        if done.returncode:
            raise CannotDo("hook_failed", f"{quoted(self._words[0])} exited with {done.returncode}")


async def _kill_group(process: trio.Process) -> None:
    with suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)
