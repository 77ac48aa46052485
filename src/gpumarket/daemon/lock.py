"""One process holds a home at a time. The kernel lets go of the lock when that process dies."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from gpumarket.client.home import Daemon, command_for
from gpumarket.records.errors import CannotDo

_PROBE_S = 0.25  # Longer than `holder` keeps the lock.


@contextmanager
def holding(folder: Path, name: Daemon) -> Iterator[None]:
    lock = FileLock(folder / f"{name}.lock", mode=0o600)
    try:
        lock.acquire(timeout=_PROBE_S)
    except Timeout:
        raise already_running(folder, name) from None
    try:
        (folder / f"{name}.pid").write_text(f"{os.getpid()}\n")
        yield
    finally:
        (folder / f"{name}.pid").unlink(missing_ok=True)
        lock.release()


def holder(folder: Path, name: Daemon) -> int | None:
    """The process that holds the lock. Its pid file alone proves nothing, since ids are reused."""
    try:
        pid = int((folder / f"{name}.pid").read_text())
        with FileLock(folder / f"{name}.lock", mode=0o600).acquire(blocking=False):
            return None
    except Timeout:
        return pid
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None


def already_running(folder: Path, name: Daemon) -> CannotDo:
    return CannotDo(
        "already_running",
        f"a {name} is already running for {folder}, as process {holder(folder, name)}. "
        f"To change its settings, stop it first with {command_for(name, 'down')}.",
    )
