"""Passes: the hub's signed receipts for what comes into a key's balance, other than earnings."""

from collections.abc import Mapping

from gpumarket.hub.books import FEES, OUTSIDE, Account, Books, Pocket
from gpumarket.hub.database import HUB
from gpumarket.lease.hub.payout import PASS_TYPE
from gpumarket.records.errors import BadInput, CannotDo, quoted
from gpumarket.records.money import MAX_MICRO_USD, format_usd, read_usd
from gpumarket.records.record import Record
from gpumarket.records.units import format_instant

ISSUED = "com.logicsrc.openswarm.ippay.pass.issued.v1"


class Passes:
    def __init__(self, books: Books) -> None:
        self._books = books

    def credit(self, payer: str, amount: int, reference: str) -> Record:
        """The operator's grant. The same reference again gives the same pass."""
        if self._books.terms.vault:
            raise CannotDo("wrong_kind", "a USDC hub grants no credit. Buyers use `gpumarket wallet fund`.")
        with self._books.sql.locking(HUB, payer):
            return self.issue(payer, amount, {"source": "credit", "nonce": reference})

    def collect(self, payer: str, reference: str) -> Record:
        """Move the fees into the balance of a key, which can spend or withdraw them."""
        payment = {"source": "fees", "nonce": reference}
        with self._books.sql.locking(HUB, payer):
            if earlier := self.issued_for(payment):
                return self.issue(payer, read_usd(str(earlier.body["capUsd"])), payment)
            self._books.sql.gather_fees()
            if not (amount := self._books.balance(FEES)):
                raise CannotDo("insufficient_funds", "there are no fees to collect.")
            return self.issue(payer, amount, payment)

    def issue(self, payer: str, amount: int, payment: Mapping[str, str]) -> Record:
        """In the caller's transaction, which has locked the payer and `HUB`."""
        books, cap = self._books, format_usd(amount)
        if earlier := self.issued_for(payment):
            if (earlier.body["payer"], earlier.body["capUsd"]) != (payer, cap):
                raise BadInput(
                    f"{quoted(payment['nonce'])} was used for another grant.", "idempotency_mismatch"
                )
            return earlier
        source = FEES if payment["source"] == "fees" else OUTSIDE
        if amount <= 0 or (payment["source"] == "credit" and amount - books.balance(OUTSIDE) > MAX_MICRO_USD):
            raise BadInput("the amount must be above 0, and all credit together under a billion dollars.")
        fields = {"payer": payer, "capUsd": cap, "issuedAt": format_instant(books.clock.now_ms())}
        record = books.sign(PASS_TYPE, {**fields, "payment": dict(payment)})
        row = {"id": record.id, "cause": _cause(payment), "payer": payer, "amount": amount}
        number = books.sql.insert("passes", {**row, "record": record.to_text()})
        books.move("pass", number, source, Account(payer, Pocket.FREE), amount)
        books.tell(ISSUED, payer, record.id, record=record.to_json())
        return record

    def issued_for(self, payment: Mapping[str, str]) -> Record | None:
        text = self._books.sql.value("SELECT record FROM passes WHERE cause = ?", [_cause(payment)])
        return Record.from_text(text) if text else None

    def show(self, pass_id: str) -> dict[str, object]:
        """A key has one balance, so its passes count as spent in the order in which they were issued."""
        rows = self._books.sql.rows(
            """SELECT record, amount,
                (SELECT coalesce(sum(paid), 0) FROM holds WHERE payer = this.payer) -
                (SELECT coalesce(sum(amount), 0) FROM passes WHERE payer = this.payer AND number < this.number)
            FROM passes AS this WHERE id = ?""",
            [pass_id],
        )
        if not rows:
            raise CannotDo("not_found", "this hub issued no such pass.")
        text, amount, reached = rows[0]
        return {
            "pass": Record.from_text(text).to_json(),
            "spentUsd": format_usd(max(0, min(amount, reached))),
            "status": "active" if reached < amount else "spent",
        }


def _cause(payment: Mapping[str, str]) -> str:
    return f"{payment['source']} {payment.get('from', '')} {payment['nonce']}"
