"""Events that a hook has not taken yet. They are written in the transaction that caused them."""

from gpumarket.lease.events import PAID, Event
from gpumarket.store.database import Sql


class OutboxRows:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def add(self, hook: str, event: Event) -> None:
        if event.type == PAID:  # Vouchers are cumulative, so a hook that is down needs only the latest.
            self._sql.write(
                "DELETE FROM outbox WHERE hook = ? AND lease_id = ? AND type = ?", [hook, event.subject, PAID]
            )
        self._sql.write(
            "INSERT INTO outbox (hook, lease_id, event_id, type, text) VALUES (?, ?, ?, ?, ?)",
            [hook, event.subject, event.id, event.type, event.text],
        )

    def waiting_leases(self, hook: str) -> list[str]:
        """The leases that have events, the one with the oldest first."""
        statement = "SELECT lease_id FROM outbox WHERE hook = ? GROUP BY lease_id ORDER BY min(number)"
        return [row[0] for row in self._sql.rows(statement, [hook])]

    def first(self, hook: str, lease_id: str) -> tuple[int, Event] | None:
        statement = "SELECT * FROM outbox WHERE hook = ? AND lease_id = ? ORDER BY number LIMIT 1"
        for row in self._sql.rows(statement, [hook, lease_id]):
            return row["number"], Event(row["event_id"], row["type"], lease_id, row["text"])
        return None

    def remove(self, number: int) -> None:
        self._sql.write("DELETE FROM outbox WHERE number = ?", [number])

    def counts(self) -> dict[str, int]:
        return {row[0]: row[1] for row in self._sql.rows("SELECT hook, count(*) FROM outbox GROUP BY hook")}
