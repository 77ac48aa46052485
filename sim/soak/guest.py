"""A real node with a fresh key that stays for a few seconds.

It is forked from a process that has done the imports, which would otherwise be most of the soak's load.
"""

import multiprocessing
import os
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from multiprocessing.synchronize import Event

from gpumarket.client.client import Client
from gpumarket.client.home import Home
from gpumarket.daemon.launch import START_WITHIN_S, STOP_WITHIN_S
from gpumarket.daemon.process import run_daemon
from gpumarket.records.errors import CannotDo
from sim.evidence import Json

_FORKS = multiprocessing.get_context("forkserver")


def import_ahead() -> None:
    """For every fork of this process, so only a command may call it."""
    _FORKS.set_forkserver_preload(["gpumarket.daemon.serve", __name__])


@contextmanager
def guest(home: Home, settings: Json, *, is_killed: bool) -> Iterator[Client]:
    ready = _FORKS.Event()
    (process := _FORKS.Process(target=_live, args=(home, settings, ready))).start()
    try:
        if not ready.wait(START_WITHIN_S):
            raise CannotDo("not_started", f"{home.path.name} did not start.")
        with closing(Client.of(home)) as client:
            yield client
    finally:
        if not is_killed:
            process.terminate()
            process.join(STOP_WITHIN_S)
        process.kill()
        process.join()
        process.close()
        shutil.rmtree(home.path, ignore_errors=True)


def _live(home: Home, settings: Json, ready: Event) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    run_daemon(home, "node", settings, ready.set)


def _stop_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
