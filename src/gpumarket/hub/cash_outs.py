"""Withdrawals from a credit hub. Its operator pays each by other means and says so, or refuses it."""

import hashlib
import re

from gpumarket.hub.books import OUTSIDE, Account, Books, Pocket
from gpumarket.hub.database import HUB
from gpumarket.lease.hub.account import MAX_LISTED, Summary
from gpumarket.lease.hub.hub_record import CashOut
from gpumarket.lease.hub.payout import CASH_OUT_TYPE
from gpumarket.records.errors import BadInput, CannotDo, quoted
from gpumarket.records.money import format_usd, short_usd
from gpumarket.records.record import Record
from gpumarket.records.units import format_instant
from gpumarket.schema.money import CashOutJson, PayerJson
from gpumarket.store.database import Row

ASKED = "com.logicsrc.openswarm.gpumarket.cashout.asked.v1"
DECIDED = "com.logicsrc.openswarm.gpumarket.cashout.decided.v1"
MAX_WAITING = 10  # Of one key.
MAX_SHOWN = 1000

_WAITING = "id IS NOT NULL AND decision IS NULL"
_STATES = {"sent": "paid", "returned": "refused"}
_BUYERS_SHOWN = 3


def cash_out_id(payee: str, nonce: str) -> str:
    """It stays the same through a restore, where a row's number would be given to another."""
    return "sha256:" + hashlib.sha256(f"{payee} {nonce}".encode()).hexdigest()


class CashOuts:
    """Each is decided once. Until then its amount is set aside, and cannot be spent."""

    def __init__(self, books: Books) -> None:
        self._books = books

    def most(self, has: Summary) -> int:
        """What a key may ask for. Its spending counts against its granted credit first."""
        match self._books.terms.cash_out:
            case CashOut.EARNED:
                return max(0, min(has.balance, has.earned - has.paid_out - has.leaving))
            case CashOut.ALL:
                return has.balance
            case CashOut.NONE:
                return 0

    def admit(self, key: str, amount: int, is_earlier: bool) -> None:
        books = self._books
        if books.terms.cash_out is CashOut.NONE:
            raise CannotDo("wrong_kind", "this hub's credit can be spent here, but not paid out.")
        most = self.most(has := books.summary(key))
        if amount > most or not most:
            why = " Granted credit is not paid out, only earnings." * (most < has.balance)
            what = (
                f"{short_usd(amount)} is more than the {short_usd(most)} that"
                if most
                else "there is nothing that"
            )
            raise CannotDo("insufficient_funds", f"{what} can be withdrawn.{why}")
        if not amount:
            raise CannotDo("too_small", "the amount must be above 0.")
        waiting = books.sql.value(f"SELECT count(*) FROM withdrawals WHERE payee = ? AND {_WAITING}", [key])
        if waiting >= (MAX_LISTED if is_earlier else MAX_WAITING):
            raise CannotDo(
                "too_many_withdrawals", f"{waiting} withdrawals of this key wait for the operator already."
            )

    def count_waiting(self) -> int:
        return int(self._books.sql.value(f"SELECT count(*) FROM withdrawals WHERE {_WAITING}"))

    def listed(self, *, with_decided: bool) -> list[CashOutJson]:
        """The newest, in the order in which they were asked."""
        if self._books.terms.vault:
            raise CannotDo("wrong_kind", "a USDC hub pays withdrawals by itself.")
        wanted = "id IS NOT NULL" if with_decided else _WAITING
        rows = self._books.sql.rows(
            f"SELECT * FROM withdrawals WHERE {wanted} ORDER BY number DESC LIMIT {MAX_SHOWN}"
        )
        return [*map(self._shown, reversed(rows))]

    def decide(self, prefix: str, is_paid: bool, reply: str | None) -> CashOutJson:
        """The same decision again changes nothing."""
        books, found = self._books, self._find(prefix)
        payee, state = found["payee"], "sent" if is_paid else "returned"
        with books.sql.locking(HUB, payee):
            row = self._find(found["id"])
            if row["decision"] is None:
                asked = {"payee": payee, "nonce": row["nonce"], "usd": format_usd(row["amount"])}
                record = books.sign(CASH_OUT_TYPE, {**asked, "outcome": _STATES[state]})
                target = OUTSIDE if is_paid else Account(payee, Pocket.FREE)
                books.sql.write(
                    "UPDATE withdrawals SET state = ?, decision = ?, reply = ? WHERE number = ?",
                    [state, record.to_text(), reply, row["number"]],
                )
                books.move(state, row["number"], Account(payee, Pocket.LEAVING), target, row["amount"])
                books.tell(DECIDED, payee, row["nonce"], record=record.to_json())
            elif row["state"] != state:
                raise CannotDo(
                    "decided", f"this cash-out was {_STATES[row['state']]} already, which cannot be undone."
                )
        return self._shown(self._find(row["id"]))

    def _find(self, prefix: str) -> Row:
        if not re.fullmatch("[0-9a-f]{4,64}", digits := prefix.strip().lower().removeprefix("sha256:")):
            raise BadInput(
                f"{quoted(prefix)} is not the id of a cash-out. `gpumarket hub cash-outs` lists them."
            )
        start = f"sha256:{digits}"
        rows: list[Row] = self._books.sql.rows(
            "SELECT * FROM withdrawals WHERE id >= ? AND id < ? LIMIT 2", [start, start + "~"]
        )
        if len(rows) > 1:
            raise BadInput(
                f"several cash-outs start with {quoted(prefix)}. Give more of the id.", "ambiguous_id"
            )
        if not rows:
            raise CannotDo("not_found", f"no cash-out starts with {quoted(prefix)}.")
        return rows[0]

    def _shown(self, row: Row) -> CashOutJson:
        asked, has = Record.from_text(row["record"]), self._books.summary(row["payee"])
        decided = Record.from_text(row["decision"]) if row["decision"] else None
        return {
            "id": row["id"],
            "key": row["payee"],
            "name": None,
            "usd": format_usd(row["amount"]),
            "note": asked.fields.maybe("note", asked.fields.text),
            "state": _STATES.get(row["state"], "waiting"),
            "asked_at": format_instant(asked.created_ms),
            "decided_at": format_instant(decided.created_ms) if decided else None,
            "reply": row["reply"],
            "recalled": row["state"] == "recalled",
            "balance_usd": format_usd(has.balance),
            "earned_usd": format_usd(has.earned),
            "granted_usd": format_usd(has.granted),
            "cashed_out_usd": format_usd(has.paid_out),
            "buyers": [] if decided else self._buyers_of(row["payee"]),
        }

    def _buyers_of(self, payee: str) -> list[PayerJson]:
        """One person with two keys can turn granted credit into earnings. This is how the operator sees it."""
        paid = self._books.sql.pairs(
            "SELECT payer, sum(paid) FROM (SELECT payer, paid FROM holds WHERE payee = :key AND outcome IS NOT NULL "
            "UNION ALL SELECT payer, paid FROM holds INDEXED BY holds_active "
            "WHERE active AND payee = :key AND outcome IS NULL) AS paying "
            f"WHERE paid > 0 GROUP BY 1 ORDER BY 2 DESC LIMIT {_BUYERS_SHOWN}",
            {"key": payee},
        )
        return [{"key": key, "name": None, "usd": format_usd(amount)} for key, amount in paid.items()]
