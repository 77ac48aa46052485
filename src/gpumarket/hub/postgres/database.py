"""The ledger's transactions on PostgreSQL.

Each is READ COMMITTED, and begins by locking the keys whose money it touches, always in one order. So two that
share no key never wait for each other, and none is ever tried again for a conflict."""

import logging
import zlib
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import TypeVar

import greenback
import trio

from gpumarket.hub.database import Database, Scan, Unavailable
from gpumarket.hub.postgres.connection import Connection, Row, Statement
from gpumarket.hub.postgres.schema import SCHEMA
from gpumarket.hub.postgres.url import DatabaseUrl
from gpumarket.store.database import Parameters

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_CONNECTIONS = 8  # Of one process, for its requests.
LOCKS = 0x6770756D  # The first half of each advisory lock's name. Below zero, the second is no key's.

_STRIPES = 4096  # Keys share so many locks, which fit into the lock table of a server with default settings.
_WAIT_FOR_CONNECTION_S = 5
_SCANNED_AT_ONCE = 1000
_ALWAYS = (
    f"SET search_path = {SCHEMA}",
    "SET default_transaction_isolation = 'read committed'",
    "SET extra_float_digits = 1",
    "SET jit = off",
    # A stronger setting, which waits for a standby, stays.
    "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'",
)
_SERVING = (
    "SET statement_timeout = '10s'",
    "SET idle_in_transaction_session_timeout = '8s'",  # A process that freezes keeps no key locked.
    # A plan that was made while a table was small is kept as it grows.
    "SET enable_seqscan = off",
    "SET plan_cache_mode = force_generic_plan",
)
_LOCK = f"SELECT pg_advisory_xact_lock({LOCKS}, stripe) FROM unnest(?::integer[]) AS stripe"


@dataclass
class _Transaction:
    connection: Connection
    unsent: list[Statement]  # Writes go with the next read, or with the commit.
    locked: set[int] = field(default_factory=set)
    has_begun: bool = False

    def send(self, *statements: Statement) -> list[Row]:
        unsent, self.unsent, self.has_begun = self.unsent, [], True
        return self.connection.send([*unsent, *statements])


class Postgres(Database):
    """Owns a process's connections. A commit is on the server's disk before it returns.

    One that `is_serving` gives up on a slow statement, and lets other tasks run meanwhile."""

    is_shared = True

    def __init__(self, where: DatabaseUrl, *, is_serving: bool = False) -> None:
        self.where = where
        self.is_in_service = False  # Until then, whoever opened it reports a failure.
        self._setup = _ALWAYS + _SERVING * is_serving
        self._idle: list[Connection] = []
        self._slots = trio.Semaphore(MAX_CONNECTIONS)
        self._transaction = ContextVar[_Transaction | None]("transaction", default=None)
        self._only = ContextVar[tuple[Connection, trio.Semaphore] | None]("only", default=None)
        self._last_failure: str | None = None

    def connect(self) -> Connection:
        return Connection(self.where, self._setup)

    @contextmanager
    def only_through(self, connection: Connection) -> Iterator[None]:
        """For this task and those that it starts. Once that connection is lost, they can change nothing."""
        token = self._only.set((connection, trio.Semaphore(1)))
        try:
            yield
        finally:
            self._only.reset(token)

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        return await greenback.with_portal_run(work)

    def atomic(self) -> AbstractContextManager[None]:
        return self._inside("BEGIN")

    def snapshot(self) -> AbstractContextManager[None]:
        return self._inside("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    def lock(self, *keys: str) -> bool:
        transaction = self._current()
        stripes = {zlib.crc32(key.encode(errors="replace")) % _STRIPES for key in keys} - transaction.locked
        if stripes:
            transaction.locked |= stripes
            transaction.unsent.append((_LOCK, ["{" + ",".join(map(str, sorted(stripes))) + "}"]))
        return bool(stripes)

    def rows(self, statement: str, parameters: Parameters = ()) -> list[Row]:
        if transaction := self._transaction.get():
            return transaction.send((statement, parameters))
        with self._borrowed() as connection:
            return connection.send([(statement, parameters)])

    def write(self, statement: str, parameters: Parameters = ()) -> None:
        self._current().unsent.append((statement, parameters))

    def insert(self, table: str, row: Mapping[str, object]) -> int:
        names, marks = '", "'.join(row), ", ".join("?" * len(row))
        statement = f'INSERT INTO {table} ("{names}") VALUES ({marks}) RETURNING number'
        return int(self._current().send((statement, [*row.values()]))[0][0])

    def gather_fees(self) -> None:
        self.write(
            "WITH gathered AS (DELETE FROM fee_parts RETURNING amount) UPDATE accounts "
            "SET balance = balance + (SELECT coalesce(sum(amount), 0) FROM gathered) "
            "WHERE owner = '' AND pocket = 'fees'"
        )

    @contextmanager
    def scanning(self) -> Iterator[Scan]:
        with self.snapshot():
            yield self.scan

    def scan(self, statement: str) -> Iterator[Row]:
        """In the caller's transaction. Here the fees' balance is whole."""
        transaction, name = self._current(), f"scan{next(_cursors)}"
        query = statement.replace("FROM accounts", "FROM whole_accounts")
        transaction.send((f"DECLARE {name} NO SCROLL CURSOR FOR {query}", ()))
        while rows := transaction.connection.send([(f"FETCH {_SCANNED_AT_ONCE} {name}", ())], prepare=False):
            yield from rows

    def trouble(self) -> str | None:
        return self._last_failure

    def note(self, failure: Unavailable | None) -> None:
        """An outage is logged once, however many requests meet it."""
        if failure and self.is_in_service and not self._last_failure:
            log.warning("callers are told to try later, since the database failed: %s", failure.cause)
        elif self.is_in_service and self._last_failure and not failure:
            log.info("the database answers again")
        self._last_failure = failure.cause if failure else None

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _current(self) -> _Transaction:
        transaction = self._transaction.get()
        assert transaction, "that belongs inside a transaction"
        return transaction

    @contextmanager
    def _inside(self, begin: str) -> Iterator[None]:
        assert not self._transaction.get(), "transactions do not nest"
        with self._borrowed() as connection:
            token = self._transaction.set(transaction := _Transaction(connection, [(begin, ())]))
            try:
                yield
                transaction.send(("COMMIT", ()))
            except Unavailable:
                connection.close()
                raise
            except Exception:
                if transaction.has_begun:
                    with suppress(Unavailable):
                        connection.send([("ROLLBACK", ())])
                raise
            except BaseException:
                connection.close()
                raise
            finally:
                self._transaction.reset(token)

    @contextmanager
    def _borrowed(self) -> Iterator[Connection]:
        only, slots = self._only.get() or (None, self._slots)
        try:
            with _taking(slots):
                connection = only or self._idle_connection() or self.connect()
                try:
                    yield connection
                finally:
                    if not only:
                        self._idle.append(connection)
        except Unavailable as failure:
            self.note(failure)
            raise
        self.note(None)

    def _idle_connection(self) -> Connection | None:
        while self._idle:
            if (connection := self._idle.pop()).is_usable:
                return connection
            connection.close()
        return None


_cursors = count()


@contextmanager
def _taking(slots: trio.Semaphore) -> Iterator[None]:
    async def wait() -> None:
        with trio.move_on_after(_WAIT_FOR_CONNECTION_S):
            return await slots.acquire()
        raise Unavailable(f"all connections have been busy for {_WAIT_FOR_CONNECTION_S} s")

    try:
        slots.acquire_nowait()
    except trio.WouldBlock:
        greenback.await_(wait())
    try:
        yield
    finally:
        slots.release()
