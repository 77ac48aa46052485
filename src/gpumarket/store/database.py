"""The connection, its transactions, and what its failures mean."""

import shutil
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

from sqlite_utils import Database, Migrations

from gpumarket.records.errors import CannotDo

T = TypeVar("T")

_LOW_BYTES = 100 * 2**20

Parameters = Sequence[object] | Mapping[str, object]
Row = sqlite3.Row | Mapping[str, Any]
# Entered with a kind of thing and its id. It may swallow an error in reading that thing's row.
Contain = Callable[[str, str], AbstractContextManager[None]]


class StoreError(CannotDo):
    """A read or write failed and changed nothing, most likely because the disk is full."""

    def __init__(self, message: str) -> None:
        super().__init__("storage", message)


def first(found: Sequence[T]) -> T | None:
    return found[0] if found else None


class Statements(ABC):
    """What tables need of a database. A row can be read by a column's name or by its place."""

    @abstractmethod
    def atomic(self) -> AbstractContextManager[None]: ...

    @abstractmethod
    def rows(self, statement: str, parameters: Parameters = ()) -> list[Any]: ...

    @abstractmethod
    def write(self, statement: str, parameters: Parameters = ()) -> object: ...

    def row(self, statement: str, parameters: Parameters = ()) -> Any:
        """The first row, or None."""
        return first(self.rows(statement, parameters))

    def value(self, statement: str, parameters: Parameters = ()) -> Any:
        """The first column of the first row, or None."""
        return row[0] if (row := self.row(statement, parameters)) else None

    def column(self, statement: str, parameters: Parameters = ()) -> list[Any]:
        return [row[0] for row in self.rows(statement, parameters)]

    def pairs(self, statement: str, parameters: Parameters = ()) -> dict[Any, Any]:
        """The second column by the first."""
        return {row[0]: row[1] for row in self.rows(statement, parameters)}


class Sql(Statements):
    """One database. A commit is on the disk before it returns. With no path, it lives in memory."""

    def __init__(
        self, path: Path | None, migrations: Migrations, contain: Contain = lambda *_: nullcontext()
    ) -> None:
        self._contain = contain
        self._path = path
        self._name = str(path or "the database")
        self._last_failure: str | None = None
        try:
            self._db = Database(path, memory=path is None, execute_plugins=False)
            self.connection: sqlite3.Connection = self._db.conn
            for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
                self.connection.execute(f"PRAGMA {pragma}")
            self._migrate(migrations)
        except sqlite3.Error as error:
            raise StoreError(f"{self._name} cannot be opened: {error}. It was left as it is.") from error

    @contextmanager
    def atomic(self) -> Iterator[None]:
        """All or nothing. Nothing may be awaited inside, since every task shares the connection."""
        before = self.connection.total_changes
        try:
            with self._db.atomic():
                yield
        except sqlite3.Error as error:
            self._last_failure = str(error)
            raise self._failure(error) from error
        if self.connection.total_changes > before and not self.connection.in_transaction:
            self._last_failure = None

    def trouble(self) -> str | None:
        """Why it cannot write, or soon will not."""
        free = shutil.disk_usage(self._path.parent).free if self._path and self._path.exists() else _LOW_BYTES
        if self._last_failure:
            return f"the last write failed ({self._last_failure}), so nothing can be paid or begun. Free some disk."
        if free < _LOW_BYTES:
            return f"the disk has {free // 2**20} MiB free. When it is full, nothing can be paid or begun."
        return None

    def rows(self, statement: str, parameters: Parameters = ()) -> list[sqlite3.Row]:
        cursor = self.connection.cursor()
        cursor.row_factory = sqlite3.Row
        try:
            return cursor.execute(statement, parameters).fetchall()
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def readable(self, kind: str, read: Callable[[Row], T], statement: str, *parameters: object) -> list[T]:
        """For a list, which one bad row must not spoil. Whoever asks for that row alone gets its error."""
        found = []
        for row in self.rows(statement, parameters):
            with self._contain(kind, row["id"]):
                found.append(read(row))
        return found

    def write(self, statement: str, parameters: Parameters = ()) -> int:
        """Returns how many rows it changed."""
        assert self.connection.in_transaction, "a write belongs inside atomic()"
        return self.connection.execute(statement, parameters).rowcount

    def insert(self, table: str, row: Mapping[str, object]) -> int:
        """Returns the new row's number. The names are this program's own, never a stranger's."""
        assert self.connection.in_transaction, "a write belongs inside atomic()"
        statement = f"INSERT INTO {table} ({', '.join(row)}) VALUES (:{', :'.join(row)})"
        return self.connection.execute(statement, row).lastrowid or 0

    def close(self) -> None:
        self.connection.close()

    def _migrate(self, migrations: Migrations) -> None:
        applied = len(migrations.applied(self._db))
        known = len(migrations.pending(Database(memory=True, execute_plugins=False))) if applied else 0
        if applied > known:
            raise StoreError(f"{self._name} was written by a newer gpumarket. Upgrade to open it.")
        migrations.apply(self._db)

    def _failure(self, error: sqlite3.Error) -> StoreError:
        name = self._path.name if self._path else self._name  # A named token may be shown this.
        return StoreError(f"{name}: {error}. Nothing was changed. Is the disk full?")
