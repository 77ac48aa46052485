"""Keeps an unexpected exception in one lease, job or bid from ending the node."""

import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn, TypeVar

import trio

from gpumarket.records.errors import printable
from gpumarket.store.database import StoreError

log = logging.getLogger(__name__)

T = TypeVar("T")
Fail = Callable[[], object] | None  # Ends the one thing, with a reason.

INTERNAL = "internal"
INTERNAL_DETAIL = (
    "gpumarket itself failed. `gpumarket status` names the error, and node.log has its traceback."
)

_KEPT = 100


class InDoubt(Exception):
    """What the node believes may differ from what it has committed. Only a restart makes them agree again."""


class Faults:
    """Owns the latest errors that were contained. One that puts money or the database in doubt is never contained."""

    def __init__(self, *, is_fatal: bool = True) -> None:
        self.is_fatal = is_fatal  # As tests and the simulator want every error to be.
        self.latest: dict[tuple[str, str], str] = {}  # By the kind of thing and its id.
        self._doubts = trio.open_memory_channel[InDoubt](float("inf"))

    def note(self, kind: str, name: str, error: Exception, fail: Fail = None) -> None:
        """Raises the error again if it cannot be contained."""
        if self.is_fatal or ExceptionGroup("", [error]).subgroup((InDoubt, StoreError)):
            raise error
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if (text := printable(repr(error))[:300]) != self.latest.get((kind, name)):
            log.error(
                "the %s %s has failed, and the others go on",
                kind,
                name.rpartition(":")[2][:8],
                exc_info=error,
            )
        self.latest = dict([*self.latest.items(), ((kind, name), text)][-_KEPT:])
        if fail:
            with self.contain(kind, name):
                fail()

    @contextmanager
    def contain(self, kind: str, name: str, fail: Fail = None) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.note(kind, name, error, fail)

    async def see_through(
        self, kind: str, name: str, task: Callable[[], Awaitable[T]], fail: Fail
    ) -> T | None:
        """After an error it runs the task once more, so that it can wind up what has failed."""
        for _ in range(2):
            with self.contain(kind, name, fail):
                return await task()
        return None

    def stop(self, error: Exception) -> NoReturn:
        """Ends the node, also if whoever called is a peer's or the API's handler, which would swallow it."""
        doubt = InDoubt(f"a change was committed, but not taken in: {error!r}")
        self._doubts[0].send_nowait(doubt)
        raise doubt from error

    async def run(self) -> None:
        raise await self._doubts[1].receive()
