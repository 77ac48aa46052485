"""Starting and stopping, for nodes and hubs alike."""

import sys
import threading
from collections.abc import Callable, Mapping

from gpumarket.cli.display.output import advise, print_result
from gpumarket.client.home import Daemon, Home


def start(
    home: Home, daemon: Daemon, changes: Mapping[str, object], foreground: bool, show: Callable[[], None]
) -> None:
    if foreground:
        from gpumarket.daemon.process import run_daemon

        # The daemon answers on this thread's loop, so another thread has to ask it.
        run_daemon(home, daemon, changes, threading.Thread(target=show, daemon=True).start)
    else:
        from gpumarket.daemon.launch import Launch

        warnings = Launch(home, changes, daemon).wait_until_ready(_show_stage)
        show()
        for warning in warnings:
            advise(warning)


def _show_stage(stage: str) -> None:
    if sys.stderr.isatty():
        advise(f"Still {stage} ...")


def stop(home: Home, daemon: Daemon, as_json: bool) -> None:
    from gpumarket.daemon.launch import stop_daemon

    pid = stop_daemon(home, daemon)
    print_result({"pid": pid, "stopped": True}, f"The {daemon} has stopped.", as_json)
