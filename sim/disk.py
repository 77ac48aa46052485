"""A simulated machine's disk: the real store in memory, which can fill up or lose power around a commit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from gpumarket.store.database import StoreError
from gpumarket.store.store import Store
from sim.evidence import LEDGER_QUERY, Evidence

Moment = Literal["before", "after"]


class SimStore(Store):
    """It outlives its node's crashes, and shows the observer each row of the ledger as it is committed."""

    def __init__(self, node: str, evidence: Evidence) -> None:
        super().__init__(None)
        self.dead = False
        self.at_commit: Callable[[Moment], None] = lambda _: None
        self._node = node
        self._evidence = evidence
        self._touched: dict[str, None] = {}
        self.connection.create_function("touched", 1, self._touched.setdefault)
        for change, row in (("INSERT", "new"), ("UPDATE", "new"), ("DELETE", "old")):
            self.connection.execute(
                f"CREATE TEMP TRIGGER on_{change} AFTER {change} ON leases BEGIN SELECT touched({row}.id); END"
            )

    def set_full(self, is_full: bool) -> None:
        """SQLite itself then refuses each write."""
        self.connection.execute(f"PRAGMA query_only = {int(is_full)}")

    @contextmanager
    def atomic(self) -> Iterator[None]:
        self._touched.clear()
        with super().atomic():
            yield
            self.at_commit("before")
            if self.dead:
                raise StoreError("the process is dead.")
        for lease_id in self._touched:
            rows = self.rows(f"{LEDGER_QUERY} WHERE id = ?", [lease_id])
            if rows:
                self._evidence.see(self._node, rows[0])
            else:
                self._evidence.erased.add((self._node, lease_id))
        self.at_commit("after")
