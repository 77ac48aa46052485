"""Recomputes every balance twice, from the transfers and from the signed records, and compares."""

import sqlite3
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from gpumarket.hub.books import FEES, OUTSIDE, Account, Pocket
from gpumarket.hub.database import Scan, scanning
from gpumarket.lease.agreement import Agreement
from gpumarket.lease.hub.payout import CASH_OUT_TYPE, PASS_TYPE, WITHDRAWAL_TYPE
from gpumarket.lease.hub.receipt import Receipt, fee_on
from gpumarket.lease.voucher import Voucher
from gpumarket.records.errors import BadInput
from gpumarket.records.keys import short_id
from gpumarket.records.money import read_usd
from gpumarket.records.record import Record
from gpumarket.store.database import Row


@dataclass
class Audit:
    key: str
    problems: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    # In micro-dollars: issued, redeemed, fees and paid_out, and what each kind of pocket holds.
    totals: Counter[str] = field(default_factory=Counter)


def audit(connection: sqlite3.Connection, names: Mapping[str, str] | None = None) -> Audit:
    """It reads one snapshot, so the hub may be running. `names` are shown beside their keys."""
    with scanning(connection) as scan:
        damage = [row[0] for row in scan("PRAGMA quick_check") if row[0] != "ok"]
        found = audit_rows(scan, names)
    found.problems[:0] = damage
    return found


def audit_rows(scan: Scan, names: Mapping[str, str] | None = None) -> Audit:
    return _Auditor(scan, names or {}).run()


class _Auditor:
    def __init__(self, scan: Scan, names: Mapping[str, str]) -> None:
        self._rows = scan
        self._names = names
        facts = {row["name"]: row["value"] for row in scan("SELECT * FROM facts")}
        self._is_credit = facts["money"] == "credit"
        self._found = Audit(facts["key"])
        self._signed: Counter[Account] = Counter()
        self._seen: set[object] = set()

    def run(self) -> Audit:
        found = self._found
        self._each("passes", "SELECT * FROM passes", self._pass)
        self._each("leases", "SELECT * FROM leases JOIN holds USING (number)", self._lease)
        self._each("withdrawals", "SELECT * FROM withdrawals", self._withdrawal)
        posted: Counter[int] = Counter()
        for source, target, amount in self._rows("SELECT source, target, amount FROM transfers"):
            posted.update({source: -amount})
            posted.update({target: amount})
            found.counts["transfers"] += 1
        for number, owner, pocket, balance in self._rows(
            "SELECT number, owner, pocket, balance FROM accounts"
        ):
            self._compare(Account(owner, pocket), balance, posted.pop(number, 0))
            found.totals[f"in_{pocket}"] += balance
            found.counts["accounts"] += 1
        for account in list(self._signed):
            self._compare(account, 0, 0)
        found.problems += [f"transfers name the account {number}, which is gone" for number in posted]
        return found

    def _compare(self, account: Account, balance: int, posted: int) -> None:
        signed = self._signed.pop(account, 0)
        if not balance == posted == signed:
            owner = f"{short_id(account.owner)} {self._names.get(account.owner, '')}".strip()
            self._found.problems.append(
                f"{owner or 'the hub'} has {balance} micro-dollars in its {account.pocket} "
                f"pocket, but the transfers give {posted} and the signed records {signed}"
            )

    def _each(self, name: str, statement: str, check: Callable[[Row], None]) -> None:
        for row in self._rows(statement):
            self._found.counts[name] += 1
            try:
                check(row)
            except (ValueError, TypeError) as error:
                self._found.problems.append(f"{name}, row {row['number']}: {error}")

    def _pass(self, row: Row) -> None:
        fields = self._record(row["record"], PASS_TYPE, "hub").fields
        payment, amount = fields.block("payment"), fields.parsed("capUsd", read_usd)
        self._once(payment.text("source"), payment.raw.get("from"), payment.text("nonce"))
        is_fees = payment.text("source") == "fees"
        self._move(FEES if is_fees else OUTSIDE, Account(fields.text("payer"), Pocket.FREE), amount)
        self._found.totals["issued"] += 0 if is_fees else amount

    def _lease(self, row: Row) -> None:
        agreement = Agreement.read(self._record(row["record"], "gpumarket.lease", "buyer", "seller"))
        self._once(agreement.id)
        free, paid = Account(agreement.buyer, Pocket.FREE), 0
        if row["receipt"]:
            receipt = Receipt.verified(Record.from_text(row["receipt"]).to_json(), agreement)
            voucher = Voucher.verified(Record.from_text(row["voucher"]).to_json(), agreement)
            if receipt.total_ms > voucher.ms or receipt.record.body["voucher"] != voucher.record.id:
                raise BadInput("its receipt pays for more than its voucher, or for another.")
            if receipt.fee != fee_on(receipt.total, receipt.record.fields.integer("hubBps")):
                raise BadInput("its fee is not that share of its total.")
            self._move(free, Account(agreement.seller, Pocket.FREE), receipt.total - receipt.fee)
            self._move(free, FEES, receipt.fee)
            self._found.totals.update(redeemed=receipt.total, fees=receipt.fee)
            paid = receipt.total
        if not row["paid"] == paid <= row["covers"] <= agreement.value(agreement.cap_ms):
            raise BadInput("its hold disagrees with its receipt, or passes its budget.")
        self._move(free, Account(agreement.buyer, Pocket.HELD), row["covers"] - paid)

    def _withdrawal(self, row: Row) -> None:
        fields = self._record(row["record"], WITHDRAWAL_TYPE, "payee").fields
        payee, amount = fields.text("payee"), fields.parsed("usd", read_usd)
        self._once(payee, fields.text("nonce"))
        if self._is_credit and row["state"] in ("sent", "returned"):
            decided = self._record(row["decision"] or "null", CASH_OUT_TYPE, "hub").body
            outcome = "paid" if row["state"] == "sent" else "refused"
            if decided["outcome"] != outcome or any(
                decided[n] != fields.raw[n] for n in ("payee", "nonce", "usd")
            ):
                raise BadInput("it is not booked as the operator decided.")
        if row["state"] != "returned":
            is_sent = row["state"] == "sent"
            self._move(
                Account(payee, Pocket.FREE), OUTSIDE if is_sent else Account(payee, Pocket.LEAVING), amount
            )
            self._found.totals["paid_out"] += amount * is_sent

    def _record(self, text: str, of_type: str, *signers: str) -> Record:
        record = Record.from_text(text)
        record.fields.choice("type", (of_type,))
        record.fields.choice("hub", (self._found.key,))
        record.require_signers(*map(record.fields.text, signers))
        return record

    def _once(self, *what: object) -> None:
        if what in self._seen:
            raise BadInput("it is booked twice.")
        self._seen.add(what)

    def _move(self, source: Account, target: Account, amount: int) -> None:
        self._signed[source] -= amount
        self._signed[target] += amount
