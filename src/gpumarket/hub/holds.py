"""Opening, extending and closing holds: moving a buyer's money between its free and held pockets."""

from gpumarket.hub import standing
from gpumarket.hub.books import Account, Books, Pocket
from gpumarket.hub.hold_rows import HoldRow, HoldRows
from gpumarket.lease.agreement import LEASE_TYPE, Agreement, small_record
from gpumarket.lease.end import End
from gpumarket.lease.events import TYPE_PREFIX
from gpumarket.lease.hub.hold import HOLD_TYPE, first_hold, reach_ms
from gpumarket.lease.hub.pace import write_pace
from gpumarket.records.errors import BadInput, CannotDo, within
from gpumarket.records.money import format_usd, short_usd
from gpumarket.records.record import Record
from gpumarket.records.units import format_instant

MAX_HOLDS_PER_PAYER = 4096
MAX_LEASE_BYTES = 32_768

_MAX_FORESTALLED = 50_000
_LAPSED_IN_A_COMMIT = 50  # Their buyers and sellers wait meanwhile.
_LAPSED_IN_A_ROUND = 1000


class Holds:
    def __init__(self, books: Books) -> None:
        self._books = books
        self.rows = HoldRows(books.sql)
        self._overdue_for_ms: dict[tuple[str, int], int] = {}  # By the lease, and its hold's `seq`.

    def open(self, value: object) -> Record:
        """The hold for a lease that both sides signed. Asked again, it is that hold as it now stands."""
        books = self._books
        agreement = self.read_lease(value)
        with books.sql.locking(agreement.buyer, agreement.seller):
            if (row := self.rows.get(agreement.id)) is None:
                self._admit(agreement)
                books.limit(agreement.buyer)
                row = self.add(agreement, books.terms.fee_bps)
        return self.signed(row)

    def read_lease(self, value: object) -> Agreement:
        with within("lease"):
            agreement = Agreement.read(small_record(value, LEASE_TYPE))
            if len(agreement.record.to_text()) > MAX_LEASE_BYTES:
                raise BadInput(f"it has more than {MAX_LEASE_BYTES} bytes as JSON.")
            agreement.record.require_signers(agreement.buyer, agreement.seller)
            self._books.require_mine(agreement.record)
        return agreement

    def add(self, agreement: Agreement, fee_bps: int) -> HoldRow:
        """In the caller's transaction."""
        books = self._books
        # The earlier of two clocks, or else setting right one that was ahead would hold up the seller's pay.
        opened_ms = min(books.clock.now_ms(), agreement.record.created_ms)
        row = self.rows.add(agreement, opened_ms, reach_ms(agreement, books.terms.hold_ms), fee_bps)
        self.extend(row)
        self.rows.save(row)
        if books.hook:
            books.tell(f"{TYPE_PREFIX}hold.opened.v1", agreement.id, "", record=self.signed(row).to_json())
        return row

    def extend(self, row: HoldRow, signed_ms: int = 0) -> None:
        """Cover what is prepaid and a full reach ahead, or as much of that as the buyer has."""
        agreement = row.agreement
        wanted = agreement.value(min(agreement.cap_ms, max(row.paid_ms + row.reach_ms, signed_ms)))
        self.cover(row, max(row.covers, min(wanted, self.most(row))))
        row.redeem_by_ms = self._books.clock.now_ms() + row.reach_ms * 3 // 2

    def most(self, row: HoldRow) -> int:
        """The most that the hold could cover now."""
        return row.covers + self._books.balance(Account(row.agreement.buyer, Pocket.FREE))

    def cover(self, row: HoldRow, covers: int) -> None:
        free, held = (Account(row.agreement.buyer, pocket) for pocket in (Pocket.FREE, Pocket.HELD))
        if covers > row.covers:
            self._books.move("hold", row.number, free, held, covers - row.covers)
        else:
            self._books.move("release", row.number, held, free, row.covers - covers)
        row.covers = covers

    def close(self, row: HoldRow, end: End | None) -> None:
        """What the seller says it served stays held until `redeemBy`, since its voucher may come late."""
        self._close(row, end, end.ms if end else 0)

    def revoke(self, row: HoldRow, buyers_end: End) -> None:
        """Only what its buyer may still sign for stays held, whatever the seller says."""
        self._close(row, None, buyers_end.ms)

    def _close(self, row: HoldRow, end: End | None, owed_ms: int) -> None:
        self.cover(row, max(row.paid, min(row.covers, row.agreement.value(owed_ms))))
        was_closed, row.closed = row.closed, True
        row.end = end.record.to_text() if end else row.end
        self.rows.save(row)
        if not was_closed and row.paid:
            standing.add_closed(self._books, row)
        if not was_closed and self._books.hook:
            data = {"record": self.signed(row).to_json(), "end": end and end.record.to_json()}
            self._books.tell(f"{TYPE_PREFIX}hold.closed.v1", row.agreement.id, "", **data)

    def forestall(self, lease_id: str, party: str) -> Record:
        """A party ends a lease that has no hold. The request for one may be on its way, and must open nothing.

        In the caller's transaction."""
        statement = "INSERT INTO forestalled (lease, party) VALUES (?, ?) ON CONFLICT DO NOTHING"
        self._books.sql.write(statement, [lease_id, party])
        return self._sign(lease_id, party, 0, 0, self._books.clock.now_ms(), closed=True)

    def lapse(self, ran_ms: int) -> None:
        """Close the holds that stayed overdue for a quarter of their reach while the hub was at work.

        So neither an outage of the hub nor a jump of its clock costs a seller the chance to redeem. One that was
        extended while the clock was ahead waits its full span instead, and not for its far-off `redeemBy`."""
        now_ms, waited_ms, lapsed = self._books.clock.now_ms(), {}, []
        for lease_id, seq, reach, redeem_by_ms in self.rows.out_of_date(now_ms):
            waited_ms[lease_id, seq] = self._overdue_for_ms.get((lease_id, seq), 0) + ran_ms
            if waited_ms[lease_id, seq] > reach * (1 if redeem_by_ms < now_ms else 7) // 4:
                lapsed.append((lease_id, seq))
        self._overdue_for_ms = waited_ms
        for at in range(0, min(len(lapsed), _LAPSED_IN_A_ROUND), _LAPSED_IN_A_COMMIT):
            self._close_unchanged(dict(lapsed[at : at + _LAPSED_IN_A_COMMIT]))

    def _close_unchanged(self, seqs: dict[str, int]) -> None:
        """One that was redeemed since it was found overdue stays open."""
        parties = self.rows.parties([*seqs])
        with self._books.sql.locking(*(key for both in parties.values() for key in both)):
            for lease_id, seq in seqs.items():
                if (row := self.rows.get(lease_id)) and row.seq == seq:
                    self.close(row, None)

    def forget_old_ends(self) -> None:
        """Anyone can forestall a lease, so only the latest are kept."""
        sql = self._books.sql
        old = "FROM forestalled WHERE number <= (SELECT max(number) FROM forestalled) - ?"
        if sql.rows(f"SELECT 1 {old} LIMIT 1", [_MAX_FORESTALLED]):
            with sql.atomic():
                sql.write(f"DELETE {old}", [_MAX_FORESTALLED])

    def reprieve(self) -> None:
        """The hub could not write, so no seller could have redeemed."""
        self._overdue_for_ms.clear()

    def signed(self, row: HoldRow) -> Record:
        lease, seller = row.agreement.id, row.agreement.seller
        return self._sign(lease, seller, row.seq, row.promised, row.redeem_by_ms, closed=bool(row.closed))

    def _sign(self, lease: str, payee: str, seq: int, covers: int, by_ms: int, *, closed: bool) -> Record:
        amounts = {"seq": seq, "coversUsd": format_usd(covers), "redeemBy": format_instant(by_ms)}
        pace = write_pace(self._books.terms.redeem_every_ms)
        return self._books.sign(
            HOLD_TYPE, {"lease": lease, "payee": payee, **amounts, "closed": closed, **pace}
        )

    def _admit(self, agreement: Agreement) -> None:
        books = self._books
        books.require_fresh(agreement.record)
        ended_by = books.sql.column("SELECT party FROM forestalled WHERE lease = ?", [agreement.id])
        if agreement.seller in ended_by:
            raise CannotDo("closed", "its seller has ended this lease.")
        if agreement.is_revocable and agreement.buyer in ended_by:
            raise CannotDo("closed", "its buyer has ended this lease.")
        needed = first_hold(agreement, books.terms.hold_ms)
        free = books.balance(Account(agreement.buyer, Pocket.FREE))
        if free < needed:
            raise CannotDo(
                "insufficient_funds",
                f"the lease needs {short_usd(needed)} free at the hub, and the buyer has {short_usd(free)}.",
            )
        if not (free or books.knows(agreement.buyer)):
            raise CannotDo("insufficient_funds", "the buyer has never had a balance at the hub.")
        if self.rows.active_count(agreement.buyer) >= MAX_HOLDS_PER_PAYER:
            raise CannotDo("too_many_holds", f"one buyer may have {MAX_HOLDS_PER_PAYER} holds at a time.")
