"""The daemon's process, from the inside: its lock, its log, and telling its parent how the start went."""

import gc
import json
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import trio

from gpumarket.client.home import Daemon, Home
from gpumarket.daemon.lock import holding
from gpumarket.daemon.log import start_log
from gpumarket.daemon.start import Start, only_error
from gpumarket.lazy_imports import deferring, keep_httpx_lean
from gpumarket.records.errors import BadInput, CannotDo

_SELDOM_USED = (
    *("fastapi.openapi.models", "fastapi.security"),  # For /openapi.json, and for a hub.
    *("hypercorn.protocol.h2", "h2"),
    *("httpx", "standardwebhooks"),  # For a hub, a webhook or an image's size.
    *("pathspec", "pyfastcdc", "tarfile", "yaml"),  # For jobs.
    *("jeepney", "prometheus_client"),
)


def run_daemon(
    home: Home,
    daemon: Daemon,
    changes: Mapping[str, object],
    on_ready: Callable[[], None],
    on_news: Callable[[Mapping[str, object]], None] = lambda _: None,
) -> None:
    """Run a node or a hub in this process until a signal stops it."""
    home.create()
    os.umask(0o077)
    start = Start(on_ready, on_news)
    try:
        with holding(home.path, daemon):
            start_log(home.log_file(daemon))
            start.stage("loading its code")
            # These imports take a second, so the lock comes first.
            gc.disable()  # What they make is kept for good, so it is never worth a collection.
            with deferring(*_SELDOM_USED):
                if daemon == "node":
                    from gpumarket.daemon.serve import serve
                else:
                    from gpumarket.daemon.serve_hub import serve

            gc.freeze()
            gc.set_threshold(20_000)  # A large book is many objects, and none of them is garbage.
            gc.enable()
            logging.getLogger("libp2p").addHandler(logging.NullHandler())  # It reports every stranger's slip.
            try:
                trio.run(start.run, partial(serve, home, changes, start))
            except BaseExceptionGroup as group:
                raise only_error(group) from None
    except OSError as error:
        raise CannotDo("system", f"{error.filename or home.path}: {error.strerror or error}.") from error


def main() -> None:
    """The order comes as one line on standard input, and lines on standard output answer it until it is up."""
    keep_httpx_lean()
    order = json.loads(sys.stdin.readline())
    parent = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def pass_on(news: Mapping[str, object]) -> None:
        with suppress(OSError, ValueError):
            print(json.dumps(news), file=parent, flush=True)

    def tell(**outcome: object) -> None:
        with suppress(OSError, ValueError), parent:
            print(json.dumps(outcome), file=parent)

    if order["tethered"]:
        threading.Thread(target=_stop_with_parent, daemon=True).start()
    try:
        run_daemon(Home(Path(order["home"])), order["daemon"], order["changes"], tell, pass_on)
    except (BadInput, CannotDo) as error:
        tell(error=str(error), code=error.code, bad_input=isinstance(error, BadInput))
        sys.exit(f"stopped: {error}")
    except Exception as error:
        tell(error=f"the {order['daemon']} failed with {error!r}.", code="not_started", bad_input=False)
        raise


def _stop_with_parent() -> None:
    while os.read(0, 1024):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    main()
