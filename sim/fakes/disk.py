"""A simulated disk: the real store in memory, which can fill up or lose power around a commit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from gpumarket.hub.schema import migrations
from gpumarket.store.database import Contain, Sql, StoreError
from gpumarket.store.store import Store
from sim.evidence import LEDGER_QUERY, Evidence
from sim.hub_evidence import HOLD_QUERY, HubEvidence

Moment = Literal["before", "after"]


class SimSql(Sql):
    """It outlives its daemon's crashes, and shows the observer each row of one table as it is committed."""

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


def hub_disk(seen: HubEvidence) -> SimSql:
    sql = SimSql(None, migrations)
    sql.watch(
        "holds", "number", lambda number: seen.see(sql.rows(f"{HOLD_QUERY} WHERE number = ?", [number])[0])
    )
    return sql
