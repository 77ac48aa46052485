"""Events that a hook has not taken yet. They are written in the transaction that caused them."""

from gpumarket.lease.events import CUMULATIVE, Event
from gpumarket.store.database import Statements, first

# Part of released migrations, so a change is a new migration and not an edit here.
OUTBOX_SCHEMA = (
    """CREATE TABLE outbox (
        number INTEGER PRIMARY KEY AUTOINCREMENT, hook TEXT NOT NULL, lease_id TEXT NOT NULL,
        event_id TEXT NOT NULL, type TEXT NOT NULL, text TEXT NOT NULL)""",
    "CREATE INDEX outbox_order ON outbox (hook, lease_id, number)",
)
STOPPED_HOOKS_SCHEMA = (
    "CREATE TABLE stopped_hooks (hook TEXT PRIMARY KEY, address TEXT NOT NULL, why TEXT NOT NULL)"
)


class OutboxRows:
    def __init__(self, sql: Statements) -> None:
        self._sql = sql

    def add(self, hook: str, event: Event) -> None:
        if event.type in CUMULATIVE:
            self._sql.write(
                "DELETE FROM outbox WHERE hook = ? AND lease_id = ? AND type = ?",
                [hook, event.subject, event.type],
            )
        self._sql.write(
            "INSERT INTO outbox (hook, lease_id, event_id, type, text) VALUES (?, ?, ?, ?, ?)",
            [hook, event.subject, event.id, event.type, event.text],
        )

    def waiting_leases(self, hook: str) -> list[str]:
        """The leases that have events, the one with the oldest first."""
        statement = "SELECT lease_id FROM outbox WHERE hook = ? GROUP BY lease_id ORDER BY min(number)"
        return self._sql.column(statement, [hook])

    def newest_leases(self, hook: str, most: int) -> list[str]:
        """Those of the latest events, with no look at the rest of a long queue."""
        statement = "SELECT lease_id FROM outbox WHERE hook = ? ORDER BY number DESC LIMIT ?"
        return self._sql.column(statement, [hook, most])[::-1]

    def first(self, hook: str, lease_id: str) -> tuple[int, Event] | None:
        statement = "SELECT * FROM outbox WHERE hook = ? AND lease_id = ? ORDER BY number LIMIT 1"
        for row in self._sql.rows(statement, [hook, lease_id]):
            return row["number"], Event(row["event_id"], row["type"], lease_id, row["text"])
        return None

    def remove(self, number: int) -> None:
        self._sql.write("DELETE FROM outbox WHERE number = ?", [number])

    def stop(self, hook: str, address: str, why: str) -> None:
        self._sql.write("DELETE FROM stopped_hooks WHERE hook = ?", [hook])
        self._sql.write("INSERT INTO stopped_hooks VALUES (?, ?, ?)", [hook, address, why])

    def why_stopped(self, hook: str) -> str | None:
        return first(self._sql.column("SELECT why FROM stopped_hooks WHERE hook = ?", [hook]))

    def renew(self, hook: str, unless_at: str | None) -> None:
        """In a transaction of its own, if there is anything to do."""
        stopped = "FROM stopped_hooks WHERE hook = ? AND address != coalesce(?, '')"
        if self._sql.rows(f"SELECT 1 {stopped}", [hook, unless_at]):
            with self._sql.atomic():
                self._sql.write(f"DELETE {stopped}", [hook, unless_at])

    def counts(self) -> dict[str, int]:
        return self._sql.pairs("SELECT hook, count(*) FROM outbox GROUP BY hook")
