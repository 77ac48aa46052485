"""A simulated disk: the real store in memory, which can fill up or lose power around a commit."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Literal

from sqlite_utils import Migrations

from gpumarket.hub.database import Sqlite, Unavailable
from gpumarket.store.database import Contain, Parameters, Sql, StoreError
from gpumarket.store.store import Store
from sim.evidence import LEDGER_QUERY, Evidence
from sim.hub_evidence import HOLD_QUERY, HubEvidence

Moment = Literal["before", "after"]


@cache
def _migrated(migrations: Migrations) -> Sql:
    """To be copied, which is much faster than migrating each machine's."""
    return Sql(None, migrations)


class SimSql(Sql):
    """It outlives its daemon's crashes, and shows the observer each row of one table as it is committed."""

    def _migrate(self, migrations: Migrations) -> None:
        _migrated(migrations).connection.backup(self.connection)

    def watch(self, table: str, column: str, show: Callable[[object], None]) -> None:
        self.dead = self.is_full = False
        self.at_commit: Callable[[Moment], None] = lambda _: None
        self._show = show
        self._touched: dict[object, None] = {}
        self.connection.create_function("touched", 1, self._touched.setdefault)
        for change, row in (("INSERT", "new"), ("UPDATE", "new"), ("DELETE", "old")):
            self.connection.execute(
                f"CREATE TEMP TRIGGER on_{change} AFTER {change} ON {table} BEGIN SELECT touched({row}.{column}); END"
            )

    def set_full(self, is_full: bool) -> None:
        """SQLite itself then refuses each write."""
        self.is_full = is_full
        self.connection.execute(f"PRAGMA query_only = {int(is_full)}")

    @contextmanager
    def atomic(self) -> Iterator[None]:
        self._touched.clear()
        with super().atomic():
            yield
            self.at_commit("before")
            if self.dead:
                raise StoreError("the process is dead.")
        for key in self._touched:
            self._show(key)
        self.at_commit("after")


class SimStore(SimSql, Store):
    def __init__(self, node: str, evidence: Evidence, contain: Contain) -> None:
        def show(lease_id: object) -> None:
            if rows := self.rows(f"{LEDGER_QUERY} WHERE id = ?", [lease_id]):
                evidence.see(node, rows[0])
            else:
                evidence.erased.add((node, str(lease_id)))

        Store.__init__(self, None, contain)
        self.watch("leases", "id", show)


class HubDisk(SimSql, Sqlite):
    """It also fails as a database on another machine does: it is out of reach, or a commit's answer is lost."""

    def __init__(self, seen: HubEvidence) -> None:
        Sqlite.__init__(self, None)
        self.is_away = False
        self.loses_answer: Callable[[], bool] = lambda: False
        self.watch("holds", "number", lambda n: seen.see(self.peek(f"{HOLD_QUERY} WHERE number = ?", [n])[0]))

    @contextmanager
    def in_reach(self) -> Iterator[None]:
        """For the observer and the operator, who await nothing inside."""
        before, self.is_away, self.loses_answer = (self.is_away, self.loses_answer), False, lambda: False
        try:
            yield
        finally:
            self.is_away, self.loses_answer = before

    def peek(self, statement: str, parameters: Parameters = ()) -> list[sqlite3.Row]:
        return super().rows(statement, parameters)

    def rows(self, statement: str, parameters: Parameters = ()) -> list[sqlite3.Row]:
        if self.is_away:
            raise Unavailable("the connection was refused")
        return super().rows(statement, parameters)

    @contextmanager
    def atomic(self) -> Iterator[None]:
        if self.is_away:
            raise Unavailable("the connection was refused")
        with super().atomic():
            yield
        if self.loses_answer():
            raise Unavailable("the connection was lost during a commit")
