"""The file that tells a home's commands where its daemon is."""

import ctypes
import json
import os
from contextlib import suppress
from pathlib import Path

import trio

from gpumarket.client.home import write_private
from gpumarket.daemon.start import Start

_LEAST_BETWEEN_S = 0.2
_IN_MODIFY, _IN_ATTRIB, _IN_MOVE_SELF = 0x2, 0x4, 0x800  # Deleting a file changes an attribute.


async def keep_until_stopped(path: Path, url: str, token: str, start: Start) -> None:
    """Writes it, says that the daemon is ready, and writes it again whenever it is damaged or gone."""

    async def until_wanted_again() -> None:
        await start.wanted_again.wait()
        await trio.sleep(0.1)  # For the answer to whoever asked for that.
        nursery.cancel_scope.cancel()

    write_private(path, content := json.dumps({"url": url, "token": token}).encode())
    start.ready()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_keep, path, content)
        nursery.start_soon(until_wanted_again)
        await start.told_to_stop.wait()
        nursery.cancel_scope.cancel()
    if start.told_to_stop.is_set():
        path.unlink(missing_ok=True)


async def _keep(path: Path, content: bytes) -> None:
    """Where the kernel will not watch the file, it polls."""
    libc = ctypes.CDLL(None)
    changes = libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK)
    try:
        while True:
            is_watched = (
                libc.inotify_add_watch(changes, bytes(path), _IN_MODIFY | _IN_ATTRIB | _IN_MOVE_SELF) >= 0
            )
            with suppress(OSError):
                if not path.exists() or path.read_bytes() != content:
                    write_private(path, content)
                elif is_watched:
                    await trio.lowlevel.wait_readable(changes)
                    os.read(changes, 4096)
            await trio.sleep(_LEAST_BETWEEN_S if is_watched else 1)
    finally:
        with suppress(OSError):
            os.close(changes)
