"""A key's account: its balances, its payout address, and its requests to be paid out."""

from gpumarket.hub import standing
from gpumarket.hub.books import UNCHECKED, Account, Books, Pocket
from gpumarket.hub.cash_outs import ASKED, CashOuts, cash_out_id
from gpumarket.lease.hub.account import MAX_LISTED
from gpumarket.lease.hub.hub_record import Vault
from gpumarket.lease.hub.payout import PAYEE_TYPE, WITHDRAWAL_TYPE, read_address
from gpumarket.records.bounds import MAX_NOTE
from gpumarket.records.errors import BadInput, CannotDo, within
from gpumarket.records.money import format_usd, read_usd, short_usd
from gpumarket.records.record import Record
from gpumarket.records.sealing import seal
from gpumarket.records.units import DAY_MS, format_instant
from gpumarket.store.database import Row, first

ADDRESS_WAIT_MS = DAY_MS  # Time for an owner to notice that a thief has changed it.

_WITHDRAWALS = """
    SELECT withdrawals.*, target, "transaction" FROM withdrawals
    LEFT JOIN intents ON withdrawal = withdrawals.number WHERE payee = ?
"""


class Payees:
    def __init__(self, books: Books, cash_outs: CashOuts) -> None:
        self._books = books
        self._cash_outs = cash_outs

    def account(self, key: str) -> dict[str, object]:
        with self._books.sql.snapshot():
            return self._account(key)

    def _account(self, key: str) -> dict[str, object]:
        books, rows, value = self._books, self._books.sql.rows, self._books.sql.value
        payee = self._payee(key)
        holds = rows(
            "SELECT id, covers - paid, redeem_by_ms FROM holds INDEXED BY holds_active JOIN leases USING (number) "
            f"WHERE active AND payer = ? ORDER BY number DESC LIMIT {MAX_LISTED}",
            [key],
        )
        has, is_credit = books.summary(key), books.terms.vault is None
        arriving = value("SELECT sum(amount) FROM intents WHERE state = 'pending' AND payer = ?", [key])
        withdrawals = rows(f"{_WITHDRAWALS} ORDER BY withdrawals.number DESC LIMIT {MAX_LISTED}", [key])
        return {
            "key": key,
            "hub": books.key,
            "balanceUsd": format_usd(has.balance),
            "heldUsd": format_usd(has.held),
            "leavingUsd": format_usd(has.leaving),
            "arrivingUsd": format_usd(arriving or 0),
            "frozen": bool(books.frozen),
            "paidOutUsd": format_usd(has.paid_out),
            "withdrawableUsd": format_usd(self._cash_outs.most(has) if is_credit else has.balance),
            "cashOut": books.terms.cash_out.value if is_credit else None,
            "payTo": payee and payee["address"],
            "payToFrom": payee and format_instant(payee["usable_ms"]),
            "holdMs": books.terms.hold_ms,
            "holds": [
                {"lease": lease, "heldUsd": format_usd(held), "redeemBy": format_instant(by_ms)}
                for lease, held, by_ms in holds
            ],
            "withdrawals": [self._withdrawal_json(row) for row in withdrawals],
            "standing": standing.of_payee(books.sql, key),
        }

    def register(self, value: object) -> dict[str, object]:
        """The first address can be used at once, and a changed one after a wait."""
        books, vault = self._books, self._vault()
        with within("payee"):
            record, key = books.request(value, PAYEE_TYPE)
            address = record.fields.parsed("payTo", read_address)
            if address in (vault.address, vault.token):
                raise BadInput(
                    "payTo is the hub's or the token's own address, where the money would be lost."
                )
        with books.sql.locking(key):
            old = self._payee(key)
            if old is None or old["address"] != address:
                books.require_fresh(record)
                if old and Record.from_text(old["record"]).created_ms >= record.created_ms:
                    raise CannotDo("stale", "a later address is registered.")
                if not books.knows(key):
                    raise CannotDo(
                        "no_account", "this key has had no money here. Fund it or earn something first."
                    )
                books.limit(key)
                usable_ms = books.clock.now_ms() + (ADDRESS_WAIT_MS if old else 0)
                books.sql.write("DELETE FROM payees WHERE key = ?", [key])
                books.sql.write(
                    "INSERT INTO payees VALUES (?, ?, ?, ?)", [key, address, usable_ms, record.to_text()]
                )
        return self.account(key)

    def withdraw(self, value: object, *, is_earlier: bool = False) -> dict[str, object]:
        """Set the amount aside for the treasury to send, or the operator to pay.

        The same nonce again is the same withdrawal. An earlier one is from before a restore. It is never sent:
        the treasury books it if the chain has it. At a credit hub it waits for the operator again."""
        books, is_credit = self._books, self._books.terms.vault is None
        with within("withdrawal"):
            record, key = books.request(value, WITHDRAWAL_TYPE)
            amount, nonce = record.fields.parsed("usd", read_usd), record.fields.text("nonce", 255)
            if "note" in record.fields:
                record.fields.text("note", MAX_NOTE)
        statement = f"{_WITHDRAWALS} AND withdrawals.nonce = ?"
        with books.sql.locking(key):
            if not books.sql.rows(statement, [key, nonce]):
                if not is_earlier:
                    books.require_fresh(record)
                elif books.frozen in (None, UNCHECKED) and not is_credit:
                    raise CannotDo("stale", "the books are not known to lack a payout.")
                (self._cash_outs.admit if is_credit else self._admit)(key, amount, is_earlier)
                books.limit(key)
                row = {
                    "payee": key,
                    "nonce": nonce,
                    "amount": amount,
                    "since": 0 if is_earlier else books.block,
                    "state": "recalled" if is_earlier else "waiting",
                    "id": cash_out_id(key, nonce) if is_credit else None,
                }
                number = books.sql.insert("withdrawals", {**row, "record": record.to_text()})
                books.move(
                    "withdrawal", number, Account(key, Pocket.FREE), Account(key, Pocket.LEAVING), amount
                )
                if is_credit:
                    books.tell(ASKED, key, nonce, record=record.to_json())
        (found,) = books.sql.rows(statement, [key, nonce])
        if found["amount"] != amount:
            raise BadInput("this nonce was used for a withdrawal of another amount.", "idempotency_mismatch")
        return self._withdrawal_json(found)

    def _admit(self, key: str, amount: int, is_earlier: bool) -> None:
        free, least = self._books.balance(Account(key, Pocket.FREE)), self._books.terms.least_transfer
        if amount > free:
            raise CannotDo(
                "insufficient_funds", f"{short_usd(amount)} is more than the {short_usd(free)} free."
            )
        if amount < (1 if is_earlier else least):
            raise CannotDo(
                "too_small", f"this hub pays out {short_usd(least)} or more, not {short_usd(amount)}."
            )
        if self._payee(key) is None and not is_earlier:
            raise CannotDo(
                "no_address", "there is no payout address. Set one with `gpumarket wallet address`."
            )

    def _payee(self, key: str) -> Row | None:
        return first(self._books.sql.rows("SELECT * FROM payees WHERE key = ?", [key]))

    def _vault(self) -> Vault:
        if self._books.terms.vault is None:
            raise CannotDo(
                "wrong_kind",
                "this is a credit hub, which needs no address. Say how to pay you in a withdrawal's --note.",
            )
        return self._books.terms.vault

    def _withdrawal_json(self, row: Row) -> dict[str, object]:
        """Anyone may read an account, so it has no note, and the operator's reply is sealed."""
        sent = {"payTo": row["target"] or None, "transaction": row["transaction"] or None}
        if row["reply"]:
            sent["reply"] = seal(row["reply"], self._books.identity, row["payee"], row["nonce"])
        state = "waiting" if row["state"] == "recalled" else row["state"]
        return {"nonce": row["nonce"], "usd": format_usd(row["amount"]), "state": state, **sent}
