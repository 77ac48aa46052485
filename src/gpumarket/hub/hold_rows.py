"""A hold as the hub keeps it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpumarket.hub.database import Database
from gpumarket.lease.agreement import Agreement
from gpumarket.lease.end import End, Reason
from gpumarket.records.record import Record

_MOST_IN_MEMORY = 2048
_AMONG = "FROM leases CROSS JOIN holds USING (number) WHERE id IN (SELECT value FROM json_each(?))"
_FINISHED = (Reason.RELEASED, Reason.COMPLETED, Reason.TERM, Reason.BUDGET)
_CHANGING = (
    "seq",
    "covers",
    "paid_ms",
    "paid",
    "redeem_by_ms",
    "closed",
    "stopped",
    "voucher",
    "receipt",
    "end",
)


@dataclass
class HoldRow:
    number: int
    agreement: Agreement
    opened_ms: int
    reach_ms: int
    fee_bps: int  # As it was when the hold was opened.
    seq: int = 0
    covers: int = 0
    paid_ms: int = 0
    paid: int = 0
    redeem_by_ms: int = 0
    closed: bool = False
    stopped: bool = False  # The buyer has ended the lease, so the hold is not extended any more.
    # The texts of the records that account for `paid`, and of the seller's end.
    voucher: str | None = None
    receipt: str | None = None
    end: str | None = None

    @property
    def active(self) -> bool:
        return not self.closed or self.covers > self.paid

    @property
    def is_revocable(self) -> bool:
        """By its buyer's end, until the first voucher is redeemed."""
        return self.agreement.is_revocable and not self.paid_ms

    @property
    def promised(self) -> int:
        """What it is signed for. While it is revocable, that is only what a seller risks on any buyer."""
        window = self.agreement.value(self.agreement.terms.credit_window_ms)
        return min(self.covers, window) if self.is_revocable else self.covers

    @property
    def sellers_end(self) -> End | None:
        return End.read(Record.from_text(self.end)) if self.end else None

    @property
    def outcome(self) -> str | None:
        """What it adds to standings. A lease on which nothing was paid says nothing for or against a seller."""
        if not self.closed:
            return None
        end = self.sellers_end
        if end and end.reason == Reason.UNPAID:
            return "unpaid" if end.ms > self.paid_ms else None
        if not self.paid:
            return None
        return "finished" if end and end.reason in _FINISHED else "dropped"


class HoldRows:
    def __init__(self, sql: Database) -> None:
        self._sql = sql
        self._open: dict[str, Agreement] = {}  # Read once, and not again for each voucher.

    def get(self, lease_id: str) -> HoldRow | None:
        row = self._sql.row("SELECT * FROM leases JOIN holds USING (number) WHERE id = ?", [lease_id])
        if row is None:
            return None
        agreement = self._open.pop(lease_id, None) or Agreement.read(Record.from_text(row["record"]))
        if not row["closed"]:
            self._open[lease_id] = agreement
            if len(self._open) > _MOST_IN_MEMORY:
                del self._open[next(iter(self._open))]
        fixed = (row["number"], agreement, row["opened_ms"], row["reach_ms"], row["fee_bps"])
        return HoldRow(*fixed, **{name: row[name] for name in _CHANGING})

    def parties(self, lease_ids: Sequence[str]) -> dict[str, tuple[str, str]]:
        """The buyer and seller of each that has a hold. They never change, so this needs no lock."""
        rows = self._sql.rows(f"SELECT id, payer, payee {_AMONG}", [json.dumps(lease_ids)])
        return {lease_id: (payer, payee) for lease_id, payer, payee in rows}

    def out_of_date(self, now_ms: int) -> list[Any]:
        """The id, `seq`, reach and `redeemBy` of those that are overdue, or due later than any can be."""
        return self._sql.rows(
            "SELECT id, seq, reach_ms, redeem_by_ms FROM holds INDEXED BY holds_active JOIN leases USING (number) "
            "WHERE active AND redeem_by_ms - ? NOT BETWEEN 0 AND reach_ms * 3 / 2",
            [now_ms],
        )

    def paid_on(self, payee: str, lease_ids: Sequence[str]) -> dict[str, int]:
        # PostgreSQL's JSON refuses some characters, and no id has them.
        plain = [each for each in lease_ids if each.isascii() and each.isprintable()]
        return self._sql.pairs(f"SELECT id, paid {_AMONG} AND payee = ?", [json.dumps(plain), payee])

    def active_count(self, payer: str) -> int:
        statement = "SELECT count(*) FROM holds INDEXED BY holds_active WHERE active AND payer = ?"
        return int(self._sql.value(statement, [payer]))

    def add(self, agreement: Agreement, opened_ms: int, reach_ms: int, fee_bps: int) -> HoldRow:
        number = self._sql.insert("leases", {"id": agreement.id, "record": agreement.record.to_text()})
        row = HoldRow(number, agreement, opened_ms, reach_ms, fee_bps)
        fixed = {
            name: getattr(row, name) for name in ("number", "opened_ms", "reach_ms", "fee_bps", "active")
        }
        changing = {name: getattr(row, name) for name in _CHANGING}
        self._sql.insert("holds", {**fixed, **changing, "payer": agreement.buyer, "payee": agreement.seller})
        return row

    def save(self, row: HoldRow) -> None:
        row.seq += 1
        if row.closed:
            self._open.pop(row.agreement.id, None)
        # While it is open, leaving out the indexed columns spares each commit three pages.
        names = (*_CHANGING, "active", "outcome") if row.closed else _CHANGING
        changes = ", ".join(f'"{name}" = ?' for name in names)
        self._sql.write(
            f"UPDATE holds SET {changes} WHERE number = ?",
            [*(getattr(row, name) for name in names), row.number],
        )
