"""What the ledger needs of its database, and the one that it has by default. The other is in `postgres/`.

The ledger's statements are written once, as SQLite reads them."""

import sqlite3
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

from gpumarket.hub.schema import migrations
from gpumarket.ports.hub import UNREACHABLE
from gpumarket.store.database import Sql, Statements, StoreError

T = TypeVar("T")

HUB = ""  # Locked like a key, for what belongs to none: the money outside, the fees, and the facts.

Scan = Callable[[str], Iterable[Any]]  # The rows of a statement, however many, and all of one moment.


class Unavailable(StoreError):
    """The database is out of reach for now. A commit may or may not have been made, so the call is repeated."""

    def __init__(self, cause: str) -> None:
        super().__init__("the hub cannot reach its database for now. Try again.")
        self.code = UNREACHABLE
        self.cause = cause  # For the operator only, since it names the server.


class Database(Statements):
    """The defaults suit a database of one process, where transactions never overlap."""

    is_shared = False  # Whether other processes may write to it, and other tasks during a transaction.

    @abstractmethod
    def insert(self, table: str, row: Mapping[str, object]) -> int:
        """Returns the new row's number."""

    @abstractmethod
    def trouble(self) -> str | None:
        """Why it cannot write, or soon will not."""

    @abstractmethod
    def close(self) -> None: ...

    @contextmanager
    def locking(self, *keys: str) -> Iterator[None]:
        """A transaction, during which no other has locked any of these keys."""
        with self.atomic():
            self.lock(*keys)
            yield

    def lock(self, *keys: str) -> bool:
        """Until the transaction ends. Returns whether what it has read of them so far may be out of date."""
        return False

    def snapshot(self) -> AbstractContextManager[None]:
        """The reads inside are all of one moment."""
        return nullcontext()

    def gather_fees(self) -> None:
        """Brings the balance of the fees up to date, in the caller's transaction."""

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """While a statement of `work` waits for the database, other tasks may go on."""
        return await work()


class Sqlite(Sql, Database):
    def __init__(self, path: Path | None) -> None:
        super().__init__(path, migrations)


@contextmanager
def scanning(connection: sqlite3.Connection) -> Iterator[Scan]:
    def scan(statement: str) -> sqlite3.Cursor:
        cursor = connection.cursor()
        cursor.row_factory = sqlite3.Row
        return cursor.execute(statement)

    connection.execute("BEGIN")
    try:
        yield scan
    finally:
        connection.rollback()
