"""The columns of a lease that the hub's answers fill. Saving a lease leaves them alone, and the reverse."""

from gpumarket.lease.hub.cover import Cover
from gpumarket.lease.hub.hold import Hold
from gpumarket.lease.hub.receipt import Receipt
from gpumarket.lease.meter import Stopwatch
from gpumarket.records.record import Record
from gpumarket.store.database import Sql


class CoverRows:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def get(self, lease_id: str) -> Cover:
        for hold, boot, origin_ms, receipt, cleared_ms, due in self._sql.rows(
            "SELECT hold, hold_boot, hold_origin_ms, receipt, cleared_ms, due FROM leases WHERE id = ?",
            [lease_id],
        ):
            return Cover(
                hold=Hold.read(Record.from_text(hold)) if hold else None,
                asked=Stopwatch(boot or "", origin_ms or 0),
                receipt=Receipt.read(Record.from_text(receipt)) if receipt else None,
                cleared_ms=cleared_ms,
                due=bool(due),
            )
        return Cover()

    def save(self, lease_id: str, cover: Cover) -> None:
        hold, receipt = cover.hold, cover.receipt
        self._sql.write(
            "UPDATE leases SET hold = ?, hold_closed = ?, hold_boot = ?, hold_origin_ms = ?, "
            "receipt = ?, redeemed = ?, fee = ?, cleared_ms = ? WHERE id = ?",
            [
                *(hold and hold.record.to_text(), cover.closed, cover.asked.boot, cover.asked.origin_ms),
                *((receipt.record.to_text(), receipt.total, receipt.fee) if receipt else (None, 0, 0)),
                *(cover.cleared_ms, lease_id),
            ],
        )

    def due(self, hub: str) -> list[str]:
        """The leases of which this hub has yet to hear something, the oldest first."""
        return self._sql.column("SELECT id FROM leases WHERE due AND hub = ? ORDER BY number", [hub])

    def due_counts(self) -> dict[str, int]:
        return self._sql.pairs("SELECT hub, count(*) FROM leases WHERE due GROUP BY hub")

    def redeemed_at(self, hub: str) -> int:
        """The sum of this seller's receipts."""
        return int(self._sql.value("SELECT redeemed FROM hub_totals WHERE hub = ?", [hub]) or 0)

    def changing(self, hub: str) -> dict[str, int]:
        """The receipt's total for each sold lease on which this hub may pay more."""
        sold = "SELECT id, redeemed FROM leases WHERE role = 'seller' AND hub = ?1"
        return self._sql.pairs(f"{sold} AND due UNION {sold} AND open", [hub])

    def receipts(self, hub: str, before: int, most: int) -> tuple[dict[str, int], int | None]:
        """The same for this many sold leases, newest first, and where the next ones begin."""
        rows = self._sql.rows(
            "SELECT number, id, iif(hub = ?, redeemed, 0) FROM leases INDEXED BY leases_listed "
            "WHERE role = 'seller' AND number < ? ORDER BY number DESC LIMIT ?",
            [hub, before, most],
        )
        return {row[1]: row[2] for row in rows if row[2]}, rows[-1][0] if len(rows) == most else None

    def claim_again(self, lease_id: str, now_ms: int) -> None:
        """It keeps its receipt, which is the hub's own word that it had paid."""
        self._sql.write("UPDATE leases SET cleared_ms = 0, updated_ms = ? WHERE id = ?", [now_ms, lease_id])
