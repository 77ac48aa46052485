"""The processes that serve one database: what they must agree on, and which of them leads.

Each keeps one connection for this. On it, it holds a shared lock that shows it is there, and the leader also holds
the leader's lock. The leader does all background work through that very connection, so one that has lost its
lock can write nothing, even before it notices."""

import json
import logging
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import count
from typing import Any

import trio

from gpumarket.hub.books import HOOK
from gpumarket.hub.database import Unavailable
from gpumarket.hub.hub import Hub
from gpumarket.hub.postgres.connection import Connection
from gpumarket.hub.postgres.database import LOCKS, Postgres
from gpumarket.hub.treasury import Treasury
from gpumarket.ports.clock import Clock
from gpumarket.records.errors import CannotDo
from gpumarket.schema.money import DatabaseJson
from gpumarket.store.outbox import OutboxRows

log = logging.getLogger(__name__)

LOOK_EVERY_MS = 500
SILENT_FOR_S = 15  # Then the server ends the connection of a frozen or cut-off process, and another leads.

_MEMBER, _LEADER = f"{LOCKS}, -1", f"{LOCKS}, -2"
_NEWEST_EVENTS = 2000
_ALL_EVENTS_EVERY = 120  # Looks.
_UNFREEZE_WITHIN_MS = 20_000
_ASKED = "asked"
_MEMBERS = f"""
    SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND classid = {LOCKS} AND objid = {2**32 - 1}
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
_TRANSFERS = """
    SELECT (SELECT count(*) FROM intents WHERE state = 'pending'), (SELECT max(number) FROM intents),
        (SELECT count(*) FROM withdrawals WHERE state = 'waiting'), (SELECT max(number) FROM withdrawals)
"""


class DatabaseClock:
    """The server's time, so that all processes date their records by one clock."""

    def __init__(self, own: Clock) -> None:
        self.boot, self.steady_ms, self.sleep = own.boot, own.steady_ms, own.sleep
        self._own = own
        self._ahead_ms = 0

    def now_ms(self) -> int:
        return self._own.now_ms() + self._ahead_ms

    def set_by(self, sql: Postgres) -> None:
        """It moves no further than it must, so a slow answer moves nothing."""
        before_ms = self.now_ms()
        server_ms = sql.value("SELECT floor(extract(epoch FROM clock_timestamp()) * 1000)")
        self._ahead_ms += server_ms - min(max(server_ms, before_ms), self.now_ms())


def members(sql: Postgres) -> int:
    return int(sql.value(_MEMBERS))


def enlist(sql: Postgres) -> None:
    """Through a process's own connection, which counts as a member until it closes."""
    sql.rows(f"SELECT pg_advisory_lock_shared({_MEMBER})")


class Team:
    """Runs the hub's background work while this process leads, and otherwise keeps up with the one that does.

    `join` is told whether the process is starting. It enlists, or raises if the others run with other settings."""

    _hub: Hub

    def __init__(self, sql: Postgres, clock: Clock, join: Callable[[bool], object]) -> None:
        self._sql = sql
        self._join = join
        self.clock = DatabaseClock(clock)
        self._connection = self._enlisted(is_starting=True)
        self.is_leading = False
        self.has_looked = trio.Event()
        self._news: dict[str, Any] = {}

    @property
    def webhook_error(self) -> str | None:
        return self._news.get("webhook_error")

    def status(self) -> DatabaseJson:
        processes = None
        with suppress(Unavailable):
            processes = None if self._sql.trouble() else members(self._sql)
        return {
            "url": self._sql.where.url,
            "processes": processes,
            "leads": self.is_leading,
            "error": self._sql.trouble(),
        }

    async def run(self, hub: Hub) -> None:
        self._hub, self._sql.is_in_service = hub, True
        while True:
            with suppress(Unavailable), closing(self._connection), self._sql.only_through(self._connection):
                await self._follow()
                await self._lead()
            while not self._connection.is_usable:
                await self.clock.sleep(LOOK_EVERY_MS)
                try:
                    self._connection = self._enlisted(is_starting=False)
                except Unavailable as failure:
                    self._sql.note(failure)

    def close(self) -> None:
        self._connection.close()

    async def unfreeze(self) -> None:
        """Only the leader may, so it is asked through the database."""
        books, until_ms = self._hub.books, self.clock.steady_ms() + _UNFREEZE_WITHIN_MS
        self._put("unfreeze", _ASKED)
        while (answer := books.fact("unfreeze")) == _ASKED:
            if self.clock.steady_ms() > until_ms:
                # Or a later surplus, which the operator has not seen, would be accepted.
                self._put("unfreeze", "")
                raise CannotDo("busy", "the process that leads did not answer. Try again.")
            await self.clock.sleep(LOOK_EVERY_MS / 5)
        if answer:
            raise CannotDo(*json.loads(answer))
        if not self.is_leading:
            self._hear()

    def _enlisted(self, *, is_starting: bool) -> Connection:
        with ExitStack() as on_failure:
            connection = on_failure.enter_context(closing(self._sql.connect()))
            with self._sql.only_through(connection):
                self._sql.rows(f"SET idle_session_timeout = '{SILENT_FOR_S}s'")
                self._join(is_starting)
                self.clock.set_by(self._sql)
            on_failure.pop_all()
        return connection

    async def _follow(self) -> None:
        while not self._sql.value(f"SELECT pg_try_advisory_lock({_LEADER})"):
            self.clock.set_by(self._sql)
            self._hear()
            self.has_looked.set()
            await self.clock.sleep(LOOK_EVERY_MS)

    async def _lead(self) -> None:
        log.info("this process leads")
        self.is_leading, self._news = True, {}
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._sql.run, self._hub.run)
                await self._watch(nursery)
                nursery.cancel_scope.cancel()
        except* Unavailable:
            pass  # Its connection is gone, and the lock with it.
        finally:
            self.is_leading = False
        log.warning("this process leads no more")

    async def _watch(self, nursery: trio.Nursery) -> None:
        """For work that other processes have written. It returns if the webhook was renewed, to begin afresh."""
        books, treasury, events = self._hub.books, self._hub.treasury, OutboxRows(self._sql)
        transfers, unfreezing = None, trio.Lock()
        for look in count():
            await self.clock.sleep(LOOK_EVERY_MS if look else 1)
            self.clock.set_by(self._sql)
            if treasury:
                if transfers != (transfers := self._sql.row(_TRANSFERS)):
                    treasury.notice()
                if not unfreezing.locked() and books.fact("unfreeze") == _ASKED:
                    nursery.start_soon(self._sql.run, partial(self._unfreeze, treasury, unfreezing))
            if outbox := books.outbox:
                if outbox.is_stopped and not events.why_stopped(HOOK):
                    return
                is_all = not (look % _ALL_EVENTS_EVERY or outbox.is_stopped)
                for each in (
                    events.waiting_leases(HOOK) if is_all else events.newest_leases(HOOK, _NEWEST_EVENTS)
                ):
                    outbox.notice(each)
            self._announce()
            if not treasury or treasury.looked.is_set():
                self.has_looked.set()

    async def _unfreeze(self, treasury: Treasury, turn: trio.Lock) -> None:
        async with turn:
            answer = ""
            try:
                await treasury.unfreeze()
            except CannotDo as error:
                answer = json.dumps([error.code, str(error)])
            self._announce()
            self._put("unfreeze", answer)

    def _announce(self) -> None:
        """What only the leader knows, and the others show or need."""
        books, treasury = self._hub.books, self._hub.treasury
        news = {
            "frozen": books.frozen,
            "block": books.block,
            "chain_error": treasury and treasury.last_error,
            "webhook_error": books.outbox and books.outbox.last_error,
        }
        if news != self._news:
            self._put("leader", json.dumps(news))
            self._news = news

    def _hear(self) -> None:
        books, treasury = self._hub.books, self._hub.treasury
        self._news = news = json.loads(books.fact("leader") or "{}")
        if treasury and news:
            books.frozen, books.block, treasury.last_error = (
                news["frozen"],
                news["block"],
                news["chain_error"],
            )

    def _put(self, fact: str, value: str) -> None:
        with self._sql.atomic():
            self._hub.books.set_fact(fact, value)
