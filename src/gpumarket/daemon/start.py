"""How a daemon's start is going, for its log, for systemd and for whoever waits for it."""

import logging
import os
import re
import signal
import socket
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

import trio

from gpumarket.daemon.launch import START_WITHIN_S

log = logging.getLogger(__name__)


class Start:
    def __init__(self, on_ready: Callable[[], None], on_news: Callable[[Mapping[str, object]], None]) -> None:
        self._on_ready = on_ready
        self._on_news = on_news
        self._systemd = os.environ.pop("NOTIFY_SOCKET", None)  # Or podman would speak for the service.
        self._is_ready = self._was_ready = False
        self.wanted_again = trio.Event()  # The daemon is to wind down, and start anew in this process.
        self.told_to_stop = trio.Event()

    async def run(self, serve: Callable[[], Awaitable[None]]) -> None:
        """A signal cancels a start, which may be stuck. A daemon that is ready winds down by itself."""

        async def watch() -> None:
            await anext(signals)
            self.told_to_stop.set()
            if not self._is_ready:
                log.info("stopping before it was ready")
                nursery.cancel_scope.cancel()

        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(watch)
                await serve()
                nursery.cancel_scope.cancel()

    def stage(self, doing: str) -> None:
        """What it waits for from now on, in words that follow "it is"."""
        log.info("starting: %s", doing)
        self._notify(f"STATUS=starting: {doing}\nEXTEND_TIMEOUT_USEC={START_WITHIN_S * 10**6}")
        self._on_news({"stage": doing})

    def warn(self, sentence: str) -> None:
        log.warning("%s", sentence)
        self._on_news({"warning": sentence})

    def ready(self) -> None:
        self._is_ready = True
        self._notify("STATUS=")
        self._notify("READY=1")
        if not self._was_ready:
            self._was_ready = True
            self._on_ready()

    def again(self) -> None:
        self.wanted_again.set()

    def begin_again(self) -> bool:
        """Whether it is to."""
        is_wanted = self.wanted_again.is_set() and not self.told_to_stop.is_set()
        self.wanted_again, self._is_ready = trio.Event(), False
        return is_wanted

    def _notify(self, message: str) -> None:
        if self._systemd:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
                line.sendto(message.encode(), socket.MSG_DONTWAIT, re.sub("^@", "\0", self._systemd))


def only_error(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error
