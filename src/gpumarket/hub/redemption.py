"""Redeeming vouchers: paying a seller the increase, out of its buyer's hold."""

import json
from typing import Any, NamedTuple, Self

from gpumarket.hub.books import FEES, Account, Books, Pocket
from gpumarket.hub.hold_rows import HoldRow
from gpumarket.hub.holds import Holds
from gpumarket.lease.agreement import Agreement, small_record
from gpumarket.lease.end import END_TYPE, End
from gpumarket.lease.events import REDEEMED
from gpumarket.lease.hub.hold import Hold
from gpumarket.lease.hub.hub_record import WHOLE_BPS
from gpumarket.lease.hub.pace import write_pace
from gpumarket.lease.hub.receipt import RECEIPT_TYPE, Receipt, Status, fee_on
from gpumarket.lease.voucher import Voucher
from gpumarket.ports.hub import MAX_BATCH, MAX_COMPARED
from gpumarket.records.errors import BadInput, within
from gpumarket.records.fields import MAX_INTEGER, Fields
from gpumarket.records.keys import read_key
from gpumarket.records.money import format_usd
from gpumarket.records.record import Record, read_id

Answer = dict[str, Any]


class Claim(NamedTuple):
    """A bare voucher, or an envelope with any of `voucher`, `servedMs` and either side's `end`."""

    lease: str
    voucher: object
    served_ms: int
    end: object
    is_bare: bool
    earlier: Fields  # For a hub that has lost the lease: its record, and its `hold` or its `receipt`.

    @classmethod
    def read(cls, value: object) -> Self:
        fields = Fields(value)
        if is_bare := "type" in fields:
            fields = Fields({"voucher": value})
        about = fields.block("voucher" if "voucher" in fields or "end" not in fields else "end")
        served_ms = fields.integer("servedMs") if "servedMs" in fields else MAX_INTEGER
        lease = about.parsed("lease", read_id)
        return cls(
            lease,
            fields.raw.get("voucher"),
            served_ms,
            fields.raw.get("end"),
            is_bare,
            fields.block("earlier"),
        )

    def named_parties(self) -> list[str]:
        """Unchecked, so they are good only for choosing locks. A claim that names them wrongly is refused."""
        places = (
            (self.voucher, ("payer", "payee")),
            (self.end, ("by",)),
            (self.earlier.raw.get("lease"), ("buyer", "seller")),
        )
        keys = (record.get(name) for record, names in places if isinstance(record, dict) for name in names)
        return [key for key in keys if isinstance(key, str)]


class Redemption:
    def __init__(self, books: Books, holds: Holds) -> None:
        self._books = books
        self._holds = holds

    def redeem(self, value: object) -> Answer | list[Answer]:
        """One claim or a list, in one commit. Each is judged alone, and a refused one has a `code`."""
        if isinstance(value, list) and len(value) > MAX_BATCH:
            raise BadInput(f"a list may have {MAX_BATCH} vouchers.", "too_large")
        claims = [*map(_read, value if isinstance(value, list) else [value])]
        with self._books.sql.locking(*self._parties([each for each in claims if isinstance(each, Claim)])):
            answers = [self._answer(each) if isinstance(each, Claim) else each for each in claims]
        return answers if isinstance(value, list) else answers[0]

    def earnings(self, value: object) -> Answer:
        """What a key has been paid, in all and on some leases, so that it can tell if the hub has lost any."""
        fields, sql = Fields(value), self._books.sql
        payee, leases = fields.parsed("payee", read_key), fields.texts("leases", MAX_COMPARED, 71)
        with sql.snapshot():
            paid = self._holds.rows.paid_on(payee, leases)
            earned = sql.value("SELECT earned FROM accounts WHERE owner = ? AND pocket = 'free'", [payee])
        return {
            "earnedUsd": format_usd(earned or 0),
            "paidUsd": {lease: format_usd(amount) for lease, amount in paid.items()},
            "frozen": bool(self._books.frozen),
            **write_pace(self._books.terms.redeem_every_ms),
        }

    def _parties(self, claims: list[Claim]) -> list[str]:
        """Whom to lock. A voucher names them, and so does the claim of a lease that has no hold."""
        if not self._books.sql.is_shared:
            return []
        unnamed = [claim.lease for claim in claims if claim.voucher is None]
        known = self._holds.rows.parties(unnamed) if unnamed else {}
        return [key for claim in claims for key in known.get(claim.lease) or claim.named_parties()]

    def _answer(self, claim: Claim) -> Answer:
        try:  # Nothing is written until all of a claim has been read.
            row = self._holds.rows.get(claim.lease)
            if row is None and not claim.earlier.raw:
                return self._without_hold(claim)
            agreement, fee_bps = (row.agreement, row.fee_bps) if row else self._recalled(claim)
            voucher = None if claim.voucher is None else Voucher.verified(claim.voucher, agreement)
            by_buyer = (
                Fields({"end": claim.end}).block("end").raw.get("by") == agreement.buyer != agreement.seller
            )
            party = agreement.buyer if by_buyer else agreement.seller
            end = None if claim.end is None else End.verified(claim.end, agreement, party)
        except BadInput as error:
            return _refusal(error)
        if self._books.sql.lock(agreement.buyer, agreement.seller):  # It was opened after they were chosen.
            row = self._holds.rows.get(claim.lease)
        row = row or self._holds.add(agreement, fee_bps)
        if by_buyer and not row.stopped:
            row.stopped = True
            self._holds.rows.save(row)
        if by_buyer and end and voucher is None and row.is_revocable and row.active:
            self._holds.revoke(row, end)
        return self._settle(row, claim, voucher, None if by_buyer else end)

    def _recalled(self, claim: Claim) -> tuple[Agreement, int]:
        """A lease and its fee, from before a restore. The hub's own signature shows that it had taken it."""
        earlier = claim.earlier.raw
        if (agreement := self._holds.read_lease(earlier.get("lease"))).id != claim.lease:
            raise BadInput("earlier.lease is another lease than the one claimed.")
        if earlier.get("receipt"):
            receipt = Receipt.verified(earlier["receipt"], agreement)
            return agreement, receipt.record.fields.integer("hubBps", 0, WHOLE_BPS)
        if not Hold.verified(earlier.get("hold"), agreement).seq:
            raise BadInput("earlier.hold only says that this hub never opened one.")
        return agreement, self._books.terms.fee_bps

    def _without_hold(self, claim: Claim) -> Answer:
        answer: Answer = {"code": "unknown_lease", "detail": "this hub has no hold for that lease."}
        if claim.end is not None:
            with within("end"):
                record = small_record(claim.end, END_TYPE)
                record.fields.choice("lease", (claim.lease,))
                record.require_signers(party := record.fields.parsed("by", read_key))
            answer["hold"] = self._holds.forestall(claim.lease, party).to_json()
        return answer

    def _settle(self, row: HoldRow, claim: Claim, voucher: Voucher | None, end: End | None) -> Answer:
        first_end = row.sellers_end or end
        claimed_ms = min(
            voucher.ms if voucher else 0, claim.served_ms, first_end.ms if first_end else MAX_INTEGER
        )
        paid_ms = row.paid_ms
        answer: Answer = {}
        if voucher and claimed_ms > paid_ms:
            answer["receipt"] = self._pay(row, voucher, claimed_ms).to_json()
        else:
            answer["receipt"] = row.receipt and json.loads(row.receipt)
            if voucher and not (end and not row.end):
                answer |= _nothing_new(voucher, paid_ms)
        if end and not row.end:
            self._holds.close(row, end)
        elif voucher and row.paid_ms > paid_ms:
            if not (row.closed or row.stopped):
                self._holds.extend(row, voucher.ms)
            self._holds.rows.save(row)
        if claim.is_bare and "code" not in answer:
            return dict(answer["receipt"])
        return answer | {"hold": self._holds.signed(row).to_json()}

    def _pay(self, row: HoldRow, voucher: Voucher, claimed_ms: int) -> Record:
        """No faster than time passes. What the hold lacks, as after a lapse, comes from the free balance."""
        books, agreement = self._books, row.agreement
        due_ms = min(claimed_ms, books.clock.now_ms() - row.opened_ms)
        total_ms = max(row.paid_ms, due_ms)
        if agreement.value(total_ms) > row.covers:
            total_ms = max(row.paid_ms, min(due_ms, agreement.time_for(self._holds.most(row))))
        total = agreement.value(total_ms)
        more, fee = total - row.paid, fee_on(total, row.fee_bps) - fee_on(row.paid, row.fee_bps)
        whole = Status.ACCEPTED if total_ms == voucher.ms else Status.PARTIAL
        fields = {
            "lease": agreement.id,
            "voucher": voucher.record.id,
            "payer": agreement.buyer,
            "payee": agreement.seller,
            "status": (Status.CAP_EXCEEDED if total_ms < due_ms else whole).value,
            "hubBps": row.fee_bps,
            "accepted": {"ms": total_ms - row.paid_ms, "usd": format_usd(more)},
            "split": {"payeeUsd": format_usd(more - fee), "hubUsd": format_usd(fee)},
            "total": {
                "ms": total_ms,
                "usd": format_usd(total),
                "hubUsd": format_usd(fee_on(total, row.fee_bps)),
            },
        }
        receipt = books.sign(RECEIPT_TYPE, fields)
        if total_ms > row.paid_ms:
            held = Account(agreement.buyer, Pocket.HELD)
            self._holds.cover(row, max(row.covers, total))
            books.add_earned(agreement.seller, more, fee)
            books.move("rent", row.number, held, Account(agreement.seller, Pocket.FREE), more - fee)
            books.move("fee", row.number, held, FEES, fee)
            row.paid_ms, row.paid = total_ms, total
            row.voucher, row.receipt = voucher.record.to_text(), receipt.to_text()
            books.tell(REDEEMED, agreement.id, total_ms, record=receipt.to_json())
        return receipt


def _read(value: object) -> Claim | Answer:
    try:
        return Claim.read(value)
    except BadInput as error:
        return _refusal(error)


def _refusal(error: BadInput) -> Answer:
    return {"code": error.code, "detail": str(error)}


def _nothing_new(voucher: Voucher, paid_ms: int) -> Answer:
    if voucher.ms < paid_ms:
        return {"code": "stale", "detail": f"a later voucher was redeemed, for {paid_ms} ms."}
    return {"code": "replayed", "detail": f"all that it pays for was redeemed already: {paid_ms} ms."}
